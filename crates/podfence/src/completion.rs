//! Completes a command line, for a shell or for kubectl, with names from the cluster.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Context;
use clap::{Arg, ArgMatches, Command, FromArgMatches, ValueHint};
use clap_complete::{
    ArgValueCompleter, CompleteEnv, CompletionCandidate, Shell, engine::complete, env::Shells,
};
use k8s::Names;
use policy::names::{is_dns_subdomain, printable};

use crate::{flags::KubeContext, runtime};

/// A shell's script sets it to the shell's name, and gives the words after `--`.
const VARIABLE: &str = "PODFENCE_COMPLETE";
/// For all that a lookup takes, the kubeconfig's credential plugin included.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The bits of Cobra's `ShellCompDirective`, which kubectl reads from the last line.
const NO_SPACE: u8 = 2;
const NO_FILES: u8 = 4;

/// `podfence completions`
pub fn print_script(shell: Shell) -> anyhow::Result<()> {
    let shells = Shells::builtins();
    let shell = shells.completer(&shell.to_string()).context("this shell has no completion")?;
    Ok(shell.write_registration(VARIABLE, "podfence", "podfence", "podfence", &mut io::stdout())?)
}

/// Answers and exits if that script is the caller.
pub fn answer_shell(command: fn() -> Command) {
    let with_words = || with_completers(command(), &Vec::from_iter(env::args_os().skip(2)));
    CompleteEnv::with_factory(with_words).var(VARIABLE).complete();
}

/// After the program's name, `words` are the plugin's arguments up to the one to complete.
pub fn answer_kubectl(command: Command, mut words: Vec<OsString>) -> anyhow::Result<()> {
    words.resize(words.len().max(2), OsString::new());
    let (last, folder) = (words.len() - 1, env::current_dir().ok());
    let typed = words[last].to_string_lossy().into_owned();
    // kubectl's scripts put `--flag=` back by themselves.
    let flag = typed.find('=').filter(|_| typed.starts_with('-')).map_or("", |at| &typed[..=at]);
    let found = complete(&mut with_completers(command, &words), words, last, folder.as_deref());
    let (mut out, mut values) = (io::stdout(), Vec::new());
    for candidate in found.unwrap_or_default() {
        let value = candidate.get_value().to_string_lossy();
        // As in kubectl, flags come only after a dash.
        if (typed.starts_with('-') || !value.starts_with('-')) && printable(&value) == value {
            let help = candidate.get_help().map(|help| format!("\t{}", printable(&help.to_string())));
            writeln!(out, "{}{}", value.strip_prefix(flag).unwrap_or(&value), help.unwrap_or_default())?;
            values.push(value.into_owned());
        }
    }
    let goes_on = matches!(&values[..], [only] if only.ends_with('/'));
    Ok(writeln!(out, ":{}", if goes_on { NO_FILES | NO_SPACE } else { NO_FILES })?)
}

fn with_completers(command: Command, words: &[OsString]) -> Command {
    let line = command.clone().ignore_errors(true).try_get_matches_from(words).ok();
    let Some((name, flags)) = line.and_then(|mut line| line.remove_subcommand()) else { return command };
    if command.find_subcommand(&name).is_none() {
        return command;
    }
    command.mut_subcommand(name, |command| command.mut_args(|arg| with_completer(arg, flags.clone())))
}

fn with_completer(arg: Arg, flags: ArgMatches) -> Arg {
    let value_name = arg.get_value_names().and_then(<[_]>::first).map(|name| name.as_str());
    let kind = match (arg.get_id().as_str(), value_name) {
        ("namespace" | "agent_namespace", _) => "Namespace",
        ("node", _) => "Node",
        ("pod" | "source" | "destination", _) => "Pod",
        ("file" | "flows", _) | (_, Some("FILE" | "PATH" | "FOLDER")) => {
            return arg.value_hint(ValueHint::AnyPath);
        }
        // The word after a switch is not its value.
        (_, Some("BOOL")) => return arg.add(ArgValueCompleter::new(|_: &OsStr| Vec::new())),
        _ => return arg,
    };
    arg.add(ArgValueCompleter::new(move |typed: &OsStr| {
        let (flags, typed) = (flags.clone(), typed.to_string_lossy().into_owned());
        let (sender, receiver) = mpsc::channel();
        // A credential plugin blocks its thread, where no timer could end the wait.
        thread::spawn(move || sender.send(runtime::block_on(look_up(kind, &flags, &typed))));
        let names = receiver.recv_timeout(TIMEOUT).ok().and_then(Result::ok);
        names.into_iter().flatten().map(CompletionCandidate::new).collect::<Vec<_>>()
    }))
}

/// Pods are looked up in one namespace. The others are offered as `NAMESPACE/`.
async fn look_up(kind: &'static str, flags: &ArgMatches, typed: &str) -> anyhow::Result<Vec<String>> {
    let client = KubeContext::from_arg_matches(flags)?.connect().await?;
    let list = async |names: Names<'_>, before: &str, after: &str| {
        let found = names.list(&client).await.unwrap_or_default().into_iter();
        // A shell may put a candidate on the command line without quoting it.
        let found = found.filter(|id| is_dns_subdomain(&id.name));
        Vec::from_iter(found.map(|id| format!("{before}{}{after}", id.name)))
    };
    let pods = |namespace| Names { namespace: Some(namespace), ..Names::of("Pod") };
    let mut names = match (kind, typed.split_once('/')) {
        ("Pod", Some((namespace, _))) => list(pods(namespace), &format!("{namespace}/"), "").await,
        ("Pod", None) => {
            let given = flags.get_raw("namespace").and_then(|mut values| values.next()?.to_str());
            let local = list(pods(given.unwrap_or(client.default_namespace())), "", "").await;
            [local, list(Names::of("Namespace"), "", "/").await].concat()
        }
        _ => list(Names::of(kind), "", "").await,
    };
    names.retain(|name| name.starts_with(typed));
    Ok(names)
}
