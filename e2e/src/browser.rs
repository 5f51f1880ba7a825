//! Headless Chromium, in a network namespace with no link, driven over its DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::Child,
    time::Duration,
};

use netns::Netns;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{eventually, tool};

const MOST_EVENTS: usize = 10_000;

pub struct Browser {
    child: Child,
    pipe: BufReader<UnixStream>,
    session: Value,
    /// All that has come unasked, such as errors and requests.
    pub events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path, [width, height]: [u32; 2]) -> Self {
        let (profile, (ours, theirs)) = (tempfile::tempdir().unwrap(), UnixStream::pair().unwrap());
        ours.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let mut command = Netns::new().unwrap().command("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&0 </dev/null >/dev/null 2>&1"#, "sh"]).arg(tool("chromium"));
        command.args([
            "--headless",
            "--remote-debugging-pipe",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
        ]);
        // Its own sandbox does not start as root, which a test is in its user namespace.
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile.path().display())).env("HOME", profile.path());
        let child = command.stdin(OwnedFd::from(theirs)).spawn().unwrap();
        drop(command);

        let mut browser = Self {
            child,
            pipe: BufReader::new(ours),
            session: Value::Null,
            events: Vec::new(),
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}))["sessionId"].take();
        ["Runtime.enable", "Log.enable", "Network.enable"]
            .iter()
            .for_each(|method| drop(browser.call(method, json!({}))));
        browser.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false}),
        );
        browser.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        eventually(|| {
            (browser.eval("location.protocol + document.readyState") == "file:complete")
                .then_some(())
                .ok_or("it is loading")
        });
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.pipe.get_mut(), "{request}\0").unwrap();
        while self.events.len() < MOST_EVENTS {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium has ended")).unwrap();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
        panic!("{method} has no answer");
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let mut answer =
            self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// With the mouse, so it reaches whatever is on top there.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let middle = self.eval(&format!("(r => [r.x + r.width / 2, r.y + r.height / 2])(document.querySelector({selector:?}).getBoundingClientRect())"));
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1}),
            );
        }
    }

    #[track_caller]
    pub fn press(&mut self, selector: &str, key: &str, code: u8) {
        self.eval(&format!("document.querySelector({selector:?}).focus()"));
        self.call(
            "Input.dispatchKeyEvent",
            json!({"type": "keyDown", "key": key, "windowsVirtualKeyCode": code}),
        );
    }

    /// A PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        serde_json::from_value::<k8s_openapi::ByteString>(
            self.call("Page.captureScreenshot", json!({}))["data"].take(),
        )
        .unwrap()
        .0
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
