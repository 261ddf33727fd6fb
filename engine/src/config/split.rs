//! Turns the configs of one class of nodes into a shared base and a patch for each.

use std::{collections::BTreeMap, fmt};

use super::{
    Config,
    document::{Document, LINK_KINDS},
    emit,
    merge::{identities, is_left_out},
    node::{Map, Node},
    path::Path,
    render_node,
    scalar::Value,
    schema::{Form, Schema},
};

/// Settings that belong to one node, as link documents also do. Each goes into the base whole or not at all,
/// because half a disk selector or half a link would be wrong for every node that joins later.
const NODE_IDENTITY: &[&str] = &[
    "machine.certSANs",
    "machine.disks",
    "machine.install.disk",
    "machine.install.diskSelector",
    "machine.kubelet.nodeIP",
    "machine.network.hostname",
    "machine.network.interfaces",
    "BGPInstanceConfig",
    "DHCPv4Config",
    "DHCPv6Config",
    "EthernetConfig",
    "HostnameConfig",
    "KubeNodeConfig.nodeIP",
    "KubeSpanEndpointsConfig",
    "LinkAliasConfig",
    "SideroLinkConfig.uniqueToken",
    "UnattendedInstallConfig.provisioning",
];

/// talosctl drops the selectors and sizes of these kinds when it patches them.
const UNSAFE_TO_PATCH: &[&str] = &[
    "ExistingVolumeConfig",
    "LVM*",
    "OOMConfig",
    "RAIDArrayConfig",
    "RawVolumeConfig",
    "SwapVolumeConfig",
    "UserVolumeConfig",
    "VolumeConfig",
];

/// YAML texts, which hold secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Split {
    pub base: String,
    /// A patch or a whole config for each node that the base alone does not give.
    pub nodes: BTreeMap<String, String>,
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Split").field("nodes", &self.nodes.keys()).finish_non_exhaustive()
    }
}

/// Finds the largest base that the configs share. With no configs it is empty.
///
/// Each patch is kept only if reading and rendering the texts gives that node's config back. Any other
/// node gets its whole config, which needs what [`Patch::is_whole_config`](super::Patch::is_whole_config)
/// asks for.
pub fn split(configs: &BTreeMap<String, Config>) -> Split {
    let all: Vec<&Config> = configs.values().collect();
    let base_text = emit::documents(shared_documents(&all).iter().map(|document| &document.body));
    let base = Config::parse(base_text.as_bytes()).ok();
    let own_file = |config: &Config| {
        let Some(base) = &base else { return Some(config.to_yaml()) };
        if base == config {
            return None;
        }
        let patch = patch_text(base, config);
        let rendered = render_node(Some(base), Some(patch.as_bytes()));
        Some(if rendered.is_ok_and(|rendered| rendered.as_ref() == Some(config)) {
            patch
        } else {
            config.to_yaml()
        })
    };
    let nodes = configs.iter().filter_map(|(name, config)| Some((name.clone(), own_file(config)?))).collect();
    Split { base: base_text, nodes }
}

fn shared_documents(configs: &[&Config]) -> Vec<Document> {
    let Some(first) = configs.first() else { return Vec::new() };
    // A patch cannot reorder authorizers, so they go into the base only if all nodes have the same order.
    let authorizer_ids =
        |config: &Config| config.authorizers().map(|document| document.id.clone()).collect::<Vec<_>>();
    let chain = authorizer_ids(first);
    let orders_agree = configs.iter().all(|config| authorizer_ids(config) == chain);
    let shared = |Document { id, .. }: &Document| {
        let bodies =
            configs.iter().map(|config| Some(&config.document(id)?.body)).collect::<Option<Vec<_>>>()?;
        let body = match bodies.as_slice() {
            _ if id.is_authorizer() && !orders_agree => None,
            [only] => without_identity(only, &Path::new(id)),
            _ => common(&bodies, id.schema(), &Path::new(id)),
        };
        Some(Document { id: id.clone(), body: body? })
    };
    first.documents().filter_map(shared).collect()
}

fn is_identity(path: &Path) -> bool {
    path.is_one_of(NODE_IDENTITY) || path.is_one_of(LINK_KINDS)
}

/// The base for a class of one node: everything except the settings that a second node must not share.
fn without_identity<'a>(node: &'a Node, path: &Path<'a>) -> Option<Node> {
    let is_automatic_hostname = path.is_one_of(&["HostnameConfig"]) && node.text_at("hostname").is_none();
    if is_identity(path) && !is_automatic_hostname {
        return None;
    }
    let Node::Map(map) = node else { return Some(node.clone()) };
    let kept = map
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), without_identity(value, &path.key(key.text()))?)));
    Some(Node::Map(kept.collect()))
}

/// The largest value that all `nodes` share, such that a patch can add the rest of each.
fn common<'a>(nodes: &[&'a Node], schema: &Schema, path: &Path<'a>) -> Option<Node> {
    let (&first, others) = nodes.split_first()?;
    let meaning = Value::of(first, schema);
    if others.iter().all(|other| Value::of(other, schema) == meaning) {
        return Some(first.clone());
    }
    // How Talos merges a kind that is not known here is not known either.
    let is_unknown_kind = path.document().schema().is_free();
    if schema.replaced || is_unknown_kind || is_identity(path) || path.is_one_of(UNSAFE_TO_PATCH) {
        return None;
    }
    match first {
        Node::Map(map) => {
            let entries = map.keys().filter_map(|key| {
                let values = nodes.iter().map(|node| node.get(key.text())).collect::<Option<Vec<_>>>()?;
                Some((key.clone(), common(&values, schema.child(key.text()), &path.key(key.text()))?))
            });
            Some(entries.collect::<Map>()).filter(|map| !map.is_empty()).map(Node::Map)
        }
        Node::List(_) if !matches!(schema.form, Form::Argument) => {
            let items: Vec<Node> = (0..).map_while(|index| common_item(nodes, index, schema, path)).collect();
            (!items.is_empty()).then_some(Node::List(items))
        }
        _ => None,
    }
}

/// Items that differ can share a part only if a patch can find them.
fn common_item<'a>(lists: &[&'a Node], index: usize, list: &Schema, path: &Path<'a>) -> Option<Node> {
    let items = lists.iter().map(|list| list.items().get(index)).collect::<Option<Vec<_>>>()?;
    let (&first, others) = items.split_first()?;
    let (identity, meaning) = (identities(first, list).next(), Value::of(first, list.item()));
    let is_same = |other: &&Node| match identity {
        Some(_) => identities(other, list).next() == identity,
        None => Value::of(other, list.item()) == meaning,
    };
    others.iter().all(is_same).then(|| common(&items, list.item(), &path.index(index)))?
}

fn patch_text(base: &Config, config: &Config) -> String {
    let patch = |Document { id, body }: &Document| {
        let Some(shared) = base.document(id) else { return Some(body.clone()) };
        let rest = remainder(body, &shared.body, id.schema())?;
        // Without `version`, a patch cannot be taken for a whole config.
        Some(with_fields_of(body, &rest, |field| !id.is_v1alpha1() && id.is_header(field)))
    };
    emit::documents(&config.documents().filter_map(patch).collect::<Vec<_>>())
}

/// What a merge must add to `shared` to give `node`.
fn remainder(node: &Node, shared: &Node, schema: &Schema) -> Option<Node> {
    if Value::of(node, schema) == Value::of(shared, schema) {
        return None;
    }
    Some(match node {
        Node::Map(map) => {
            let entries = map.iter().filter_map(|(key, value)| {
                let rest = match shared.get(key.text()) {
                    Some(shared) => remainder(value, shared, schema.child(key.text()))?,
                    None if is_left_out(key.text(), value, schema) => return None,
                    None => value.clone(),
                };
                Some((key.clone(), rest))
            });
            Node::Map(entries.collect())
        }
        Node::List(items) => {
            let rest = items.iter().enumerate().filter_map(|(index, item)| {
                let Some(shared) = shared.items().get(index) else { return Some(item.clone()) };
                let rest = remainder(item, shared, schema.item())?;
                Some(with_fields_of(item, &rest, |field| schema.item_key == Some(field)))
            });
            Node::List(rest.collect())
        }
        Node::Scalar(_) => node.clone(),
    })
}

/// `rest`, led by those fields of `whole` that tell a merge where it belongs.
fn with_fields_of(whole: &Node, rest: &Node, identifies: impl Fn(&str) -> bool) -> Node {
    let leading = whole.entries().filter(|(key, _)| identifies(key.text()));
    Node::Map(leading.chain(rest.entries()).map(|(key, value)| (key.clone(), value.clone())).collect())
}
