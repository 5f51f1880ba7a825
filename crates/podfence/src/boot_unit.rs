//! The boot unit's files on the node. All are under `/etc/systemd`.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek},
    iter,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use agent::{files, state::StateDir};
use anyhow::{Context, ensure};

pub const NAME: &str = "podfence-boot.service";
const TEMPLATE: &str = include_str!("boot_unit/podfence-boot.service");
/// The units that start pods.
const KUBELETS: [&str; 3] = ["k3s.service", "k3s-agent.service", "kubelet.service"];
/// With it the unit also runs, and removes itself, on a node that no longer has a kubelet.
const BOOT_TARGET: &str = "multi-user.target";

pub struct BootUnit {
    units: PathBuf,
    program_folder: PathBuf,
}

impl BootUnit {
    /// Takes the place where this process sees the node's `/etc`.
    pub fn under(etc: &Path) -> Self {
        Self { units: etc.join("systemd/system"), program_folder: etc.join("systemd/podfence") }
    }

    /// It writes nothing on a node where the unit would never run, and only what differs elsewhere.
    pub fn install(&self, state: &StateDir) -> anyhow::Result<()> {
        let folder = state.0.to_str().filter(|path| is_plain_path(path)).with_context(|| {
            format!("the state folder {:?} is not an absolute path of letters, digits and ._@+-", state.0)
        })?;
        ensure!(self.units.is_dir(), "the node has no /etc/systemd/system");
        let kubelets = Vec::from_iter(KUBELETS.into_iter().filter(|name| self.has_unit(name)));
        ensure!(!kubelets.is_empty(), "systemd starts none of {} on this node", KUBELETS.join(", "));
        // A unit that found no state would remove itself.
        state.initialize().with_context(|| format!("cannot write {:?}", state.file()))?;

        let installed = self.copy_program().and_then(|()| self.enable(folder, &kubelets));
        if installed.is_err() && !self.units.join(NAME).exists() {
            _ = self.remove();
        }
        installed
    }

    /// The program goes last, so that a unit that is interrupted here can run again.
    pub fn remove(&self) -> io::Result<()> {
        for unit in KUBELETS.into_iter().chain([BOOT_TARGET]) {
            let link = self.link(unit);
            if link.is_symlink() {
                files::remove(&link)?;
                // This fails unless the folder is empty.
                _ = link.parent().filter(|_| unit != BOOT_TARGET).map(fs::remove_dir);
            }
        }
        files::remove(&self.units.join(NAME))?;
        if self.program_folder.exists() { fs::remove_dir_all(&self.program_folder) } else { Ok(()) }
    }

    /// Whether the unit is defined here, or enabled and defined by a package.
    fn has_unit(&self, name: &str) -> bool {
        let folders = fs::read_dir(&self.units).into_iter().flatten().flatten().map(|entry| entry.path());
        let wants =
            folders.filter(|path| path.extension().is_some_and(|it| it == "wants" || it == "requires"));
        iter::once(self.units.clone()).chain(wants).any(|folder| folder.join(name).symlink_metadata().is_ok())
    }

    fn link(&self, wanted_by: &str) -> PathBuf {
        self.units.join(format!("{wanted_by}.wants")).join(NAME)
    }

    fn copy_program(&self) -> anyhow::Result<()> {
        let copy = self.program_folder.join("podfence");
        let program = File::open("/proc/self/exe").context("cannot read this program")?;
        write_if_different(&copy, 0o755, program).context("cannot write to /etc/systemd/podfence")?;
        // The file system may be mounted with noexec.
        let output = Command::new(&copy).arg("--version").output();
        let status = output.context("cannot run a program in /etc/systemd/podfence")?.status;
        ensure!(status.success(), "the program in /etc/systemd/podfence ends with {status}");
        Ok(())
    }

    /// Does what `systemctl enable` would.
    fn enable(&self, state_folder: &str, kubelets: &[&str]) -> anyhow::Result<()> {
        let write = || {
            let text = io::Cursor::new(TEMPLATE.replace("@STATE_DIR@", state_folder));
            write_if_different(&self.units.join(NAME), 0o644, text)?;
            for link in kubelets.iter().chain([&BOOT_TARGET]).map(|unit| self.link(unit)) {
                if !link.is_symlink() {
                    create_parent(&link)?;
                    symlink(Path::new("..").join(NAME), &link)?;
                    files::sync_folder(&link)?;
                }
            }
            io::Result::Ok(())
        };
        write().context("cannot write to /etc/systemd/system")
    }
}

/// Whether it can stand in a unit file with no quoting.
fn is_plain_path(path: &str) -> bool {
    path.starts_with('/')
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._@+-".contains(&byte))
}

fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent().filter(|folder| !folder.is_dir()) {
        Some(folder) => fs::create_dir(folder).and_then(|()| files::sync_folder(folder)),
        None => Ok(()),
    }
}

/// So a restart wears no flash memory, and a read-only `/etc` that holds the files already will do.
fn write_if_different(path: &Path, mode: u32, mut content: impl Read + Seek) -> io::Result<()> {
    match files::open(path) {
        Ok(old) if are_equal(&old, &mut content)? => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => create_parent(path)?,
        _ => {}
    }
    content.rewind()?;
    files::write(path, mode, content)
}

fn are_equal(mut left: impl Read, mut right: impl Read) -> io::Result<bool> {
    let next = |reader: &mut dyn Read| {
        let mut chunk = Vec::new();
        reader.take(1 << 20).read_to_end(&mut chunk).map(|_| chunk)
    };
    loop {
        let (left, right) = (next(&mut left)?, next(&mut right)?);
        if left != right || left.is_empty() {
            return Ok(left == right);
        }
    }
}
