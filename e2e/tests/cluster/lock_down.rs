//! `docs/lock-down.md`, word for word.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use podfence_e2e::within;

use crate::support::{
    Defer, await_eq,
    cluster::{CHART, Cluster, await_rollout},
    command::{count_lines, output},
    dns::start_dns_and_crd,
    nodes::{CLIENT, NODES, OTHER_CLIENT, host_addresses, with_port},
    objects::{pod_addresses, pods, text, yaml},
    probes::{fetch, probe},
    state_dir,
};

fn through_node_port(client: u8, node: u8) -> String {
    let curl = format!("curl --interface {}", host_addresses(client)[0]);
    fetch(&curl, SocketAddr::new(host_addresses(node)[0], 30080))
}

/// As the CronJob's controller names it, for a time.
fn run_report(minute: u32) {
    run!("kubectl -n shop create job report-{minute} --from cronjob/report");
    run!("kubectl -n shop wait job/report-{minute} --for condition=Complete --timeout 30s");
    run!("kubectl -n shop delete job report-{minute}");
}

#[test]
fn no_request_fails_and_afterwards_nothing_else_gets_through() {
    let folder = state_dir().join("shop");
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let _cluster = Cluster::with(CHART);
    let _dns = start_dns_and_crd();
    let site = TcpListener::bind("[::]:80").unwrap();
    site.set_nonblocking(true).unwrap();
    let accept_all = || while site.accept().is_ok() {};
    let _undo = Defer(|| _ = try_run!("kubectl delete namespace shop --wait=false"));
    fs::create_dir(&folder).unwrap();
    run!("kubectl create namespace shop");
    within(30, || try_run!("kubectl -n shop create rolebinding dev --clusterrole view --user dev"));
    within(30, || try_run!("kubectl -n shop get serviceaccount default"));
    fs::write(folder.join("shop.yaml"), yaml("shop").replace("FOLDER", folder.to_str().unwrap())).unwrap();
    run!("kubectl -n shop create -f {}/shop.yaml", folder.display());
    await_eq(60, || (read("calls").is_empty(), count_lines(&read("streamed"), &["pool"]) > 0), (false, true));
    await_eq(30, || NODES.map(|node| through_node_port(CLIENT, node)), ["open"; 2]);

    let web = format!("-n shop {}", text(&pods("shop", "app=web")[0]["metadata"]["name"]));
    let db = pod_addresses("shop", "db");
    let others = || {
        accept_all();
        let to_open = with_port([host_addresses(OTHER_CLIENT)[0]], 80);
        let mut outcomes = probe(&web, &[with_port(db, 5433), to_open].concat());
        outcomes.extend(probe("-n shop db", &with_port([host_addresses(CLIENT)[0]], 80)));
        outcomes.extend(probe("stranger-2", &with_port(db, 5432)));
        outcomes.push(through_node_port(OTHER_CLIENT, 1));
        outcomes
    };
    assert_eq!(others(), ["open"; 7]);

    let page = fs::read_to_string("docs/lock-down.md").unwrap();
    let steps = Vec::from_iter(page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    let [audit, draft, accept, apply, enforce] = steps[..] else { panic!("{steps:?}") };
    let try_step =
        |step: &str| output(&format!("env -C {} bash -euo pipefail -c", folder.display()), &[step]);
    let (is_over, mut requests) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| {
        let _stop = Defer(|| is_over.store(true, Relaxed));
        scope.spawn(|| {
            for node in NODES.into_iter().cycle().take(3000).take_while(|_| !is_over.load(Relaxed)) {
                requests.push(through_node_port(CLIENT, node));
                accept_all();
                thread::sleep(Duration::from_millis(100));
            }
        });
        try_step(audit).unwrap();
        run_report(1);
        await_eq(10, || run!("podfence flows -n shop --port 5432").matches("already open").count(), 2);
        run!("kubectl -n podfence rollout restart daemonset/podfence");
        await_rollout();

        let left_out = try_step(draft).unwrap_err().output;
        assert_eq!((left_out.lines().count(), left_out.contains("tunnel address")), (1, true), "{left_out}");
        assert!(read("allow.yaml").contains("- api.example.com"), "{}", read("allow.yaml"));
        [accept, apply, enforce, apply].into_iter().for_each(|step| _ = try_step(step).unwrap());
        try_step(draft).unwrap();
        assert_eq!(read("allow.yaml"), "# No policy to add.\n");
        run_report(2);

        let started = Instant::now();
        let denied = scope.spawn(others);
        let describe = || run!("kubectl --as dev describe pod {web}");
        let reason =
            ["NetworkPolicyDenied", "Denied egress to pod db", "TCP/5433: no rule of", "shop/lock-down"];
        await_eq(10, || count_lines(&describe(), &reason) > 0, true);
        println!(
            "the view role read the reason {} ms after the connection began",
            started.elapsed().as_millis()
        );
        assert_eq!(denied.join().unwrap(), ["dropped"; 7]);
    });

    // Each end sends a line every 20 ms, and the pool never connects again.
    let streamed = count_lines(&read("streamed"), &["pool"]);
    await_eq(5, || count_lines(&read("streamed"), &["pool"]) > streamed, true);
    assert!(!run!("podfence flows -n shop --verdict denied").contains("cut the connection"));
    let calls = read("calls");
    println!(
        "{} requests to the node port, and {} to the outside name",
        requests.len(),
        calls.lines().count()
    );
    assert_eq!(
        calls.lines().chain(requests.iter().map(String::as_str)).find(|outcome| *outcome != "open"),
        None
    );
    assert!(requests.len() > 20 && calls.lines().count() > 20);
}
