//! etcd and kube-apiserver, in a network namespace of their own.

use std::{
    collections::BTreeMap,
    env, fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    process::Command,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, TryLockError,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use ipnet::IpNet;
use netns::Netns;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{Api, Process, crd, eventually, tool};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 99, 1);
/// Each token is its user's name. `lister` may list but not watch, and `nobody` has no right.
/// `changing` has those that a test gives it.
const TOKENS: &str = "admin,admin,1,system:masters\npodfence,podfence,2\nnobody,nobody,3\nlister,lister,4\nchanging,changing,5\n";

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const RESOURCES: [(&str, &str); 5] = [
    ("", "pods"),
    ("", "namespaces"),
    ("", "nodes"),
    ("networking.k8s.io", "networkpolicies"),
    ("policy.networking.k8s.io", "clusternetworkpolicies"),
];

pub struct ControlPlane {
    pub api: Api,
    pub netns: Netns,
    certificate: String,
    links: u32,
    server_id: Arc<AtomicU32>,
    orders: mpsc::SyncSender<Order>,
    /// Whether the API server has run through a restore, so that its caches are wrong.
    stale: bool,
}

/// What the thread that owns the servers can be asked to do.
enum Order {
    StopServer,
    /// With one more token.
    StartServer(String),
    BackUp,
    Restore,
    /// Its receipt shows that the order before it is done.
    Nothing,
}

/// What had been applied when etcd's data was copied.
pub struct Backup(BTreeMap<[String; 3], Value>);

impl ControlPlane {
    /// The name of the link that [`ControlPlane::connect`] gives a node.
    pub const LINK: &str = "control";

    pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(ADDRESS), 6443);

    /// One of the process's three control planes, emptied, for as long as the guard lives. With several,
    /// a test that mostly waits holds no other up.
    pub fn take() -> MutexGuard<'static, Self> {
        static SHARED: [OnceLock<Option<Mutex<ControlPlane>>>; 3] = [const { OnceLock::new() }; 3];
        let start = || {
            let (sender, started) = mpsc::channel();
            // The servers, and the memory that holds their files, end with this thread, which
            // ends with the process.
            thread::spawn(move || Self::serve(&sender));
            started.recv().ok()
        };
        for shared in SHARED.iter().cycle() {
            let mut control_plane =
                match shared.get_or_init(start).as_ref().expect("the control plane did not start").try_lock()
                {
                    Ok(free) => free,
                    Err(TryLockError::Poisoned(free)) => free.into_inner(),
                    Err(TryLockError::WouldBlock) => {
                        thread::sleep(Duration::from_millis(20));
                        continue;
                    }
                };
            if control_plane.stale {
                control_plane.restart_after_restore();
            }
            control_plane.api.empty();
            control_plane.api.set_crd(Some(crd::usual()));
            return control_plane;
        }
        unreachable!()
    }

    fn serve(started: &mpsc::Sender<Mutex<Self>>) {
        let netns = Netns::new().expect("namespaces need root or a user namespace: e2e/test.sh makes one");
        netns.add_address("lo", IpAddr::V4(ADDRESS).into()).unwrap();
        // The programs are opened first, in case they are in the folder that is about to be hidden.
        let [etcd, api_server] = ["etcd", "kube-apiserver"].map(|name| fs::File::open(tool(name)).unwrap());
        let folder = env::temp_dir();
        netns::private_tmpfs(&folder).unwrap();
        fs::write(folder.join("tokens.csv"), TOKENS).unwrap();
        let identity = rcgen::generate_simple_self_signed([ADDRESS.to_string()]).unwrap();
        fs::write(folder.join("server.crt"), identity.cert.pem()).unwrap();
        fs::write(folder.join("server.key"), identity.signing_key.serialize_pem()).unwrap();

        let spawn = |program: &fs::File, args: &[&str]| {
            // A script's interpreter opens this path anew, when the child's own copy is closed.
            let path =
                format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(program));
            Process::spawn(netns.command(path).env_clear().current_dir(&folder).args(args))
        };
        let start_etcd = || {
            spawn(
                &etcd,
                &[
                    "--data-dir=etcd",
                    "--quota-backend-bytes=8000000000",
                    "--listen-client-urls=http://127.0.0.1:2379",
                    "--advertise-client-urls=http://127.0.0.1:2379",
                ],
            )
        };
        let start_api_server = || {
            spawn(
                &api_server,
                &[
                    "--etcd-servers=http://127.0.0.1:2379",
                    &format!("--advertise-address={ADDRESS}"),
                    "--tls-cert-file=server.crt",
                    "--tls-private-key-file=server.key",
                    "--token-auth-file=tokens.csv",
                    "--authorization-mode=RBAC",
                    "--service-account-issuer=podfence-tests",
                    "--service-account-key-file=server.crt",
                    "--service-account-signing-key-file=server.key",
                    "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
                    // No controller runs that would make the default accounts.
                    "--disable-admission-plugins=ServiceAccount",
                ],
            )
        };
        let (mut etcd, mut server) = (start_etcd(), start_api_server());
        let certificate = identity.cert.pem();
        let api = Api::new(&netns, &kubeconfig(&certificate, "admin"), true);
        eventually(|| {
            assert!(etcd.exit_status().is_none() && server.exit_status().is_none(), "a server has ended");
            api.try_request("GET", "/readyz", &Value::Null)
        });
        grant(&api, "podfence", &["list", "watch"]);
        grant(&api, "lister", &["list"]);
        grant(&api, "changing", &["list", "watch"]);
        let ((orders, ordered), server_id) = (mpsc::sync_channel(0), Arc::new(AtomicU32::new(server.id())));
        started
            .send(
                Self {
                    api,
                    netns: netns.clone(),
                    certificate,
                    links: 0,
                    server_id: server_id.clone(),
                    orders,
                    stale: false,
                }
                .into(),
            )
            .unwrap();
        let (data, backup, mut server) = (folder.join("etcd"), folder.join("backup"), Some(server));
        for order in ordered {
            match order {
                Order::StopServer => drop(server.take()),
                Order::StartServer(token) => {
                    fs::write(folder.join("tokens.csv"), format!("{TOKENS}{token},podfence,2\n")).unwrap();
                    server_id.store(server.insert(start_api_server()).id(), Ordering::Relaxed);
                }
                Order::BackUp => {
                    _ = fs::remove_dir_all(&backup);
                    // The copy is then what a crash would leave, which etcd recovers from.
                    etcd.signal(Signal::SIGSTOP);
                    let copied = Command::new("cp").arg("-a").args([&data, &backup]).status();
                    etcd.signal(Signal::SIGCONT);
                    assert!(copied.unwrap().success());
                }
                Order::Restore => {
                    drop(etcd);
                    fs::remove_dir_all(&data).and_then(|()| fs::rename(&backup, &data)).unwrap();
                    etcd = start_etcd();
                }
                Order::Nothing => {}
            }
        }
    }

    fn order(&self, order: Order) {
        [order, Order::Nothing].into_iter().for_each(|order| self.orders.send(order).unwrap());
    }

    /// The API server's process.
    pub fn server_id(&self) -> u32 {
        self.server_id.load(Ordering::Relaxed)
    }

    /// Copies etcd's data folder, in place of any earlier copy.
    pub fn back_up(&self) -> Backup {
        self.order(Order::BackUp);
        Backup(self.api.applied.clone())
    }

    /// Takes etcd back to the copy and its revision, with the API server stopped meanwhile.
    pub fn restore(&mut self, backup: Backup) {
        self.order(Order::StopServer);
        self.order(Order::Restore);
        self.api.applied = backup.0;
        self.restart_after_restore();
    }

    /// The same under a running API server, which Kubernetes warns against.
    pub fn restore_etcd_alone(&mut self, backup: Backup) {
        self.stale = true;
        self.order(Order::Restore);
        self.api.applied = backup.0;
        eventually(|| self.api.try_request("GET", &format!("{RBAC}/clusterroles/lister"), &Value::Null));
    }

    pub fn restart_after_restore(&mut self) {
        self.restart("restored");
        self.stale = false;
    }

    /// Writes this many times to an object that no agent watches, and returns etcd's revision then.
    pub fn raise_revision(&self, writes: u64) -> u64 {
        let path = format!("{RBAC}/clusterroles/lister");
        let mut role = self.api.request("GET", &path, &Value::Null);
        for _ in 0..writes {
            let annotations = json!({"after": role["metadata"]["resourceVersion"]});
            role = self.api.request("PATCH", &path, &json!({"metadata": {"annotations": annotations}}));
        }
        fixtures::parse(role["metadata"]["resourceVersion"].as_str().unwrap())
    }

    /// Kills the API server and waits for a new one, which knows no change from before its start.
    /// It takes `token` for the user `podfence` too, and no longer that of the last restart.
    pub fn restart(&self, token: &str) {
        self.order(Order::StopServer);
        self.order(Order::StartServer(token.into()));
        let newcomer = Api::new(&self.netns, &self.kubeconfig(token), false);
        eventually(|| newcomer.try_request("GET", "/api/v1/nodes", &Value::Null));
        eventually(|| self.api.try_request("GET", "/readyz", &Value::Null));
    }

    /// Sets whether the user `changing` may read a resource. It may read all the others.
    pub fn permit(&self, resource: &str, permitted: bool) {
        let rules = rules(&["list", "watch"], if permitted { "" } else { resource });
        self.api.request("PATCH", &format!("{RBAC}/clusterroles/changing"), &json!({"rules": rules}));
        let user = Api::new(&self.netns, &self.kubeconfig("changing"), true);
        let (group, _) = RESOURCES.iter().find(|(_, known)| *known == resource).unwrap();
        let review =
            json!({"spec": {"resourceAttributes": {"verb": "list", "group": group, "resource": resource}}});
        eventually(|| {
            let answer =
                user.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review);
            (answer["status"]["allowed"] == permitted).then_some(()).ok_or("the old rights still hold")
        });
    }

    /// A kubeconfig for a user.
    pub fn kubeconfig(&self, user: &str) -> String {
        kubeconfig(&self.certificate, user)
    }

    /// Gives a namespace its own link to the API server.
    pub fn connect(&mut self, node: &Netns) {
        self.links += 1;
        let link = format!("node{}", self.links);
        let [ours, theirs] = [1, 2]
            .map(|host| IpAddr::V4((Ipv4Addr::new(172, 31, 0, host).to_bits() + self.links * 4).into()));
        self.netns.add_veth(&link, node, Self::LINK).unwrap();
        self.netns.add_address(&link, IpNet::new_assert(ours, 30)).unwrap();
        node.add_address(Self::LINK, IpNet::new_assert(theirs, 30)).unwrap();
        node.add_route(IpAddr::V4(ADDRESS).into(), Self::LINK, Some(ours)).unwrap();
    }
}

fn kubeconfig(certificate: &str, user: &str) -> String {
    let authority = k8s_openapi::ByteString(certificate.into());
    let cluster = json!({"server": format!("https://{}", ControlPlane::SERVER), "certificate-authority-data": authority});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": user}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        "current-context": "test",
    })
    .to_string()
}

fn rules(verbs: &[&str], except: &str) -> Value {
    let resources = RESOURCES.iter().filter(|(_, resource)| *resource != except);
    resources
        .map(|(group, resource)| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}))
        .collect()
}

fn grant(api: &Api, user: &str, verbs: &[&str]) {
    api.request(
        "POST",
        &format!("{RBAC}/clusterroles"),
        &json!({"metadata": {"name": user}, "rules": rules(verbs, "")}),
    );
    let binding = json!({
        "metadata": {"name": user},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
    });
    api.request("POST", &format!("{RBAC}/clusterrolebindings"), &binding);
}
