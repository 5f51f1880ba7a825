//! The nodes, their agents and their pods.

use std::{collections::BTreeSet, fs, net::UdpSocket, path::PathBuf, sync::MutexGuard, time::Duration};

use compiler::{Compiler, DenyAction, Mode, Settings, TABLE, Topology};
use fixtures::{NODES, OUTSIDE, Pod, lan_addresses, node_number, pod_ranges};
use ipnet::IpNet;
use netlink::Nftables;
use netns::{BRIDGE, Host, Netns, Node, Outcome, Probe, Prober, Service, Wiring};
use nft::{Diff, Table, TableId};
use policy::Cluster;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Agent, ControlPlane, eventually};

pub const BRIDGED: usize = 0;
pub const ROUTED: usize = 1;

/// A packet crosses the whole bed inside its sender's system call, so one that is let through
/// has arrived long before this.
pub const GRACE: Duration = Duration::from_millis(15);

/// A node with its agent.
pub struct Machine {
    pub node: Node,
    /// The node's own addresses, on the LAN.
    pub host: Host,
    pub agent: Option<Agent>,
    pub(crate) pod_interfaces: BTreeSet<u32>,
    last_pod: u8,
}

impl Machine {
    /// The name of the link to the LAN.
    pub const UPLINK: &str = "eth0";

    pub fn table(&self) -> Option<Table> {
        self.read(TABLE)
    }

    pub fn read(&self, table: TableId) -> Option<Table> {
        let mut nftables = self.host.netns.enter(|| Ok(Nftables::open())).unwrap().unwrap();
        nftables.read(table).unwrap().map(|found| found.table)
    }
}

pub struct Bed {
    pub machines: [Machine; 2],
    pub outside: Host,
    /// What agents are started with, as flags.
    pub settings: Settings,
    /// Whom they are to the API server.
    pub user: &'static str,
    /// The flags of the settings that [`Bed::agent_args`] does not spell by itself.
    pub extra_flags: Vec<String>,
    pub prober: Prober,
    pub folder: TempDir,
    pub lan: Netns,
    pub control: MutexGuard<'static, ControlPlane>,
}

impl Bed {
    /// A bed whose agents are ready.
    pub fn start() -> Self {
        let mut bed = Self::without_agents();
        bed.restart_with(Settings::default());
        bed
    }

    pub fn without_agents() -> Self {
        let mut control = ControlPlane::take();
        let lan = Netns::new().unwrap();
        lan.add_bridge("lan").unwrap();
        let join = |netns: &Netns, number: u8| {
            let (port, addresses) = (format!("port{number}"), lan_addresses(number));
            lan.add_veth(&port, netns, Machine::UPLINK).unwrap();
            lan.attach(&port, "lan", false).unwrap();
            for (family, (address, length)) in addresses.into_iter().zip([24, 64]).enumerate() {
                netns.add_address(Machine::UPLINK, IpNet::new_assert(address, length)).unwrap();
                for node in [BRIDGED, ROUTED].into_iter().filter(|node| node_number(*node) != number) {
                    netns
                        .add_route(
                            pod_ranges(node)[family],
                            Machine::UPLINK,
                            Some(lan_addresses(node_number(node))[family]),
                        )
                        .unwrap();
                }
                // Nothing answers at this gateway.
                netns.add_default_route(Machine::UPLINK, lan_addresses(254)[family]).unwrap();
            }
            lan.link(&port).and(netns.link(Machine::UPLINK)).unwrap();
            Host { netns: netns.clone(), addresses }
        };
        let machines = [(BRIDGED, Wiring::Bridged), (ROUTED, Wiring::Routed)].map(|(index, wiring)| {
            let node = Node::new(wiring, pod_ranges(index)).unwrap();
            control.connect(&node.netns);
            control.api.apply(&fixtures::node(index));
            Machine {
                host: join(&node.netns, node_number(index)),
                node,
                agent: None,
                pod_interfaces: BTreeSet::new(),
                last_pod: 1,
            }
        });
        let outside = join(&Netns::new().unwrap(), OUTSIDE);
        let (settings, extra_flags, prober) = Default::default();
        let bed = Self {
            machines,
            outside,
            settings,
            user: "podfence",
            extra_flags,
            prober,
            folder: tempfile::tempdir().unwrap(),
            lan,
            control,
        };
        [BRIDGED, ROUTED].into_iter().for_each(|node| fs::create_dir(bed.cni_results_dir(node)).unwrap());
        bed
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        let path = self.folder.path().join(user);
        if !path.exists() {
            fs::write(&path, self.control.kubeconfig(user)).unwrap();
        }
        path
    }

    /// The arguments of a node's agent.
    pub fn agent_args(&self, node: usize) -> Vec<String> {
        let Settings { deny_action, allow_ping, allow_multicast, open_node_ports, allowed_sources, .. } =
            &self.settings;
        let mut args = vec![
            format!("--kubeconfig={}", self.kubeconfig(self.user).display()),
            format!("--node-name={}", NODES[node]),
            format!("--cni-results-dir={}", self.cni_results_dir(node).display()),
        ];
        args.extend((*deny_action == DenyAction::Reject).then(|| "--deny-action=reject".into()));
        args.extend(self.extra_flags.clone());
        args.extend((!self.settings.close_unclaimed).then(|| "--new-pods=open".into()));
        args.extend(self.settings.pod_ranges.iter().map(|range| format!("--pod-cidrs={range}")));
        args.extend(match self.settings.revocation_mark {
            Some(Settings::REVOCATION_MARK) => None,
            Some(bit) => Some(format!("--revocation-mark={bit:#x}")),
            None => Some("--revoke-connections=false".into()),
        });
        args.extend((self.settings.mode == Mode::Audit).then(|| "--audit".into()));
        args.extend(self.settings.count_rules.then(|| "--count-rules".into()));
        args.extend(
            Some(self.settings.flow_rate)
                .filter(|rate| *rate != Settings::FLOW_RATE)
                .map(|rate| format!("--flow-rate={rate}")),
        );
        args.extend(allow_ping.then(|| "--allow-ping".into()));
        args.extend(allow_multicast.then(|| "--allow-multicast".into()));
        if let Some(ports) = open_node_ports {
            args.extend([
                "--allow-node-ports".into(),
                format!("--service-node-port-range={}:{}", ports.start(), ports.end()),
            ]);
        }
        args.extend(allowed_sources.iter().map(|range| format!("--allow-source-cidrs={range}")));
        args
    }

    /// Kills the agents, if they run, and starts new ones.
    pub fn restart_with(&mut self, settings: Settings) {
        self.settings = settings;
        for node in [BRIDGED, ROUTED] {
            self.start_agent(node);
        }
        [BRIDGED, ROUTED].into_iter().for_each(|node| self.agent(node).await_ready());
    }

    /// Kills a node's agent, if it runs, and starts another without waiting for it.
    pub fn start_agent(&mut self, node: usize) {
        self.machines[node].agent = None;
        self.machines[node].agent =
            Some(Agent::start(&self.machines[node].host.netns, self.agent_args(node)));
    }

    pub fn agent(&self, node: usize) -> &Agent {
        self.machines[node].agent.as_ref().expect("the agent is not running")
    }

    pub fn node(&self, node: usize) -> Host {
        self.machines[node].host.clone()
    }

    /// Wires up a pod's namespace with the node's next host number, counting from 2, and waits
    /// until its links carry packets. The API hears nothing of it.
    pub fn sandbox(&mut self, node: usize) -> Host {
        self.machines[node].last_pod += 1;
        self.sandbox_numbered(node, self.machines[node].last_pod)
    }

    /// The same with this host number, and with no packet sent.
    pub fn wire(&mut self, node: usize, number: u8) -> Host {
        let machine = &mut self.machines[node];
        let pod = machine.node.add_pod(number).unwrap();
        let link = if node == BRIDGED { BRIDGE.into() } else { Node::veth(number) };
        machine.pod_interfaces.insert(machine.node.netns.index(&link).unwrap());
        // Even with no duplicate address detection, an IPv6 address is tentative for a moment.
        eventually(|| pod.netns.enter(|| UdpSocket::bind((pod.addresses[1], 0))));
        pod
    }

    pub fn sandbox_numbered(&mut self, node: usize, number: u8) -> Host {
        let pod = self.wire(node, number);
        let warm_up = Probe::both(&self.machines[node].host, &pod, Service::Ping);
        eventually(|| match &self.prober.run(&warm_up, |_| false, GRACE).unwrap()[..] {
            [Outcome::Connected, Outcome::Connected] => Ok(()),
            outcomes => Err(format!("the node cannot reach its new pod: {outcomes:?}")),
        });
        pod
    }

    /// A sandbox and its Pod object, which is labelled `pod: NAME`.
    pub fn pod(&mut self, id: &str, node: usize) -> Host {
        self.pod_with(id, node, |pod| pod).0
    }

    pub fn pod_with(&mut self, id: &str, node: usize, edit: impl FnOnce(Pod) -> Pod) -> (Host, Pod) {
        let host = self.sandbox(node);
        let pod = edit(Pod::new(id, node, self.machines[node].last_pod));
        self.control.api.apply(&pod.0);
        (host, pod)
    }

    /// Applies objects, and waits until the agents enforce them.
    #[track_caller]
    pub fn apply(&mut self, objects: &[Value]) {
        objects.iter().for_each(|object| self.control.api.apply(object));
        self.sync();
    }

    #[track_caller]
    pub fn delete(&mut self, object: &Value) {
        self.control.api.delete(object);
        self.sync();
    }

    /// Waits until each running agent's tables equal a fresh compile of what the API server holds.
    #[track_caller]
    pub fn sync(&self) -> Cluster {
        self.sync_with(self.control.api.model())
    }

    /// The same for a cluster that the API server does not hold, as when CNI results outrank it.
    #[track_caller]
    pub fn sync_with(&self, cluster: Cluster) -> Cluster {
        for (machine, name) in self.machines.iter().zip(NODES).filter(|(machine, _)| machine.agent.is_some())
        {
            let (mut compiler, mut engine) = Compiler::of(&cluster, name.into(), self.settings.clone());
            eventually(|| {
                let (engine, found) = (&mut engine, machine.table().unwrap_or_default());
                let topology = machine
                    .host
                    .netns
                    .enter(move || Ok(dataplane::read_topology(engine, &found)))
                    .unwrap()
                    .unwrap();
                compiler
                    .set_topology(&Topology { pod_interfaces: machine.pod_interfaces.clone(), ..topology });
                let wanted =
                    [(TABLE, Some(&compiler.desired)), (TABLE.in_bridge(), compiler.bridge.as_ref())];
                wanted.into_iter().try_for_each(|(id, wanted)| {
                    let (found, wanted) = (machine.read(id), wanted.map(|each| each.table().clone()));
                    (found == wanted).then_some(()).ok_or_else(|| {
                        let diff = Diff::between(&found.unwrap_or_default(), &wanted.unwrap_or_default());
                        format!("{id} on node {name} is out of step: {diff:#?}")
                    })
                })
            });
        }
        cluster
    }

    /// Waits until a packet on each of the first paths passes, and none on the second. It is for
    /// states that no fresh compile describes.
    #[track_caller]
    pub fn await_verdicts(&mut self, allowed: &[Probe<'_>], denied: &[Probe<'_>]) {
        let probes = [allowed, denied].concat();
        eventually(|| {
            let outcomes = self.prober.run(&probes, |_| false, GRACE * 4).unwrap();
            let (passing, stopped) = outcomes.split_at(allowed.len());
            let right = passing.iter().all(|each| *each == Outcome::Connected)
                && stopped.iter().all(|each| *each == Outcome::Silent);
            right.then_some(()).ok_or(format!("should pass: {passing:?}; should not: {stopped:?}"))
        });
    }

    /// Asserts that each probe has the outcome that `expected` gives for its index.
    #[track_caller]
    pub fn expect_each(&mut self, probes: &[Probe<'_>], expected: impl Fn(usize) -> Outcome, context: &str) {
        assert!(!probes.is_empty());
        let outcomes = self.prober.run(probes, |index| expected(index) != Outcome::Silent, GRACE).unwrap();
        let wrong: Vec<_> = (outcomes.iter().enumerate())
            .filter(|(index, outcome)| **outcome != expected(*index))
            .map(|(index, outcome)| format!("{}: {outcome:?}, not {:?}", probes[index], expected(index)))
            .collect();
        assert!(
            wrong.is_empty(),
            "{context}{} of {} probes are wrong:\n{}",
            wrong.len(),
            probes.len(),
            wrong.join("\n")
        );
    }

    /// Asserts that the first probes pass and that the second are dropped.
    #[track_caller]
    pub fn expect(&mut self, allowed: &[Probe<'_>], denied: &[Probe<'_>]) {
        let passing =
            |probe: &Probe<'_>| if probe.is_answerable() { Outcome::Connected } else { Outcome::Arrived };
        self.expect_each(
            &[allowed, denied].concat(),
            |index| allowed.get(index).map_or(Outcome::Silent, passing),
            "",
        );
    }

    /// Shows every path open, as the control. Then applies the objects, and asserts as
    /// [`Bed::expect`] does.
    #[track_caller]
    pub fn enforce(&mut self, objects: &[Value], allowed: &[Probe<'_>], denied: &[Probe<'_>]) {
        self.sync();
        self.expect(&[allowed, denied].concat(), &[]);
        self.apply(objects);
        self.expect(allowed, denied);
    }
}
