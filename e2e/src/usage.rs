//! The CPU time and the memory of a process and all that it has started.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use fixtures::parse;

use crate::samples::milliseconds;

/// Of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

/// A file of each thread. A process may end at any time.
fn of_threads(process: u32, file: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    threads.filter_map(move |thread| fs::read_to_string(thread.ok()?.path().join(file)).ok())
}

fn family(process: u32) -> Vec<u32> {
    let children = String::from_iter(of_threads(process, "children"));
    [process].into_iter().chain(children.split_whitespace().map(parse).flat_map(family)).collect()
}

pub fn cpu(process: u32) -> Duration {
    let of_member = |member: u32| {
        let own = of_threads(member, "schedstat").filter_map(|text| text.split(' ').next().map(parse::<u64>));
        let stat = fs::read_to_string(format!("/proc/{member}/stat")).unwrap_or_default();
        let of_ended_children = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
        Duration::from_nanos(own.sum()) + TICK * of_ended_children.map(parse::<u32>).sum()
    };
    family(process).into_iter().map(of_member).sum()
}

/// The milliseconds of CPU since an earlier reading, unless the process has ended meanwhile.
pub fn cpu_since(process: u32, before: Duration) -> Option<f64> {
    mebibytes(process, "VmRSS:").and(cpu(process).checked_sub(before)).map(milliseconds)
}

/// A field of `/proc/PID/status`, such as `VmRSS:`. It is `None` once the process has ended.
pub fn mebibytes(process: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Some(parse::<f64>(kibibytes?) / 1024.0)
}

pub fn resident(process: u32) -> f64 {
    // Until a child has its own program, it shows its parent's memory.
    let program = |member: u32| fs::read_link(format!("/proc/{member}/exe")).ok();
    let counted = |member: &u32| *member == process || program(*member) != program(process);
    family(process).into_iter().filter(counted).filter_map(|member| mebibytes(member, "VmRSS:")).sum()
}

/// Waits until it uses less than a twentieth of a core, for at most a minute. Returns whether it does.
pub fn await_rest(process: u32) -> bool {
    const LOOK: Duration = Duration::from_millis(500);
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(60) {
        let before = cpu(process);
        thread::sleep(LOOK);
        if cpu(process).saturating_sub(before) < LOOK / 20 {
            return true;
        }
    }
    false
}
