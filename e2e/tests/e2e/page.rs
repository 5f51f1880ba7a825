//! The page of `graph -o html`, in a real browser.

use std::{env, fs, process::Command};

use podfence_e2e::{Browser, podfence};
use serde_json::json;
use tempfile::TempDir;

const DETAILS: &str = "document.getElementById('details').innerText";
const EDGES: &str = "document.querySelectorAll('.edge').length";
const OVERLAPS: &str = "(all => !all.length || all.filter(a => all.some(b => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).length)
    ([...document.querySelectorAll('.node rect, .edge text')].map(each => each.getBoundingClientRect()))";

fn open(args: &[&str], change: &str) -> (Browser, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let [page, with] = ["page.html", "change.json"].map(|name| folder.path().join(name));
    fs::write(&with, change).unwrap();
    let mut command = Command::new(podfence());
    command
        .env_clear()
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .stdout(fs::File::create(&page).unwrap());
    assert!(
        command
            .args(["graph", "-o=html", "-f=examples/shop", "--with"])
            .arg(with)
            .args(args)
            .output()
            .unwrap()
            .status
            .success()
    );
    (Browser::open(&page, [1400, 440]), folder)
}

#[track_caller]
fn assert_quiet(browser: &Browser) {
    let count = |method| browser.events.iter().filter(|event| event["method"] == method).count();
    let counts = ["Network.requestWillBeSent", "Runtime.exceptionThrown", "Log.entryAdded"].map(count);
    assert_eq!(counts, [1, 0, 0], "{:#?}", browser.events);
}

#[test]
fn a_click_on_an_edge_explains_it_and_a_namespace_filters() {
    let (mut browser, _folder) = open(&[], "");
    assert_eq!([browser.eval(EDGES), browser.eval(OVERLAPS)], [26, 0]);
    browser.click("[aria-label='shop/Deployment/checkout → payments/Deployment/charge'] text");
    let details = browser.eval(DETAILS).to_string();
    for rule in [
        "NetworkPolicy shop/checkout spec.egress[2].to[0] (examples/shop/policies.yaml:",
        "NetworkPolicy payments/charge spec.ingress[0].from[0]",
    ] {
        assert!(details.contains(rule), "{details}");
    }
    if let Some(path) = env::var_os("E2E_SCREENSHOT") {
        fs::write(path, browser.screenshot()).unwrap();
    }
    browser.press("[aria-label='shop/StatefulSet/db → shop/StatefulSet/db']", "Enter", 13);
    assert!(browser.eval(DETAILS).to_string().contains("shop/db spec.ingress[0].from[3]"));

    browser.press("#namespace", "ArrowDown", 40);
    assert_eq!(browser.eval("document.getElementById('namespace').value"), "edge");
    let names = browser.eval("[...document.querySelectorAll('.name')].map(each => each.textContent).sort()");
    assert_eq!(
        (browser.eval(EDGES), names),
        (json!(4), json!(["0.0.0.0/0, ::/0", "pods with k8s-app=kube-dns in kub…", "proxy", "web"]))
    );
    assert_quiet(&browser);
}

#[test]
fn cycles_broken_references_and_groups_are_drawn() {
    let everything = fixtures::policy("shop/open", json!({"ingress": [{}], "egress": [{}]}));
    let (mut browser, _folder) = open(&[], &everything.to_string());
    assert!(browser.eval(EDGES).as_u64() > Some(60) && browser.eval(OVERLAPS) == 0);
    assert_quiet(&browser);

    let (mut browser, _folder) = open(&["--view=declarations"], "");
    browser.press(".broken[aria-label^='edge/Gateway/public']", "Enter", 13);
    assert!(
        browser.eval(DETAILS).to_string().contains("unknown: Secrets are not read")
            && browser.eval(OVERLAPS) == 0
    );

    let (mut browser, _folder) = open(&["--max-edges=5"], "");
    assert!(
        browser
            .eval("document.getElementById('notes').innerText")
            .to_string()
            .contains("Grouped by namespace")
    );
    assert_eq!(browser.eval("document.querySelectorAll('.housed').length"), 4);
}

#[test]
fn a_name_stays_text() {
    let name = "</script><img src=x>{}<!--";
    let (mut browser, _folder) =
        open(&[], &json!({"kind": "Pod", "metadata": {"namespace": "<b>", "name": name}}).to_string());
    browser.click(".housed[aria-label^='<b>'] rect");
    assert!(browser.eval(DETAILS).as_str().unwrap().contains(name));
    assert_eq!(browser.eval("document.querySelectorAll('img, b').length"), 0);
    assert_quiet(&browser);
}
