//! Remembers which values driftlog put on a node, so that it removes those, and only those, when they leave
//! the patches.

use std::{collections::BTreeMap, fmt};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::{
    Config, ConfigError, Overlay,
    address::{Address, Content, Contents, Grain, Tree},
};

/// Keys the hashes of single values. It is kept outside the log, or a short password could be guessed from an export.
#[derive(Clone, Default, PartialEq)]
pub struct OwnershipKey(pub [u8; 32]);

impl OwnershipKey {
    pub fn hash(&self, bytes: impl AsRef<[u8]>) -> String {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.update(bytes.as_ref());
        hex::encode(&mac.finalize().into_bytes()[..12])
    }

    fn of_place(&self, address: &Address) -> String {
        self.hash(address.unique_text())
    }

    fn of_value(&self, address: &Address, content: &Content) -> String {
        let value = match content {
            Content::Leaf(value) => value.to_string(),
            Content::Map => "map".to_owned(),
            Content::List => "list".to_owned(),
        };
        self.hash(format!("{}={value}", address.unique_text()))
    }
}

impl fmt::Debug for OwnershipKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("OwnershipKey")
    }
}

/// One place in a node's config that the patches declare, or once declared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct OwnedValue {
    pub path: String,
    /// The keyed hashes of the values that driftlog sent for it. Empty if the node had the value already.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<String>,
    /// It has left the patches, and stays on the node because driftlog did not set the value that is there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left: bool,
}

/// By the keyed hash of each place. With another key no place is found again, so nothing is removed.
pub type OwnedValues = BTreeMap<String, OwnedValue>;

/// A node's patches, against what it runs and what driftlog set on it before.
pub struct Ownership<'a> {
    overlay: &'a Overlay,
    owned: &'a OwnedValues,
    key: &'a OwnershipKey,
    ignored: &'a [String],
    live: Tree,
    running: Contents,
    /// With the hash of each place.
    declared: BTreeMap<Address, String>,
    /// The places on the node that are in `owned` and no longer declared, with their hashes.
    leaving: BTreeMap<Address, String>,
}

impl<'a> Ownership<'a> {
    pub fn new(
        overlay: &'a Overlay,
        live: &Config,
        owned: &'a OwnedValues,
        key: &'a OwnershipKey,
        ignored: &'a [String],
    ) -> Self {
        let live = Tree::of(live);
        let running = live.contents(Grain::Patch);
        let hashed =
            |address: Address| (!address.is_under(ignored)).then(|| (key.of_place(&address), address));
        let declared = overlay.values.contents(Grain::Patch).into_keys().filter_map(hashed);
        let declared: BTreeMap<Address, String> = declared.map(|(place, address)| (address, place)).collect();
        let mut leaving = BTreeMap::new();
        if declared.values().filter(|place| owned.contains_key(*place)).count() < owned.len() {
            let others = running.keys().filter(|address| !declared.contains_key(address)).cloned();
            let known = others.filter_map(hashed).filter(|(place, _)| owned.contains_key(place));
            leaving.extend(known.map(|(place, address)| (address, place)));
        }
        Self { overlay, owned, key, ignored, live, running, declared, leaving }
    }

    /// The node's config without what driftlog set and is no longer declared, and with the patches on it.
    pub fn wanted(&self) -> Result<Config, ConfigError> {
        let is_ours = |address: &Address| {
            self.leaving.get(address).is_some_and(|place| !self.confirmed(address, place).is_empty())
        };
        // Half a document may be invalid. So if someone changed one that driftlog made, all of it stays.
        let is_shared = |unit: &&Address| {
            let mut parts =
                self.running.range::<Address, _>(*unit..).take_while(|(part, _)| unit.contains(part));
            parts.any(|(part, _)| !is_ours(part))
        };
        let units = self.leaving.keys().filter(|address| address.is_unit() && is_ours(address));
        let kept: Vec<&Address> = units.filter(is_shared).collect();
        let mut tree = self.live.clone();
        for address in self.leaving.keys().rev() {
            let holds_nothing_else =
                || matches!(self.running[address], Content::Leaf(_)) || tree.is_empty_at(address);
            if is_ours(address) && !kept.iter().any(|unit| unit.contains(address)) && holds_nothing_else() {
                tree.remove(address);
            }
        }
        self.overlay.lay_over(tree)
    }

    /// What to remember before `wanted` is sent. Nothing is forgotten, because the node may not take it.
    pub fn before_sending(&self, wanted: &Config) -> OwnedValues {
        let (wanted, mut owned) = (Tree::of(wanted).contents(Grain::Patch), self.owned.clone());
        for (address, place) in &self.declared {
            let Some(new) = wanted.get(address).filter(|new| self.running.get(address) != Some(new)) else {
                continue;
            };
            let entry = owned.entry(place.clone()).or_insert_with(|| entry(address, Vec::new(), false));
            let hash = self.key.of_value(address, new);
            if !entry.set.contains(&hash) {
                entry.set.push(hash);
            }
            entry.left = false;
        }
        owned
    }

    /// What to remember while no config is on its way to the node.
    pub fn at_rest(&self, wanted: &Config) -> OwnedValues {
        let (wanted, mut owned) = (Tree::of(wanted).contents(Grain::Patch), OwnedValues::new());
        for (address, place) in &self.declared {
            let set = self.confirmed(address, place);
            if !set.is_empty() || matches!(wanted.get(address), Some(Content::Leaf(_))) {
                owned.insert(place.clone(), entry(address, set, false));
            }
        }
        for (address, place) in &self.leaving {
            if !wanted.contains_key(address) {
                owned.insert(place.clone(), entry(address, self.confirmed(address, place), false));
            } else if matches!(self.running[address], Content::Leaf(_)) {
                owned.insert(place.clone(), entry(address, Vec::new(), true));
            }
        }
        owned
    }

    /// The paths of the values that the patches declare.
    pub fn declared_paths(&self) -> Vec<String> {
        let values = self.overlay.values.contents(Grain::Patch).into_iter();
        let leaves = values.filter(|(address, content)| {
            matches!(content, Content::Leaf(_)) && !address.is_under(self.ignored)
        });
        leaves.map(|(address, _)| address.path().to_string()).collect()
    }

    /// The hash of the node's value at this place, if driftlog sent that very value.
    fn confirmed(&self, address: &Address, place: &str) -> Vec<String> {
        let sent = self.owned.get(place).map_or(&[][..], |owned| &owned.set);
        let running = self.running.get(address).filter(|_| !sent.is_empty());
        let hash = running.map(|content| self.key.of_value(address, content));
        hash.into_iter().filter(|hash| sent.contains(hash)).collect()
    }
}

fn entry(address: &Address, set: Vec<String>, left: bool) -> OwnedValue {
    OwnedValue { path: address.path().to_string(), set, left }
}
