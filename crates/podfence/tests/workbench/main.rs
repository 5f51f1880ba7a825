//! The commands that answer questions, on the example application and changes to it.

mod agent;
mod diff;
mod domains;
mod ends;
mod explain;
mod graph;
mod kustomize;
mod lint;
mod lists;
mod lock_down;
mod nat;
mod repositories;
mod selectors;
mod text;

use std::{
    fs,
    io::{Seek, Write},
    process::Command,
};

use serde_json::Value;

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }

    #[track_caller]
    fn says(&self, code: i32, parts: &[&str]) -> &Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(
            self.code == code && parts.iter().all(|part| all.contains(part)),
            "exit code {}, wanted {parts:#?} in:\n{all}",
            self.code
        );
        self
    }
}

/// Runs it in the repository's root with no credentials. `FILE` in the line is a file that holds `input`,
/// as standard input does.
fn podfence(line: &str, input: &str) -> Run {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_podfence"))
        .env_clear()
        .env("KUBECONFIG", "/no/such/file")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(line.split(' ').map(|word| word.replace("FILE", file.path().to_str().unwrap())))
        .stdin(fs::File::open(file.path()).unwrap())
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code().unwrap(), out, err }
}

/// The same on the shop, with a change laid over it.
fn shop(line: &str, change: &str) -> Run {
    podfence(&format!("{line} -f examples/shop --with -"), change)
}

fn policy(id: &str, spec: &str) -> String {
    let (namespace, name) = id.split_once('/').unwrap();
    format!(
        "---\n{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{namespace: {namespace}, name: {name}}}, spec: {{{spec}}}}}\n"
    )
}

#[test]
fn without_usable_input_every_command_exits_2_and_says_why() {
    for command in [
        "explain a/b a/c -p 1",
        "reach",
        "graph",
        "diff examples/shop",
        "lint",
        "test examples/shop-tests.yaml",
        "suggest /dev/null",
    ] {
        podfence(command, "").says(2, &["without -f, the cluster is read"]);
        let typo = podfence(&format!("{command} -f -"), &policy("a/b", "ingres: []"));
        assert_eq!(typo.says(2, &["standard input:2: spec.ingres: unknown field"]).out, "");
        podfence(&format!("{command} -f - --with -"), "").says(2, &["standard input can be read only once"]);
    }
    podfence("reach -f -", "").says(2, &["the input has no workload and no policy"]);
    shop("reach -n shpo", "").says(2, &["there is no namespace \"shpo\""]);
}

#[test]
fn the_manual_shows_what_the_commands_print() {
    let manual = [
        include_str!("../../../../README.md"),
        include_str!("../../../../docs/explain.md"),
        include_str!("../../../../docs/reach-and-diff.md"),
        include_str!("../../../../docs/workbench.md"),
    ]
    .concat();
    let samples = Vec::from_iter(manual.split("```console\n$ podfence ").skip(1));
    assert!(samples.len() >= 4);
    for sample in samples {
        let (line, shown) = sample.split("```").next().unwrap().split_once('\n').unwrap();
        let run = podfence(line, "");
        assert!(shown.split("…\n").all(|part| run.out.contains(part)), "{line}:\n{}{}", run.out, run.err);
    }
}
