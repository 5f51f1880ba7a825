//! Pods that run `e2e/cluster/talk.rs`, and the counts of what they sent and what arrived. The
//! receivers are a host outside the cluster and a pod on each node.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeSet,
    fs::File,
    io::{Read, Seek, SeekFrom},
    net::SocketAddr,
    ops::RangeInclusive,
};

use podfence_e2e::within;
use serde_json::Value;

use super::{
    await_eq,
    command::{processes, words},
    nodes::{CLIENT, NODES, host_addresses, with_port},
    objects::{API, await_ready, pod, pod_addresses},
};

pub const TALK: &str = "target/cluster/talk";
pub const TALK_LOGS: &str = "target/cluster/state/talk";

/// The receivers' ports. In `restricted`, only the second is open, and only to `role=allowed`.
pub const DENIED: u16 = 7000;
pub const ALLOWED: u16 = 7001;

/// Rounds of sending. Two seconds outlast the way of a new pod's address into the API.
pub const TWO_SECONDS: usize = 100;
pub const FIVE_MINUTES: usize = 15_000;

pub fn outside(port: u16) -> Vec<SocketAddr> {
    with_port(host_addresses(CLIENT), port)
}

pub fn receiver_pods(port: u16) -> Vec<SocketAddr> {
    with_port(NODES.iter().flat_map(|node| pod_addresses("open", &format!("receiver-{node}"))), port)
}

pub fn receivers(port: u16) -> Vec<SocketAddr> {
    [outside(port), receiver_pods(port)].concat()
}

pub fn both_ports() -> Vec<SocketAddr> {
    [receivers(DENIED), receivers(ALLOWED)].concat()
}

struct Message {
    /// The sender's name, its address and the target.
    path: String,
    port: u16,
    round: usize,
}

/// The messages that one of `talk`'s logs gains from now on.
pub struct Log {
    file: File,
    sender_prefix: String,
    unfinished_line: RefCell<String>,
    messages: RefCell<Vec<Message>>,
}

impl Log {
    pub fn follow(name: &str, sender_prefix: &str) -> Self {
        let mut file = File::open(format!("{TALK_LOGS}/{name}")).unwrap();
        // A line may be half written. So reading starts a byte early, and `#` marks that line as skipped.
        let is_empty = file.seek(SeekFrom::End(-1)).is_err();
        let unfinished_line = RefCell::new(if is_empty { "" } else { "#" }.into());
        Self { file, sender_prefix: sender_prefix.into(), unfinished_line, messages: RefCell::default() }
    }

    fn read(&self) -> Ref<'_, Vec<Message>> {
        let mut text = self.unfinished_line.take();
        (&self.file).read_to_string(&mut text).unwrap();
        let (lines, rest) = text.rsplit_once('\n').unwrap_or(("", &text));
        self.unfinished_line.replace(rest.into());
        for line in
            lines.lines().filter(|line| !line.starts_with('#') && line.starts_with(&self.sender_prefix))
        {
            let (path, round) = line.rsplit_once(' ').expect(line);
            let port = path.rsplit_once(':').expect(line).1.parse().expect(line);
            self.messages.borrow_mut().push(Message {
                path: path.into(),
                port,
                round: round.parse().expect(line),
            });
        }
        self.messages.borrow()
    }

    pub fn total(&self) -> usize {
        self.read().len()
    }

    pub fn count(&self, port: u16) -> usize {
        self.read().iter().filter(|message| message.port == port).count()
    }

    /// Each path is a sender's name, its address and a target.
    pub fn paths(&self, port: u16) -> BTreeSet<String> {
        self.paths_where(|message| message.port == port)
    }

    pub fn all_paths(&self) -> BTreeSet<String> {
        self.paths_where(|_| true)
    }

    fn paths_where(&self, keep: impl Fn(&Message) -> bool) -> BTreeSet<String> {
        self.read().iter().filter(|message| keep(message)).map(|message| message.path.clone()).collect()
    }

    pub fn senders(&self) -> usize {
        let paths = self.paths_where(|message| message.round == 0);
        paths.iter().map(|path| path.split(' ').next()).collect::<BTreeSet<_>>().len()
    }
}

/// Senders named `NAME-NUMBER`, the odd ones on the first node. Their pods are deleted with it.
pub struct Batch {
    pub name: &'static str,
    pub namespace: &'static str,
    pub sent: Log,
    pub received: Log,
}

impl Batch {
    pub fn new(name: &'static str) -> Self {
        let [sent, received] = ["sent", "received"].map(|log| Log::follow(log, &format!("{name}-")));
        Self { name, namespace: "restricted", sent, received }
    }

    pub fn pod(&self, number: u8, role: &str, command: &str) -> Value {
        pod(self.namespace, &format!("{}-{number}", self.name), 2 - number % 2, role, command)
    }

    pub fn sender(&self, number: u8, role: &str, rounds: usize, targets: &[SocketAddr]) -> Value {
        self.pod(number, role, &format!("talk send /talk {}-{number} {rounds} {}", self.name, words(targets)))
    }

    pub fn start(&self, numbers: RangeInclusive<u8>, role: &str, rounds: usize, targets: &[SocketAddr]) {
        numbers.for_each(|number| API.create(&self.sender(number, role, rounds, targets)));
    }

    /// Starts senders twenty at a time, and awaits their last datagram.
    pub fn run(&self, pods: u8, role: &str, rounds: usize, targets: &[SocketAddr]) {
        for first in (1..=pods).step_by(20) {
            let last = pods.min(first + 19);
            self.start(first..=last, role, rounds, targets);
            await_eq(120, || self.sent.senders(), usize::from(last));
        }
        await_eq(60, || self.sent.total(), usize::from(pods) * rounds * targets.len());
    }

    /// Has each pod send one datagram a family to the outside host's allowed port, and one to its denied
    /// port, which shows that the pod is isolated.
    pub fn run_once(&self, pods: u8) {
        self.run(pods, "allowed", 1, &[outside(ALLOWED), outside(DENIED)].concat());
        self.assert_no_leak();
    }

    /// Sends one datagram to each target from a node's receiver, which no policy selects.
    pub fn send_from_receiver(&self, node: u8, targets: &[SocketAddr]) {
        run!(
            "kubectl -n open exec receiver-{node} -- talk send /talk {}-{node} 1 {}",
            self.name,
            words(targets)
        );
    }

    #[track_caller]
    pub fn await_ready(&self, pods: usize) {
        await_ready(self.namespace, &format!("batch={}", self.name), pods);
    }

    /// Waits until datagrams have arrived at a port on so many paths.
    #[track_caller]
    pub fn await_paths(&self, seconds: u64, port: u16, paths: usize) {
        await_eq(seconds, || self.received.paths(port).len(), paths);
    }

    #[track_caller]
    pub fn await_more_sent(&self, datagrams: usize) {
        let wanted = self.sent.total() + datagrams;
        within(60, || (self.sent.total() >= wanted).then_some(()).ok_or("the pods have stopped sending"));
    }

    pub fn running_senders(&self) -> usize {
        processes(|line| line.starts_with(&format!("talk send /talk {}-", self.name))).len()
    }

    pub fn relabel(&self, role: &str) {
        run!("kubectl -n {} label --overwrite pods -l batch={} role={role}", self.namespace, self.name);
    }

    /// Does not wait. Finished pods stay, since kubelet's work on a hundred would slow the next test.
    pub fn delete(&self) {
        let selectors = format!("labelSelector=batch={}&fieldSelector=status.phase!=Succeeded", self.name);
        let path = format!("/api/v1/namespaces/{}/pods?{selectors}", self.namespace);
        let deleted = API.try_request("DELETE", &path, &Value::Null);
        assert!(deleted.is_ok() || std::thread::panicking(), "{deleted:?}");
    }

    pub fn print_denied(&self) {
        let (sent, received) = (self.sent.count(DENIED), self.received.count(DENIED));
        println!("{} senders sent {sent} denied datagrams, and {received} arrived", self.sent.senders());
    }

    pub fn print_allowed(&self) {
        println!(
            "{} of {} allowed datagrams arrived",
            self.received.count(ALLOWED),
            self.sent.count(ALLOWED)
        );
    }

    #[track_caller]
    pub fn assert_no_leak(&self) {
        drain_receivers();
        self.print_denied();
        assert_ne!(self.sent.count(DENIED), 0);
        assert_eq!(self.received.paths(DENIED), BTreeSet::new(), "denied datagrams arrived");
    }

    /// For senders of one round.
    #[track_caller]
    pub fn assert_allowed_arrived(&self) {
        let lost = || &self.sent.paths(ALLOWED) - &self.received.paths(ALLOWED);
        await_eq(10, lost, BTreeSet::new());
        assert_eq!(self.received.count(ALLOWED), self.sent.count(ALLOWED));
        self.print_allowed();
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.delete();
    }
}

/// Shows that every receiver still counts, and has read what was sent before now.
#[track_caller]
pub fn drain_receivers() {
    let drain = Batch::new("drain");
    drain.send_from_receiver(1, &both_ports());
    await_eq(20, || drain.received.total(), 12);
}
