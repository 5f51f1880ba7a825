//! Input that is past a limit.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::json;

const MIB: u64 = 1 << 20;

/// With 100 MiB for all that it allocates.
fn capped(args: &[&str], path: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.env_clear().args([
        "-c",
        r#"ulimit -d 102400 && exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_podfence"),
    ]);
    command.env("TMPDIR", env!("CARGO_TARGET_TMPDIR")).args(args).arg("-f").arg(path);
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

/// The exit code and standard error, given so many bytes through a pipe.
fn run(mut command: Command, mut input: impl Read) -> (Option<i32>, String) {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    _ = io::copy(&mut input, &mut child.stdin.take().unwrap());
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

const COMPILE: &[&str] = &["compile", "--node-name=n"];

fn sparse(path: &Path, mebibytes: u64) {
    File::create(path).unwrap().set_len(mebibytes * MIB).unwrap();
}

#[test]
fn files_that_are_too_large_alone_or_together_are_refused_in_little_memory() {
    let (one, several) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    sparse(&one.path().join("a.yaml"), 1126);
    ["a.yaml", "b.yaml", "c.yaml"].into_iter().for_each(|name| sparse(&several.path().join(name), 400));
    for (folder, refusal) in
        [(one, "a.yaml: it is larger"), (several, "c.yaml: with the files before it, it is larger")]
    {
        for (args, code) in [(COMPILE, 1), (&["reach"], 2)] {
            let (found, error) = run(capped(args, folder.path()), io::empty());
            assert!(
                found == Some(code) && error.ends_with(&format!("{refusal} than the limit of 1 GiB\n")),
                "{error}"
            );
        }
    }
}

#[test]
fn a_pipe_that_is_too_large_is_refused_in_little_memory() {
    let (code, error) = run(capped(COMPILE, "-".as_ref()), io::repeat(b'\n').take(1126 * MIB));
    assert_eq!((code, &*error), (Some(1), "error: standard input: it is larger than the limit of 1 GiB\n"));
}

#[test]
fn a_pipe_that_needs_a_temporary_file_is_read_to_its_end() {
    // What is not UTF-8 is found before anything is parsed.
    let (_, error) =
        run(capped(COMPILE, "-".as_ref()), io::repeat(b' ').take(33 * MIB).chain(&b"\n\n\xff"[..]));
    assert_eq!(error, "error: standard input:3: this is not UTF-8 text\n");
}

#[test]
fn compile_names_a_policy_that_is_past_a_limit() {
    let warnings = |rules: u16| {
        let rule = |port| json!({"ports": (["TCP", "UDP"].map(|protocol| json!({"protocol": protocol, "port": 2 * port + 1})))});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"nodeName": "n"}, "status": {"podIP": "10.0.0.2"}});
        let spec = json!({"ingress": Vec::from_iter((0..rules).map(rule))});
        let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "wide"}, "spec": spec});
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, json!([pod, policy]).to_string()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_podfence"));
        let output = command.env_clear().args(COMPILE).arg("-f").arg(file.path()).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(warnings(10), "");
    let warning = warnings(30_000);
    assert!(
        warning.starts_with("warning: default/wide allows nothing: ") && warning.contains("rules"),
        "{warning}"
    );
}
