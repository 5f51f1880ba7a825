//! The kernel's release, and what to do about one that lacks something.

use std::fs;

use crate::Error;

/// An older kernel takes a set whose elements have counters, and silently leaves the counters out.
const OLDEST: [u32; 2] = [5, 7];

fn release() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into()
}

/// A release that cannot be read passes. So does that of RHEL 8, whose 4.18 has a later nftables.
pub fn check_kernel_version() -> Result<(), Error> {
    let release = release();
    let version: Option<Vec<u32>> =
        release.split(['.', '-']).take(2).map(|number| number.parse().ok()).collect();
    let is_old = version.is_some_and(|version| version[..] < OLDEST[..]) && !release.contains(".el8");
    if is_old { Err(Error::OldKernel(release, OLDEST)) } else { Ok(()) }
}

impl Error {
    /// What to do, if the kernel is to blame.
    pub fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoBridgeNetfilter(_) => "run `modprobe br_netfilter`, and add it to /etc/modules-load.d",
            Self::OldKernel(..) | Self::MissingModules(_) | Self::NoNetfilter(_)
                if release().contains("microsoft") =>
            {
                "in Windows run `wsl --update` and `wsl --shutdown`: WSL2 needs its kernel 6.6.114 or later"
            }
            Self::OldKernel(..) => {
                "upgrade the node's kernel (on Ubuntu 20.04, install linux-generic-hwe-20.04)"
            }
            Self::MissingModules(_) | Self::NoNetfilter(_) => {
                "install the running kernel's netfilter modules (on Ubuntu for Raspberry Pi, linux-modules-extra), \
                 and load them with `modprobe` if they do not load by themselves"
            }
            _ => return None,
        })
    }

    pub fn with_remedy(self) -> String {
        self.remedy().map_or_else(|| self.to_string(), |remedy| format!("{self}; {remedy}"))
    }
}
