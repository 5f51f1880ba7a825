//! `podfence demo`: a node made of namespaces, the real agent, and real packets.

mod internet;
mod story;

use std::{
    env, fs,
    io::{self, Write},
    path::Path,
    process::Stdio,
    slice, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use compiler::{Compiler, Settings, TABLE};
use netlink::Nftables;
use netns::{Host, Netns, Node, Outcome, Probe, Prober, Service, Wiring};

use self::{
    internet::Internet,
    story::{BY_NAME, NODE, PODS, PORT, SITES, STEPS, Step},
};

const DEADLINE: Duration = Duration::from_secs(20);
/// How long a connection gets before it counts as dropped. One that is allowed takes microseconds.
const GRACE: Duration = Duration::from_millis(200);

const NO_USER_NAMESPACES: &str = "\
the demo cannot make the namespaces that it runs in. Do one of these:
  - run it as root: sudo podfence demo
  - on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  - elsewhere: sudo sysctl user.max_user_namespaces=15000 (on Debian also kernel.unprivileged_userns_clone=1)
  - in a container: start it with --privileged
The kernel said";

pub fn run() -> anyhow::Result<()> {
    let folder = env::temp_dir();
    // Root needs no user namespace, so a refusal matters only if the next step fails too.
    let refusal = netns::become_root_of_new_user_namespace().err();
    if let Err(error) = netns::Netns::new() {
        return Err(refusal.unwrap_or(error)).context(NO_USER_NAMESPACES);
    }
    netns::private_tmpfs(&folder)
        .with_context(|| format!("cannot mount a private folder on {}", folder.display()))?;

    // Routed veths need no br_netfilter, which an ordinary user cannot load.
    let node = Node::new(Wiring::Routed, ["10.244.0.0/24".parse()?, "fd00:244::/64".parse()?])?;
    let pods = (2..).zip(PODS).map(|(number, _)| node.add_pod(number)).collect::<io::Result<Vec<_>>>()?;
    let dns_pod = node.add_pod(53)?;
    fs::write(folder.join("cluster.json"), story::cluster(&node, &pods, &dns_pod).to_string())?;
    let internet = Internet::new(&node, dns_pod)?;
    // Some kernels cannot hold an answer in a user namespace.
    let hold_dns_answers =
        node.netns.enter(|| Ok(Nftables::open().and_then(|mut open| open.can_mangle())))??;
    let settings = Settings { hold_dns_answers, ..Settings::default() };
    let mut agent = (node.netns.command("/proc/self/exe").env_clear().stdin(Stdio::null()))
        .args(["agent", "--node-name", NODE, "--health-port=0", "--metrics-port=0", "--log-level=warn", "-f"])
        .arg(&folder)
        .arg(format!("--hold-dns-answers={hold_dns_answers}"))
        .arg("--run-dir")
        .arg(&folder)
        .spawn()
        .context("cannot start the agent")?;
    let outcome = tell(&node, &pods, &internet, &folder, &settings);
    agent.kill()?;
    agent.wait()?;
    outcome
}

fn tell(
    node: &Node,
    pods: &[Host],
    internet: &Internet,
    folder: &Path,
    settings: &Settings,
) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    let mut nftables = node.netns.enter(|| Ok(Nftables::open()))??;
    let mut prober = Prober::default();
    writeln!(out, "One node with {} pods and a podfence agent, all in namespaces of their own.", pods.len())?;
    writeln!(out, "Each cell is a real TCP connection to port {PORT}, tried over IPv4 and over IPv6.")?;
    let mut take = |out: &mut dyn Write, number: usize, step: &Step| {
        writeln!(out, "\n{number}. {}\n", step.title)?;
        if let Some(policy) = step.policy {
            fs::write(folder.join(format!("{number}.yaml")), policy)?;
            policy.lines().skip(2).try_for_each(|line| writeln!(out, "     {line}"))?;
            writeln!(out)?;
        }
        await_agent(&node.netns, &mut nftables, folder, settings)
    };
    for (number, step) in (1..).zip(STEPS) {
        take(&mut out, number, &step)?;
        print_matrix(&mut out, pods, &mut prober, step.policy.is_none())?;
    }

    let (web, sites) = (&pods[0], &internet.sites);
    let before = verdicts(&mut prober, sites.iter().map(|site| (web, site)), true)?;
    take(&mut out, STEPS.len() + 1, &BY_NAME)?;
    let unresolved = verdicts(&mut prober, sites.iter().map(|site| (web, site)), false)?;
    internet.look_up(web)?;
    thread::sleep(if settings.hold_dns_answers { Duration::ZERO } else { GRACE });
    let resolved = verdicts(&mut prober, sites.iter().map(|site| (web, site)), false)?;
    print_row(&mut out, 18, "shop/web to", &["before", "with no lookup", "after a lookup"])?;
    for (index, name) in SITES.into_iter().enumerate() {
        print_row(&mut out, 18, name, &[before[index], unresolved[index], resolved[index]])?;
    }
    Ok(writeln!(
        out,
        "\nDone. The namespaces end with this process, and the machine's own firewall was never touched."
    )?)
}

/// Waits until the kernel holds what the files compile to.
fn await_agent(
    node: &Netns,
    nftables: &mut Nftables,
    folder: &Path,
    settings: &Settings,
) -> anyhow::Result<()> {
    let cluster = loader::load(slice::from_ref(&folder.into()))?.cluster();
    let (mut compiler, engine) = Compiler::of(&cluster, NODE.into(), settings.clone());
    compiler.set_topology(&node.enter(move || Ok(dataplane::read_topology(&engine, &Default::default())))??);
    let wanted = [
        (TABLE, Some(compiler.table())),
        (TABLE.in_bridge(), compiler.bridge.as_ref().map(|each| each.table())),
    ];
    let started = Instant::now();
    while started.elapsed() < DEADLINE {
        let mut is_in_step = true;
        for (id, table) in wanted {
            is_in_step &= nftables.read(id)?.map(|found| found.table).as_ref() == table;
        }
        if is_in_step {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("the agent did not write its table within {DEADLINE:?}")
}

/// With `all_open`, it is an error if any pair cannot connect.
fn verdicts<'a>(
    prober: &mut Prober,
    pairs: impl Iterator<Item = (&'a Host, &'a Host)>,
    all_open: bool,
) -> anyhow::Result<Vec<&'static str>> {
    let probes: Vec<_> = pairs.flat_map(|(from, to)| Probe::both(from, to, Service::Tcp(PORT))).collect();
    let outcomes = prober.run(&probes, |_| all_open, GRACE)?;
    let connected: Vec<_> = outcomes.iter().map(|outcome| *outcome == Outcome::Connected).collect();
    ensure!(!all_open || !connected.contains(&false), "the pods cannot connect even without a policy");
    let verdict = |families: &[bool]| match families {
        [true, true] => "allowed",
        [true, false] => "IPv4 only",
        [false, true] => "IPv6 only",
        _ => "DENIED",
    };
    Ok(connected.chunks(2).map(verdict).collect())
}

fn print_matrix(
    out: &mut impl Write,
    pods: &[Host],
    prober: &mut Prober,
    all_open: bool,
) -> anyhow::Result<()> {
    let pairs = pods.iter().flat_map(|from| pods.iter().map(move |to| (from, to)));
    let (mut cells, names) =
        (verdicts(prober, pairs, all_open)?, PODS.map(|(namespace, name)| format!("{namespace}/{name}")));
    print_row(out, 14, "from \\ to", &names.each_ref().map(String::as_str))?;
    for (from, row) in cells.chunks_mut(pods.len()).enumerate() {
        row[from] = "-";
        print_row(out, 14, &names[from], row)?;
    }
    Ok(())
}

fn print_row(out: &mut impl Write, width: usize, first: &str, cells: &[&str]) -> io::Result<()> {
    let line: String = [first].iter().chain(cells).map(|cell| format!("{cell:<width$}")).collect();
    writeln!(out, "   {}", line.trim_end())
}
