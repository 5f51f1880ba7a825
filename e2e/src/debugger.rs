//! Stops one thread of a process, as a debugger does, while the others go on.

use std::{fs, marker::PhantomData, ptr};

use nix::{
    errno::Errno,
    libc,
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::Pid,
};

use crate::{Process, eventually};

/// More stops than any test needs to reach a system call.
const MOST_STEPS: usize = 100_000;

/// The thread goes on when this is dropped. Only the thread that made it can use it.
pub struct StoppedThread<'a> {
    thread: Pid,
    process: PhantomData<(&'a Process, *const ())>,
}

impl<'a> StoppedThread<'a> {
    /// Stops the thread of this name while it waits for work, so that it holds no lock.
    pub fn idle(process: &'a Process, name: &str) -> Self {
        let thread = eventually(|| {
            let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
            let mut named = threads.filter(|thread| {
                fs::read_to_string(thread.path().join("comm")).is_ok_and(|found| found.trim() == name)
            });
            let id = named.next().and_then(|thread| thread.file_name().to_str()?.parse().ok());
            id.map(Pid::from_raw).ok_or(format!("there is no thread {name}"))
        });
        eventually(|| {
            let waits_in = fs::read_to_string(format!("/proc/{thread}/wchan")).unwrap();
            if !["futex", "poll", "wait_for_more_packets", "nanosleep"]
                .iter()
                .any(|word| waits_in.contains(word))
            {
                return Err(format!("{name} is at work, in {waits_in}"));
            }
            let (stopped, before) = (Self { thread, process: PhantomData }, system_call(thread));
            stopped.request(libc::PTRACE_SEIZE as _, libc::PTRACE_O_TRACESYSGOOD as usize).unwrap();
            stopped.request(libc::PTRACE_INTERRUPT as _, 0).unwrap();
            stopped.wait();
            let is_same = !before.is_empty() && system_call(thread) == before;
            is_same.then_some(stopped).ok_or(format!("{name} has woken"))
        })
    }

    /// Lets it run until it is about to send at least so many bytes on a socket, as it does to the kernel.
    pub fn run_until_send(&mut self, least: u64) {
        for _ in 0..MOST_STEPS {
            let was_sending = self.sends().is_some();
            self.request(libc::PTRACE_SYSCALL as _, 0).unwrap();
            self.wait();
            // Each call stops twice, and the second time it has been made.
            if !was_sending && self.sends() >= Some(least) {
                return;
            }
        }
        panic!("it sends nothing");
    }

    fn sends(&self) -> Option<u64> {
        match system_call(self.thread)[..] {
            [call, _, _, length, ..] if call == libc::SYS_sendto as u64 => Some(length),
            _ => None,
        }
    }

    fn wait(&self) {
        eventually(|| {
            match waitpid(self.thread, Some(WaitPidFlag::__WALL | WaitPidFlag::WNOHANG)).unwrap() {
                WaitStatus::StillAlive => Err("the thread makes no system call"),
                _ => Ok(()),
            }
        });
    }

    #[expect(unsafe_code)]
    fn request(&self, request: libc::c_int, data: usize) -> nix::Result<()> {
        // SAFETY: none of the requests that are made here reads or writes this process's memory.
        let outcome =
            unsafe { libc::ptrace(request as _, self.thread.as_raw(), ptr::null_mut::<()>(), data) };
        Errno::result(outcome).map(drop)
    }
}

impl Drop for StoppedThread<'_> {
    fn drop(&mut self) {
        // Only a stopped thread can be let go.
        if self.request(libc::PTRACE_DETACH as _, 0).is_err()
            && self.request(libc::PTRACE_INTERRUPT as _, 0).is_ok()
        {
            _ = waitpid(self.thread, Some(WaitPidFlag::__WALL));
            _ = self.request(libc::PTRACE_DETACH as _, 0);
        }
    }
}

/// The number and the arguments of the call that a thread is in.
fn system_call(thread: Pid) -> Vec<u64> {
    let number = |word: &str| match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    };
    let line = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap();
    line.split_whitespace().map_while(number).collect()
}
