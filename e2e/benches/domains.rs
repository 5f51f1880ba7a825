//! What domain rules add to a query, and how many queries one core holds. `docs/performance.md` has the method.

use std::{
    fs,
    net::UdpSocket,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use fixtures::{hostile, parse};
use netns::{Host, dns::question};
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use podfence_e2e::{
    Agent, BRIDGED, Bed, ROUTED,
    dns::{Resolver, allow_only},
    nft,
    samples::percentile,
    usage,
};
use serde_json::json;

const SAMPLES: u16 = 3000;
const PACE: Duration = Duration::from_millis(1);
const LOAD_PODS: usize = 16;
/// What each of them asks in a round, without waiting.
const WINDOW: u16 = 8;
const OPENED: &str = r#"podfence_dns_answers_total{outcome="opened"}"#;

/// Answers with the site whose number is the question's id. It parses nothing, since this program is not optimised.
fn serve(socket: &UdpSocket) {
    let mut bytes = [0; 512];
    let (length, client) = socket.recv_from(&mut bytes).unwrap();
    let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 1, 44, 0, 4, 198, 18, bytes[0], bytes[1]];
    (bytes[2], bytes[7]) = (0x80, 1);
    bytes[length..length + record.len()].copy_from_slice(&record);
    socket.send_to(&bytes[..length + record.len()], client).unwrap();
}

struct Asker {
    resolver: Resolver,
    question: Vec<u8>,
}

impl Asker {
    fn new(client: &Host, server: &Host) -> Self {
        let question = question(0, "api.example.com", false).unwrap().to_vec().unwrap();
        Self { resolver: Resolver::new(client, server, 0), question }
    }

    fn send(&mut self, id: u16) {
        self.question[..2].copy_from_slice(&id.to_be_bytes());
        self.resolver.socket.send_to(&self.question, (self.resolver.server, 53)).unwrap();
    }

    fn receive(&self) {
        self.resolver.socket.recv(&mut [0; 512]).expect("an answer was lost");
    }
}

fn main() {
    for (node, form) in [(BRIDGED, "on a bridge"), (ROUTED, "on routed veths")] {
        let mut bed = Bed::without_agents();
        let dns_pod = bed.dns_pod("dns", node);
        let mut pods = |count: usize, kind: &str, label: &str| {
            let pod = |number| {
                bed.pod_with(&format!("a/{kind}{number}"), node, |pod| pod.labels(json!({"pod": label}))).0
            };
            Vec::from_iter((0..count).map(pod))
        };
        let [plain, timed, load] =
            [pods(1, "plain", "plain"), pods(3, "timed", "client"), pods(LOAD_PODS, "load", "client")];
        let (_tenant, service) = (bed.pod("tenant/pod", node), bed.service(10, &dns_pod));
        [allow_only("plain", &[]), allow_only("client", &["*.example.com"])]
            .iter()
            .for_each(|each| bed.control.api.apply(each));
        bed.start_agent(node);
        bed.agent(node).await_ready();
        let server = dns_pod.netns.enter(|| UdpSocket::bind((dns_pod.addresses[0], 53))).unwrap();

        println!(
            "\n{form}: a query, µs      plain  with a domain rule  added  added at p99  rounds of commits"
        );
        let row = |name, client: &Host, work: &(dyn Fn(usize) + Sync)| {
            delay(name, [&plain[0], client].map(|pod| Asker::new(pod, &service)), &server, work);
        };
        row("at rest", &timed[0], &|_| thread::sleep(Duration::from_millis(100)));
        let (api, agent) = (&bed.control.api, bed.agent(node));
        row("during its large commits", &timed[1], &|round| {
            let policy = hostile::admits("tenant/large", hostile::many_ports(20_000, round));
            api.create(&policy);
            agent.await_scan();
            api.remove(&policy);
        });
        let sets = (0..5000).map(|number| {
            format!("set s{number} {{ type ipv4_addr; }}; chain c {{ ip saddr @s{number}; }}\n")
        });
        let (large, host) = (format!("table inet other {{\n{}}}", String::from_iter(sets)), bed.node(node));
        row("during another program's", &timed[2], &|_| {
            nft(&host.netns, &["-f", "/dev/stdin"], &large);
            nft(&host.netns, &["delete table inet other"], "");
        });

        usage::await_rest(agent.process.id());
        let mut askers = Vec::from_iter(load.iter().map(|pod| Asker::new(pod, &service)));
        for name in ["each opens an address", "each repeats an answer"] {
            throughput(name, agent, &mut askers, &server);
        }
    }
}

/// The two pods ask in turn, for a fresh address each time, while `work` is repeated.
fn delay(name: &str, mut askers: [Asker; 2], server: &UdpSocket, work: &(dyn Fn(usize) + Sync)) {
    let (is_over, mut samples) = (AtomicBool::new(false), [Vec::new(), Vec::new()]);
    let rounds = thread::scope(|scope| {
        let working = scope
            .spawn(|| (0..1000).take_while(|_| !is_over.load(Relaxed)).inspect(|round| work(*round)).count());
        for id in 0..SAMPLES {
            for (asker, samples) in askers.iter_mut().zip(&mut samples) {
                thread::sleep(PACE);
                let started = Instant::now();
                asker.send(id);
                serve(server);
                asker.receive();
                samples.push(started.elapsed().as_secs_f64() * 1e6);
            }
        }
        is_over.store(true, Relaxed);
        working.join().unwrap()
    });
    let [[plain, plain_99], [held, held_99]] =
        samples.map(|mut each| [50, 99].map(|rank| percentile(&mut each, rank)));
    let rounds = if name == "at rest" { 0 } else { rounds };
    println!(
        "{name:<30} {plain:>6.0} {held:>19.0} {:>6.0} {:>13.0} {rounds:>18}",
        held - plain,
        held_99 - plain_99
    );
}

/// The agent has one core, and the pods and the server share the other.
fn throughput(name: &str, agent: &Agent, askers: &mut [Asker], server: &UdpSocket) {
    let pin = |thread: i32, core: usize| {
        let mut cores = CpuSet::new();
        cores.set(core).and_then(|()| sched_setaffinity(Pid::from_raw(thread), &cores)).unwrap();
    };
    let threads = fs::read_dir(format!("/proc/{}/task", agent.process.id())).unwrap().flatten();
    threads.for_each(|thread| pin(parse(thread.file_name().to_str().unwrap()), 0));
    let (opened, cpu, started) = (agent.metric(OPENED), usage::cpu(agent.process.id()), Instant::now());
    let load = || {
        pin(0, 1);
        for first in (0..SAMPLES).step_by(WINDOW.into()) {
            for id in first..first + WINDOW {
                askers.iter_mut().for_each(|asker| {
                    asker.send(id);
                    serve(server);
                });
            }
            (0..WINDOW).for_each(|_| askers.iter().for_each(Asker::receive));
        }
    };
    thread::scope(|scope| _ = scope.spawn(load));
    let (time, cpu) = (started.elapsed().as_secs_f64(), usage::cpu(agent.process.id()) - cpu);
    let queries = f64::from(SAMPLES) * askers.len() as f64;
    assert_eq!(agent.metric(OPENED) - opened, queries, "some answers were not read");
    let each = cpu.as_secs_f64() / queries * 1e6;
    println!("{name}: {:.0} queries a second, at {each:.0} µs of the agent's CPU each", queries / time);
}
