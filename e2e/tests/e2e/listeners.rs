//! No client of the ports or of the local socket can use up the agent's descriptors or memory, or keep others out.

use std::{
    fs,
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    os::unix::net::UnixStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fixtures::Pod;
use netns::Host;
use podfence_e2e::{Agent, Bed, ROUTED, StoppedThread, eventually, podfence, tool, usage};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::support::*;

const HEALTH: u16 = 20244;
const METRICS: u16 = 20245;

/// A bed with a pod, and an agent that has this soft limit of files.
fn start(files: usize) -> (Bed, Host) {
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let mut bed = Bed::without_agents();
    let (pod, netns) = (bed.pod("a/client", ROUTED), bed.node(ROUTED).netns);
    let mut command = netns.command(tool("prlimit"));
    command.env_clear().arg(format!("--nofile={files}:")).arg(podfence()).arg("agent");
    bed.machines[ROUTED].agent = Some(Agent::spawn(&netns, command.args(bed.agent_args(ROUTED))));
    bed.agent(ROUTED).await_ready();
    (bed, pod)
}

fn connect(from: &Host, to: IpAddr, port: u16, count: usize) -> Vec<TcpStream> {
    from.netns.enter(|| (0..count).map(|_| TcpStream::connect((to, port))).collect()).unwrap()
}

/// Sends a request, and returns the response.
fn get(mut stream: &TcpStream, path: &str) -> io::Result<String> {
    let mut response = String::new();
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response).map(|_| response)
}

fn evicted(listener: &str) -> String {
    format!(r#"podfence_evicted_connections_total{{listener="{listener}"}}"#)
}

fn descriptors(agent: &Agent) -> usize {
    fs::read_dir(format!("/proc/{}/fd", agent.process.id())).unwrap().count()
}

#[test]
fn idle_connections_leave_the_probes_the_socket_and_new_pods_working() {
    let (mut bed, pod) = start(1024);
    bed.apply(&[ingress("a/new", json!([udp(80)]))]);
    let agent = bed.agent(ROUTED);
    let socket = fs::read_dir(agent.run_dir.path()).unwrap().next().unwrap().unwrap().path();
    let _idle = (
        connect(&pod, bed.node(ROUTED).addresses[0], HEALTH, 1100),
        Vec::from_iter((0..1100).map(|_| UnixStream::connect(&socket).unwrap())),
    );
    agent.await_ready();
    assert_eq!(agent.status()["ready"], true);
    assert!(descriptors(agent) < 150, "{} descriptors", descriptors(agent));
    assert!(agent.metric(&evicted("health")) > 900.0 && agent.metric(&evicted("socket")) > 900.0);

    // Only its CNI result, which is a file to open, has the pod's address.
    let (new, object) = (bed.sandbox(ROUTED), Pod::new("a/new", ROUTED, 3).with("status", json!(null)).0);
    bed.control.api.apply(&object);
    bed.write_cni_result(ROUTED, &new, &object, &bed.uid(&object));
    bed.await_verdicts(&probes(&[(&pod, &new, ECHO)]), &probes(&[(&pod, &new, WEB)]));
}

#[test]
fn connections_that_stall_in_long_requests_take_little_memory_and_scrapes_go_on() {
    let (bed, pod) = start(4096);
    let (agent, node) = (bed.agent(ROUTED), bed.node(ROUTED).addresses[0]);
    let mut stalled = Vec::new();
    for length in [400_000, 15_000] {
        let request = format!("GET /metrics HTTP/1.1\r\nLong: {}", "x".repeat(length));
        for _ in 0..16 {
            for mut stream in connect(&pod, node, METRICS, 100) {
                stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
                _ = stream.write_all(request.as_bytes());
                stalled.push(stream);
            }
        }
        let scrape = get(&connect(&bed.outside, node, METRICS, 1)[0], "/metrics").unwrap();
        assert!(scrape.contains("\npodfence_ready 1\n"), "{scrape}");
    }
    let peak = usage::mebibytes(agent.process.id(), "VmHWM:").unwrap();
    println!("the agent took {peak:.0} MiB");
    assert!(peak < 128.0, "{peak} MiB");

    // Those that were not evicted time out.
    stalled.last().unwrap().set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let end = stalled.last().unwrap().read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "{end:?}");
}

#[test]
fn a_pod_evicts_only_its_own_connections_and_no_number_of_addresses_evicts_the_nodes() {
    let (bed, pod) = start(1024);
    let (agent, node) = (bed.agent(ROUTED), bed.node(ROUTED));
    // A scrape that waits for its text is as exposed as a connection can be.
    let rendering = StoppedThread::idle(&agent.process, "metrics");
    let scrape = |from: &Host| {
        let mut stream = connect(from, node.addresses[0], METRICS, 1).remove(0);
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream
    };
    let is_answered =
        |mut stream: TcpStream| stream.read_to_end(&mut Vec::new()).is_ok_and(|bytes| bytes > 0);
    let await_accepted = || {
        let last = connect(&pod, node.addresses[0], METRICS, 1).remove(0);
        assert!(get(&last, "/none").unwrap().contains("404"));
    };
    let of_other = scrape(&bed.outside);
    let _flood = connect(&pod, node.addresses[0], METRICS, 300);
    await_accepted();
    drop(rendering);
    assert!(is_answered(of_other));

    let rendering = StoppedThread::idle(&agent.process, "metrics");
    let of_node = scrape(&node);
    let from_each_address = (100..200).map(|number| {
        let address = fixtures::lan_addresses(number)[0];
        bed.outside.netns.add_address("eth0", address.into()).unwrap();
        let socket = bed.outside.netns.enter(|| Socket::new(Domain::IPV4, Type::STREAM, None)).unwrap();
        socket.bind(&SocketAddr::new(address, 0).into()).unwrap();
        socket.connect(&SocketAddr::new(node.addresses[0], METRICS).into()).unwrap();
        socket
    });
    let _flood = Vec::from_iter(from_each_address);
    await_accepted();
    drop(rendering);
    assert!(is_answered(of_node));
    assert!(agent.metric(&evicted("metrics")) > 300.0);
}

#[test]
fn a_pod_that_reconnects_at_once_and_reads_nothing_fails_no_probe_and_leaves_nothing_in_the_kernel() {
    let (bed, pod) = start(1024);
    let (agent, node, is_over) = (bed.agent(ROUTED), bed.node(ROUTED), AtomicBool::new(false));
    let flood = |port: u16, path: &str| {
        let (address, mut held) = (SocketAddr::new(node.addresses[0], port), Vec::new());
        for round in (0..200_000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.set_recv_buffer_size(1)?;
            if socket.connect_timeout(&address.into(), Duration::from_secs(1)).is_ok() {
                _ = socket.send(format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").as_bytes());
                if held.len() < 500 { held.push(socket) } else { held[round % 500] = socket }
            }
        }
        Ok(held)
    };
    let (answers, _held) = thread::scope(|scope| {
        let floods = [(HEALTH, "/healthz"), (METRICS, "/metrics")]
            .map(|(port, path)| (port, path, &pod, &flood))
            .map(|(port, path, pod, flood)| {
                scope.spawn(move || pod.netns.enter(|| flood(port, path)).unwrap())
            });
        ["health", "metrics"].iter().for_each(|listener| agent.await_at_least(&evicted(listener), 1000.0));
        let probe = |_| get(&connect(&node, node.addresses[0], HEALTH, 1)[0], "/healthz");
        let answers = Vec::from_iter((0..50).map(probe));
        is_over.store(true, Ordering::Relaxed);
        (answers, floods.map(|flood| flood.join().unwrap()))
    });
    for answer in answers {
        assert!(answer.unwrap().starts_with("HTTP/1.1 200"));
    }
    // A response that outlived its descriptor would be in FIN_WAIT1, which is state 4.
    eventually(|| {
        let sockets = fs::read_to_string(format!("/proc/{}/net/tcp6", agent.process.id())).unwrap();
        let unsent = sockets.lines().filter(|line| line.split_whitespace().nth(3) == Some("04")).count();
        assert!(unsent <= 64, "{unsent} unread responses are in the kernel");
        (descriptors(agent) < 150).then_some(()).ok_or("too many descriptors")
    });
}
