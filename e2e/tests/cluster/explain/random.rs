//! Verdicts and fixes in random worlds.

use std::{collections::BTreeMap, env, fs, time::Duration};

use fastrand::Rng;
use netns::{Outcome, Prober};
use podfence_e2e::within;
use serde_json::{Value, json};

use super::{
    pods::{Hosts, NAMESPACES},
    worlds::{Connection, connections, pings, policies},
};
use crate::support::{
    cluster::{CHART, Cluster, Install},
    command::in_parallel,
    dns::add_crd,
    objects::{API, items, set_policies},
    state_dir,
};

const CLUSTER_POLICIES: &str = "/apis/policy.networking.k8s.io/v1beta1/clusternetworkpolicies";
const FLAGS: &str = "allowPing=true,allowNodePorts=true,denyAction=reject,\
    trustedCIDRs={10.244.1.0/25,172.30.0.0/24,!172.30.0.202/32,fd00:244:2::/128,fd00:30::1/128}";
/// How long a packet that should be dropped is waited for, after those that should pass have.
const GRACE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Tally {
    prober: Prober,
    /// By the kinds of their ends: how many were denied, and how many allowed.
    answers: BTreeMap<[&'static str; 2], [usize; 2]>,
    causes: BTreeMap<String, usize>,
    fixed: usize,
    /// Denials for which no fix was printed, and Services with no backend for that client.
    unfixable: usize,
    no_backend: usize,
    wrong: Vec<String>,
}

/// Those of `explain`, from one process.
fn answers(connections: &[Connection<'_>]) -> Vec<Value> {
    let file = state_dir().join("connections.json");
    fs::write(&file, json!(Vec::from_iter(connections.iter().map(|each| &each.case))).to_string()).unwrap();
    let report =
        try_run!("podfence test {} -o json", file.display()).unwrap_or_else(|failure| failure.output);
    let report = serde_json::Deserializer::from_str(&report).into_iter::<Value>().next().expect(&report);
    items(&report.unwrap()["tests"]).to_vec()
}

fn enforce(policies: &[Value]) {
    in_parallel(policies.chunks(policies.len() / 4 + 1), |some| {
        some.iter().for_each(|policy| API.create(policy))
    });
    run!("podfence wait --allow-audit");
}

fn clear() {
    in_parallel(NAMESPACES, |namespace| set_policies(namespace, &[]));
    API.request("DELETE", CLUSTER_POLICIES, &Value::Null);
    run!("podfence wait --allow-audit");
}

impl Tally {
    /// Describes each connection that does not get its expected outcome.
    fn compare(
        &mut self,
        connections: &[Connection<'_>],
        answers: &[Value],
        passes: impl Fn(&Value) -> Option<bool>,
    ) -> Vec<String> {
        let probes = Vec::from_iter(connections.iter().map(|each| each.probe.clone()));
        let outcomes =
            self.prober.run(&probes, |index| passes(&answers[index]) == Some(true), GRACE).unwrap();
        let is_wrong = |(answer, outcome): &(&Value, Outcome)| match outcome {
            Outcome::Arrived => true,
            _ => passes(answer).is_some_and(|passes| passes != (*outcome == Outcome::Connected)),
        };
        answers
            .iter()
            .zip(outcomes)
            .filter(is_wrong)
            .map(|(answer, outcome)| format!("{outcome:?}: {answer}"))
            .collect()
    }

    /// Begins and ends with no policy.
    fn check(&mut self, seed: u64, policies: &[Value], connections: &[Connection<'_>]) {
        enforce(policies);
        let answers = answers(connections);
        let mut fixes = Vec::new();
        for (connection, answer) in connections.iter().zip(&answers) {
            if answer["error"].as_str().is_some_and(|error| error.contains("traffic policy is Local")) {
                self.no_backend += 1;
                continue;
            }
            let allowed = answer["verdict"] == "allowed";
            assert!(answer["guess"] == false && (allowed || answer["verdict"] == "denied"), "{answer}");
            self.answers.entry(connection.kind).or_default()[usize::from(allowed)] += 1;
            for end in ["egress", "ingress"] {
                *self.causes.entry(answer["paths"][0][end]["cause"].as_str().unwrap().into()).or_default() +=
                    1;
            }
            self.fixed += usize::from(has_fix(answer));
            self.unfixable += usize::from(!allowed && !has_fix(answer));
            fixes.extend_from_slice(items(&answer["fix"]));
        }
        for (number, policy) in fixes.iter_mut().enumerate() {
            policy["metadata"]["name"] = format!("fix-{number}").into();
        }

        let wrong = self.compare(connections, &answers, |answer| Some(answer["verdict"] == "allowed"));
        self.wrong.extend(wrong.iter().map(|wrong| format!("seed {seed}: {wrong}")));
        enforce(&fixes);
        let is_open = |answer: &Value| (answer["verdict"] == "allowed" || has_fix(answer)).then_some(true);
        let wrong = self.compare(connections, &answers, is_open);
        self.wrong.extend(wrong.iter().map(|wrong| format!("seed {seed}, with the fixes: {wrong}")));
        clear();
        let wrong = self.compare(connections, &answers, has_backend);
        self.wrong.extend(wrong.iter().map(|wrong| format!("seed {seed}, with no policy: {wrong}")));
    }
}

fn has_fix(answer: &Value) -> bool {
    answer["fix"].as_array().is_some_and(|policies| !policies.is_empty())
}

fn has_backend(answer: &Value) -> Option<bool> {
    Some(answer["error"].is_null())
}

#[test]
fn a_verdict_and_its_fix_hold_for_the_packet() {
    let worlds: u64 = env::var("E2E_SEEDS").map_or(2, |count| count.parse().unwrap());
    let _crd = add_crd();
    let mut cluster = Cluster::with(CHART);
    let (hosts, mut tally) = (Hosts::create(), Tally::default());
    clear();
    // kube-proxy takes a while.
    let first = connections(&mut Rng::with_seed(0), &hosts);
    within(60, || match &tally.compare(&first, &answers(&first), has_backend)[..] {
        [] => Ok(()),
        wrong => Err(wrong.join("\n")),
    });

    // Audit mode allows everything, so one world in a long run is enough.
    let audited = if worlds > 2 { worlds..worlds + 1 } else { 0..0 };
    for (values, seeds) in [("", 0..worlds / 2), (FLAGS, worlds / 2..worlds), ("audit=true", audited)] {
        if !values.is_empty() && !seeds.is_empty() {
            cluster.install(Install::Chart(values));
        }
        for seed in seeds {
            let rng = &mut Rng::with_seed(seed);
            let policies = policies(rng, &hosts);
            tally.check(seed, &policies, &connections(rng, &hosts));
            tally.check(seed, &policies, &pings(rng, &hosts));
        }
    }

    let Tally { answers, causes, fixed, unfixable, no_backend, wrong, .. } = tally;
    let [denied, allowed] = [0, 1].map(|index| answers.values().map(|counts| counts[index]).sum::<usize>());
    println!(
        "{allowed} allowed and {denied} denied; {fixed} fixes, {unfixable} without; {no_backend} with no backend"
    );
    println!("{answers:?}\n{causes:?}");
    assert!(wrong.is_empty(), "{} are wrong:\n{}", wrong.len(), wrong[..wrong.len().min(20)].join("\n"));
    assert!(allowed.min(fixed) > (allowed + denied) / 5 && causes.contains_key("trusted-cidrs"));
}
