//! A panic ends the process, whether or not its log is read.

use std::{
    env,
    io::{self, Read},
    os::unix::process::ExitStatusExt,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use podfence_agent::logs::LogQueue;
use tracing::Level;

const LINES: usize = 5000;
const IS_CHILD: &str = "PANICS";

#[test]
fn a_panic_writes_the_waiting_lines_and_aborts_even_if_nobody_reads_them() {
    if env::var_os(IS_CHILD).is_some() {
        let logs = LogQueue::start(io::stderr()).unwrap();
        logs.abort_on_panic();
        (0..LINES).for_each(|number| logs.push(Level::INFO, format!("{number:99}\n").as_bytes()));
        panic!("a bug");
    }
    let folder = tempfile::tempdir().unwrap();
    for is_read in [true, false] {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--nocapture", "a_panic_writes"]).env(IS_CHILD, "").current_dir(&folder);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        if is_read {
            let mut log = String::new();
            child.stderr.take().unwrap().read_to_string(&mut log).unwrap();
            assert_eq!(log.lines().count(), LINES);
        }
        let ended = (0..900).find_map(|_| {
            thread::sleep(Duration::from_millis(100));
            child.try_wait().unwrap()
        });
        _ = (child.kill(), child.wait());
        assert_eq!(ended.and_then(|status| status.signal()), Some(libc::SIGABRT));
    }
}
