//! `podfence demo`: a node made of namespaces, the real agent, and real packets.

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

use self::story::{NODE, PODS, PORT, STEPS};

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
    fs::write(folder.join("cluster.json"), story::cluster(&node, &pods).to_string())?;
    let mut agent = (node.netns.command("/proc/self/exe").env_clear().stdin(Stdio::null()))
        .args(["agent", "--node-name", NODE, "--health-port=0", "--metrics-port=0", "--log-level=warn", "-f"])
        .arg(&folder)
        .arg("--run-dir")
        .arg(&folder)
        .spawn()
        .context("cannot start the agent")?;
    let outcome = tell(&node, &pods, &folder);
    agent.kill()?;
    agent.wait()?;
    outcome
}

fn tell(node: &Node, pods: &[Host], folder: &Path) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    let mut nftables = node.netns.enter(|| Ok(Nftables::open()))??;
    let mut prober = Prober::default();
    writeln!(out, "One node with {} pods and a podfence agent, all in namespaces of their own.", pods.len())?;
    writeln!(out, "Each cell is a real TCP connection to port {PORT}, tried over IPv4 and over IPv6.")?;
    for (number, step) in (1..).zip(STEPS) {
        writeln!(out, "\n{number}. {}\n", step.title)?;
        if let Some(policy) = step.policy {
            fs::write(folder.join(format!("{number}.yaml")), policy)?;
            policy.lines().skip(2).try_for_each(|line| writeln!(out, "     {line}"))?;
            writeln!(out)?;
        }
        await_agent(&node.netns, &mut nftables, folder)?;
        print_matrix(&mut out, pods, &mut prober, step.policy.is_none())?;
    }
    Ok(writeln!(
        out,
        "\nDone. The namespaces end with this process, and the machine's own firewall was never touched."
    )?)
}

/// Waits until the kernel holds what the files compile to.
fn await_agent(node: &Netns, nftables: &mut Nftables, folder: &Path) -> anyhow::Result<()> {
    let cluster = loader::load(slice::from_ref(&folder.into()))?.cluster();
    let (mut compiler, engine) = Compiler::of(&cluster, NODE.into(), Settings::default());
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

fn print_matrix(
    out: &mut impl Write,
    pods: &[Host],
    prober: &mut Prober,
    all_open: bool,
) -> anyhow::Result<()> {
    let pairs = pods.iter().flat_map(|from| pods.iter().map(move |to| (from, to)));
    let probes: Vec<_> = pairs.flat_map(|(from, to)| Probe::both(from, to, Service::Tcp(PORT))).collect();
    let outcomes = prober.run(&probes, |_| all_open, GRACE)?;
    let connected: Vec<_> = outcomes.iter().map(|outcome| *outcome == Outcome::Connected).collect();
    ensure!(
        !all_open || !connected.contains(&false),
        "the pods cannot reach each other even without a policy"
    );

    let names = PODS.map(|(namespace, name)| format!("{namespace}/{name}"));
    let mut row = |first: &str, cells: Vec<&str>| {
        let line: String = [first].iter().chain(&cells).map(|cell| format!("{cell:<14}")).collect();
        writeln!(out, "   {}", line.trim_end())
    };
    row("from \\ to", names.iter().map(String::as_str).collect())?;
    for (from, cells) in connected.chunks(2 * pods.len()).enumerate() {
        let cells = cells.chunks(2).enumerate().map(|(to, families)| match families {
            _ if from == to => "-",
            [true, true] => "allowed",
            [true, false] => "IPv4 only",
            [false, true] => "IPv6 only",
            _ => "DENIED",
        });
        row(&names[from], cells.collect())?;
    }
    Ok(())
}
