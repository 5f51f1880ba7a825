//! What the agent does not read of objects, and lints or `explain` need.

use std::collections::BTreeMap;

use loader::{
    Manifest, ObjectRef,
    yaml::{Shape, Tree},
};
use policy::{Direction, Id, Name};

use super::{
    extractor::Extractor,
    model::{Details, EmptyPeers, Field, Unquoted, Webhook, Written},
};

/// Each by its group, with where it says which namespace its pods go to. Without that they go to its own.
const INSTALLERS: [(&str, &str, &str); 14] = [
    ("helm.toolkit.fluxcd.io", "HelmRelease", "spec.targetNamespace"),
    ("helm.cattle.io", "HelmChart", "spec.targetNamespace"),
    ("argoproj.io", "Application", "spec.destination.namespace"),
    ("argoproj.io", "ApplicationSet", "spec.template.spec.destination.namespace"),
    ("monitoring.coreos.com", "Prometheus", ""),
    ("monitoring.coreos.com", "Alertmanager", ""),
    ("postgresql.cnpg.io", "Cluster", ""),
    ("acid.zalan.do", "postgresql", ""),
    ("k8s.mariadb.com", "MariaDB", ""),
    ("dragonflydb.io", "Dragonfly", ""),
    ("kafka.strimzi.io", "Kafka", ""),
    ("rabbitmq.com", "RabbitmqCluster", ""),
    ("elasticsearch.k8s.elastic.co", "Elasticsearch", ""),
    ("grafana.integreatly.org", "Grafana", ""),
];

/// kubectl reads YAML 1.1, where these are booleans beside `true` and `false`.
const BOOLEANS: [&str; 16] =
    ["y", "Y", "yes", "Yes", "YES", "n", "N", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF"];

impl Details {
    pub(super) fn add(&mut self, extractor: &mut Extractor<'_>, layer: usize) {
        let metadata = &extractor.tree["metadata"];
        let ignored = metadata["annotations"]["podfence/lint-ignore"].text().unwrap_or_default();
        let mut written = Written {
            names_namespace: extractor.id.namespace.is_empty() || metadata["namespace"].name().is_some(),
            ignored_lints: ignored
                .split(',')
                .map(str::trim)
                .filter(|id| !id.is_empty())
                .map(Name::from)
                .collect(),
            webhooks: extractor.webhooks(),
            has_flannel_tunnel: matches!(
                metadata["annotations"]["flannel.alpha.coreos.com/backend-type"].text(),
                Some("vxlan" | "wireguard")
            ),
            layer,
            ..Written::default()
        };
        if extractor.file.is_some() {
            written.unquoted = extractor.unquoted();
        }
        if extractor.id.kind == "NetworkPolicy" {
            (written.empty_peers, written.lone_egress) = (extractor.empty_peers(), extractor.lone_egress());
        }
        match self.objects.get_mut(extractor.id).filter(|first| first.layer == layer) {
            // Either may be a patch of the other, which takes nothing away.
            Some(first) => {
                first.is_repeated = true;
                first.names_namespace |= written.names_namespace;
                first.has_flannel_tunnel |= written.has_flannel_tunnel;
                first.ignored_lints.extend(written.ignored_lints);
                first.unquoted.extend(written.unquoted);
                if !written.webhooks.is_empty() {
                    first.webhooks = written.webhooks;
                }
            }
            None => _ = self.objects.insert(extractor.id.clone(), written),
        }
    }

    pub(super) fn pass_over(&mut self, Manifest { file, tree, api_version, kind }: &Manifest<'_>) {
        let group = api_version.split('/').next().unwrap_or_default();
        let Some((_, kind, target)) = INSTALLERS.iter().find(|each| (each.0, each.1) == (group, kind)) else {
            return;
        };
        let target = tree.find(target).first().and_then(|(_, name)| name.name());
        let namespace = target.or(tree["metadata"]["namespace"].name());
        let namespace = namespace.filter(|name| policy::names::is_dns_label(name)).unwrap_or_default();
        self.installers.entry(namespace).or_default().insert(kind);
        self.first_installer.get_or_insert_with(|| {
            let [namespace, name] =
                ["namespace", "name"].map(|key| tree["metadata"][key].name().unwrap_or_default());
            let field =
                Field { file: Some(file.to_string_lossy().into()), line: tree.line, ..Field::default() };
            (ObjectRef::new(*kind, &Id::new(namespace, name)), field)
        });
    }
}

impl Extractor<'_> {
    fn webhooks(&mut self) -> Vec<Webhook> {
        let (tree, spec) = (self.tree, &self.tree["spec"]);
        // Without a group it is only a patch.
        let converts = spec["conversion"]["strategy"].text() == Some("Webhook") && !spec["group"].is_null();
        let (pattern, inner) = match &*self.id.kind {
            "APIService" => ("spec", "service"),
            "CustomResourceDefinition" if converts => ("spec.conversion.webhook", "clientConfig.service"),
            _ => ("webhooks[]", "clientConfig.service"),
        };
        let webhook = |(path, webhook): (String, &Tree<'_>)| {
            let (_, service) = webhook.find(inner).pop()?;
            Some(Webhook {
                field: self.field(format!("{path}.{inner}"), service),
                service: Id::new(service["namespace"].name()?, service["name"].name()?),
                port: self.port(&service["port"]).unwrap_or(443),
                fails_closed: webhook["failurePolicy"].text() != Some("Ignore"),
            })
        };
        tree.find(pattern).into_iter().filter_map(webhook).collect()
    }

    fn empty_peers(&self) -> BTreeMap<(Direction, usize), EmptyPeers> {
        let mut found = BTreeMap::new();
        for direction in Direction::ALL {
            let key = direction.pick("to", "from");
            for (index, rule) in self.tree["spec"][&direction.to_string()].items().iter().enumerate() {
                if let Some(peers) = rule.get(key).filter(|peers| peers.items().is_empty()) {
                    let field = self.field(format!("spec.{direction}[{index}].{key}"), peers);
                    found.insert((direction, index), EmptyPeers { field, is_null: peers.is_null() });
                }
            }
        }
        found
    }

    fn lone_egress(&self) -> Option<Field> {
        let spec = &self.tree["spec"];
        let is_lone = spec["policyTypes"].items().is_empty() && spec.get("ingress").is_none();
        spec.get("egress").filter(|_| is_lone).map(|egress| self.field("spec.egress".into(), egress))
    }

    fn unquoted(&self) -> Vec<Unquoted> {
        let mut found = Vec::new();
        self.find_unquoted(self.tree, &mut Vec::new(), &mut found);
        found
    }

    fn find_unquoted<'t>(&self, tree: &'t Tree<'t>, path: &mut Vec<Step<'t>>, found: &mut Vec<Unquoted>) {
        if let Shape::Plain(text) = &tree.shape
            && needs_string(&self.id.kind, path)
        {
            let value = tree.to_value();
            let is_boolean = value.is_boolean() || BOOLEANS.contains(&&**text);
            if is_boolean || value.is_number() || text.bytes().all(|byte| byte.is_ascii_digit()) {
                let steps = path.iter().map(|step| match step {
                    Step::Key(key) if key.contains('.') => format!("[{key}]"),
                    Step::Key(key) => format!(".{key}"),
                    Step::Index(index) => format!("[{index}]"),
                });
                let field = self.field(String::from_iter(steps).trim_start_matches('.').into(), tree);
                found.push(Unquoted { field, text: text.as_ref().into(), is_boolean });
            }
        }
        let fields = tree.fields().iter().map(|(key, field)| (Step::Key(key), field));
        for (step, child) in
            fields.chain(tree.items().iter().enumerate().map(|(at, item)| (Step::Index(at), item)))
        {
            path.push(step);
            self.find_unquoted(child, path, found);
            path.pop();
        }
    }
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// The places that decide what a policy selects: names, labels and selectors.
fn needs_string(kind: &str, path: &[Step<'_>]) -> bool {
    use Step::{Index, Key};
    match path {
        [Key("metadata"), Key("name" | "namespace")]
        | [Key("metadata"), Key("annotations"), Key("podfence/audit")]
        | [.., Key("metadata"), Key("labels"), Key(_)]
        | [.., Key("matchLabels"), Key(_)]
        | [.., Key("matchExpressions"), Index(_), Key("values"), Index(_)] => true,
        [Key("spec"), Key("selector"), Key(_)] => kind == "Service",
        _ => false,
    }
}
