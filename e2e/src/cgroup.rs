//! A memory limit like a container's. It counts what the kernel holds for the process too.

use std::{fs, path::PathBuf, process};

use fixtures::parse;

pub struct MemoryCgroup {
    folder: PathBuf,
    peak: &'static str,
}

impl MemoryCgroup {
    /// It needs root.
    pub fn new(limit: usize) -> Self {
        let (own, name) =
            (fs::read_to_string("/proc/self/cgroup").unwrap(), format!("podfence-{}", process::id()));
        // In version 2 a cgroup with processes can have no children with limits.
        let (parent, most, peak) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => {
                (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes", "memory.max_usage_in_bytes")
            }
            None => ("/sys/fs/cgroup".into(), "memory.max", "memory.peak"),
        };
        let folder = PathBuf::from(parent).join(name);
        fs::create_dir(&folder).unwrap_or_else(|error| panic!("cannot make {folder:?}: {error}"));
        fs::write(folder.join(most), limit.to_string()).unwrap();
        Self { folder, peak }
    }

    pub fn add(&self, process: u32) {
        fs::write(self.folder.join("cgroup.procs"), process.to_string()).unwrap();
    }

    pub fn peak_mebibytes(&self) -> f64 {
        parse::<f64>(fs::read_to_string(self.folder.join(self.peak)).unwrap().trim()) / f64::from(1 << 20)
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.folder);
    }
}
