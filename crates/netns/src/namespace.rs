//! Making and entering namespaces.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::CommandExt,
    },
    panic,
    path::Path,
    process::Command,
    sync::Arc,
    thread,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    sys::{prctl, signal::Signal},
    unistd::{getegid, geteuid},
};

/// Gives the process every capability over the namespaces that it makes from now on, and none
/// over the machine's. The process must not have started a thread yet.
pub fn become_root_of_new_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
    Ok(unshare(CloneFlags::CLONE_NEWNET)?)
}

/// Covers a folder with memory that only this thread and what it starts can see.
pub fn private_tmpfs(folder: &Path) -> io::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    Ok(mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), NONE)?)
}

/// A network namespace.
#[derive(Clone, Debug)]
pub struct Netns(Arc<File>);

impl Netns {
    /// A namespace with only its loopback link, whose IPv6 addresses are usable at once.
    pub fn new() -> io::Result<Self> {
        let netns = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(|file| Self(file.into()))
        })?;
        for (setting, value) in [("accept_dad", "0"), ("router_solicitations", "0")] {
            netns.sysctl(&format!("ipv6/conf/all/{setting}"), value)?;
            netns.sysctl(&format!("ipv6/conf/default/{setting}"), value)?;
        }
        // A new namespace inherits this from the machine's.
        netns.sysctl("ipv4/conf/all/rp_filter", "0")?;
        netns.sysctl("ipv4/conf/default/rp_filter", "0")?;
        netns.up("lo")?;
        Ok(netns)
    }

    /// One that exists, such as `/proc/1/ns/net`.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    /// Runs a function inside the namespace. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, function: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            setns(self, CloneFlags::CLONE_NEWNET)?;
            function()
        })
    }

    /// `key` is a path below `/proc/sys/net`.
    pub fn sysctl(&self, key: &str, value: &str) -> io::Result<()> {
        self.enter(|| fs::write(format!("/proc/sys/net/{key}"), value))
            .map_err(|error| io::Error::new(error.kind(), format!("sysctl net/{key}: {error}")))
    }

    /// A command that runs inside the namespace, and is killed when the thread that spawns it ends.
    #[expect(unsafe_code)]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let netns = self.clone();
        let mut command = Command::new(program);
        // SAFETY: the closure makes two system calls and neither allocates nor takes a lock, so it
        // may run between fork and exec.
        unsafe {
            command.pre_exec(move || {
                setns(&netns, CloneFlags::CLONE_NEWNET)?;
                Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
            });
        }
        command
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn on_own_thread<T: Send>(function: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(function).join())
        .unwrap_or_else(|payload| panic::resume_unwind(payload))
}
