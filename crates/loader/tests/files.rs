use std::{fs, os::unix::fs::symlink, path::Path};

use podfence_loader::{Loader, Manifests, load};
use policy::Cluster;

const POLICY: &str = "\
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: db
  namespace: shop
spec:
  podSelector:
    matchLabels:
      app: db
  ingress:
    - from:
        - ipBlock:
            cidr: 10.0.0.0/8
      ports:
        - port: 5432
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Cluster, String> {
    let mut manifests = Manifests::default();
    manifests.read(Path::new("f.yaml"), bytes.as_ref()).map_err(|error| error.to_string())?;
    Ok(manifests.cluster())
}

#[test]
fn a_file_as_people_save_it_equals_the_clean_one() {
    let clean = read(POLICY).unwrap();
    assert_eq!(clean.policies.len(), 1);
    let item = r#""metadata": {"name": "db", "namespace": "shop"}, "spec": {"egress": null, "podSelector": {"matchLabels": {"app": "db"}},
	"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0\/8"}}], "ports": [{"port": 5432, "protocol": "TCP"}]}]}"#;
    let version = r#""apiVersion": "networking.k8s.io/v1""#;
    for saved in [
        POLICY.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{POLICY}").into_bytes(),
        format!("\u{feff}{POLICY}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        POLICY.trim_end().into(),
        format!("---\n# nothing\n---\n\n---\n{POLICY}...\n---\n").into_bytes(),
        format!("{POLICY}---\n{POLICY}").into_bytes(),
        format!("- {}", POLICY.replace('\n', "\n  ")).into_bytes(),
        format!("kind: Service\napiVersion: v1\n---\n{POLICY}").into_bytes(),
        POLICY.replace("name: db", "name: &name 'db'").replace("app: db", "<<: {app: *name}").into_bytes(),
        format!(r#"{{{item}, {version}, "kind": "NetworkPolicy"}}"#).into_bytes(),
        format!(r#"{{"kind": "List", "items": [{{{item}, {version}, "kind": "NetworkPolicy"}}]}}"#)
            .into_bytes(),
        format!(r#"{{"items": [{{{item}}}], {version}, "kind": "NetworkPolicyList"}}"#).into_bytes(),
    ] {
        assert_eq!(read(&saved).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (right, wrong, message) in [
        ("- from:", "- form:", "f.yaml:11: spec.ingress[0].form: unknown field `form`"),
        ("matchLabels", "matchlabels", "f.yaml:8: spec.podSelector.matchlabels: unknown field"),
        ("namespace:", "namespce:", "f.yaml:5: metadata.namespce: unknown field"),
        ("  ingress:", "ingress:", "f.yaml:10: ingress: unknown field"),
        (
            "app: db",
            "app: 1.10",
            "f.yaml:9: spec.podSelector.matchLabels.app: invalid type: floating point `1.1`, expected a string (put it in quotes)",
        ),
        ("app: db", "app: db\n      app: web", "f.yaml:10: duplicate"),
        ("      app: db", "\tapp: db", "f.yaml:9:"),
        (
            "app: db",
            "app: db\u{a0}",
            "f.yaml:9: spec.podSelector.matchLabels.app: \"db\\u{a0}\" must be ASCII",
        ),
        ("namespace: shop", "namespace: shop.", "f.yaml:5: metadata.namespace: \"shop.\" must be"),
        ("kind: NetworkPolicy", "kind: Pod.", "f.yaml:2: kind: \"Pod.\" must be ASCII"),
        (
            POLICY,
            "kind:\u{a0}Pod",
            "f.yaml:1: an object with fields is needed, and this reads as \"kind:\\u{a0}Pod",
        ),
        ("0/8", "0/33", "f.yaml:13: spec.ingress[0].from[0].ipBlock.cidr: the prefix length \"33\""),
        (
            "0/8",
            "0/8\n            except: [11.0.0.0/16]",
            "f.yaml:14: spec.ingress[0].from[0].ipBlock.except[0]: \"11.0.0.0/16\" is not inside",
        ),
        (
            "ipBlock:\n            cidr: 10.0.0.0/8",
            "podSelector:",
            "f.yaml:12: spec.ingress[0].from[0]: a peer needs",
        ),
        ("5432", "'5432'", "f.yaml:15: spec.ingress[0].ports[0].port: \"5432\" is not a port name"),
        ("5432", "0100", "f.yaml:15: spec.ingress[0].ports[0].port: \"0100\" is not a port name"),
        ("5432", "65536", "f.yaml:15: spec.ingress[0].ports[0].port: 65536 is not a port number"),
        ("5432", "5432\n          endPort: 80", "f.yaml:16: spec.ingress[0].ports[0].endPort: 80 is below"),
        (
            "5432",
            "5432\n          protocol: tcp",
            "f.yaml:16: spec.ingress[0].ports[0].protocol: unknown variant `tcp`",
        ),
        ("5432\n", "5432\n    -\n", "spec.ingress[1]: invalid type: null"),
        (
            "kind: NetworkPolicy",
            "kind: Networkpolicy",
            "f.yaml:2: kind: \"Networkpolicy\" is spelt NetworkPolicy",
        ),
        ("kind: NetworkPolicy", "kind: NetworkPolcy", "f.yaml:2: kind: \"NetworkPolcy\" of"),
        (POLICY, "apiVersion: networking.k8s.io/v1", "f.yaml:1: kind: missing"),
        (POLICY, "{kind: Pod, apiVersion: v1.0}", "f.yaml:1: apiVersion: a Pod needs v1"),
        ("kind: NetworkPolicy\n", "", "f.yaml:1: kind: missing"),
        ("networking.k8s.io/v1", "extensions/v1beta1", "f.yaml:1: apiVersion: a NetworkPolicy needs"),
        ("networking.k8s.io/v1", "network.k8s.io/v1", "f.yaml:2: kind:"),
        ("  name: db\n", "", "f.yaml:3: metadata.name: missing"),
        ("- from:", "- \"\\e[2Jfrom\":", "spec.ingress[0].\\u{1b}[2Jfrom"),
    ] {
        let error = read(POLICY.replace(right, wrong)).unwrap_err();
        assert!(error.contains(message) && !error.contains('\x1b'), "{wrong:?}: {error}");
    }
}

#[test]
fn two_different_definitions_name_both_places() {
    let error = read(format!("{POLICY}---\n{}", POLICY.replace("5432", "80"))).unwrap_err();
    assert_eq!(error, "f.yaml:17: NetworkPolicy shop/db is defined differently at f.yaml:1");
}

#[test]
fn another_apis_policy_is_reported_as_not_enforced() {
    let mut manifests = Manifests::default();
    manifests
        .read(Path::new("f.yaml"), &b"apiVersion: projectcalico.org/v3\nkind: NetworkPolicy\n"[..])
        .unwrap();
    assert_eq!(
        manifests.warnings[0].to_string(),
        "f.yaml:1: NetworkPolicy of projectcalico.org/v3 is not enforced"
    );
}

#[test]
fn a_namespace_that_no_server_would_take_is_a_warning() {
    let warnings = |text: &str| {
        let mut manifests = Manifests::default();
        manifests.read(Path::new("f.yaml"), text.as_bytes()).unwrap();
        Vec::from_iter(manifests.warnings.iter().map(ToString::to_string))
    };
    let rule = "a namespace has up to 63 lower-case letters, digits and '-'";
    assert!(warnings(POLICY).is_empty());
    assert_eq!(warnings(&POLICY.replace("shop", "Shop")), [format!("f.yaml:5: metadata.namespace: {rule}")]);
    assert_eq!(
        warnings("apiVersion: v1\nkind: Namespace\nmetadata: {name: Shop}"),
        [format!("f.yaml:3: metadata.name: {rule}")]
    );
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert!(read(format!("kind: Service\na0: &a0 x\n{}", levels.collect::<String>())).is_err());
}

#[test]
fn a_folder_is_read_with_its_subfolders_and_without_scratch_files() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir_all(path("team/a")).unwrap();
    fs::write(path("team/a/db.YML"), POLICY).unwrap();
    for scratch in ["README.md", "db.yaml~", ".db.yaml.swp", ".hidden.yaml"] {
        fs::write(path(scratch), "{ not yaml").unwrap();
    }
    symlink("nowhere", path(".#db.yaml")).unwrap();
    assert_eq!(load(&[folder.path().into()]).unwrap().cluster(), read(POLICY).unwrap());

    symlink("nowhere", path("gone.yaml")).unwrap();
    assert!(load(&[folder.path().into()]).unwrap_err().to_string().contains("gone.yaml: No such file"));
}

#[test]
fn what_may_leave_a_pod_open_is_a_warning() {
    for (text, warning) in [
        ("{kind: Pods, apiVersion: v1, spec: {containers: [{image: a}]}}", "the pods of a Pods"),
        (
            "{kind: NetworkPolcy, apiVersion: example.com/v1}",
            "NetworkPolcy of example.com/v1 is not enforced",
        ),
        (
            "{kind: Kustomization, apiVersion: kustomize.config.k8s.io/v1beta1}",
            "a kustomization is not applied",
        ),
        (
            &POLICY.replace("name: db", "name: db\n  annotations: {podfence/audit: 'yes'}"),
            "podfence/audit is not",
        ),
    ] {
        let mut manifests = Manifests::default();
        manifests.read(Path::new("f.yaml"), text.as_bytes()).unwrap();
        assert!(matches!(&manifests.warnings[..], [only] if only.to_string().contains(warning)), "{text}");
    }
}

#[test]
fn a_file_past_the_size_limit_is_refused() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len((1 << 30) + 1).unwrap();
    assert!(load(&[huge.path().into()]).unwrap_err().to_string().ends_with("larger than the limit of 1 GiB"));
}

#[test]
fn a_kustomization_with_no_kind_is_refused_like_any_such_document() {
    let read = Manifests::default().read(Path::new("kustomization.yaml"), &b"namespace: shop"[..]);
    assert!(read.unwrap_err().to_string().starts_with("kustomization.yaml:1: kind: missing"));
}
