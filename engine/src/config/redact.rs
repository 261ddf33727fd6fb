//! Makes Talos's reason for refusing a config safe to show. Talos quotes the config's values in it.

use super::{Config, node::Node, path::looks_random, schema};
use crate::model::{clip, list};

const HIDDEN: &str = "<hidden>";

/// A shorter value would hide parts of ordinary words. Talos puts quotes around those that it names.
const SHORTEST_VALUE: usize = 6;

impl Config {
    /// `refusal` is what Talos answered when it was sent this config.
    pub fn redact(&self, refusal: &str) -> String {
        // After `diff:` and after `unknown keys found`, Talos prints YAML from the config with whole values.
        let mut text = refusal.split("diff:").next().unwrap_or_default().to_owned();
        if let Some((before, quoted)) = text.split_once("unknown keys found during decoding") {
            let keys = self.keys().into_iter().map(|key| key.path);
            let is_quoted =
                |path: &String| quoted.contains(&format!("{}:", path.rsplit('.').next().unwrap_or(path)));
            let named: Vec<String> = keys.filter(is_quoted).collect();
            return clip(&format!("{}unknown keys: {}", self.redact(before), list(&named)));
        }
        let mut values = Vec::new();
        self.documents().for_each(|document| collect_values(&document.body, &mut values));
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let is_public = |value: &str| schema::is_name_in_table(value);
        for value in values.iter().filter(|value| value.len() >= SHORTEST_VALUE && !is_public(value)) {
            text = text.replace(value, HIDDEN);
        }
        // A quotation can also be the start of a value, a part of one, or one that is decoded.
        let pieces = text.split_inclusive(['"', '`']).enumerate().map(|(index, piece)| {
            let inside = piece.trim_end_matches(['"', '`']);
            if index % 2 == 0 || is_public(inside) {
                piece.to_owned()
            } else {
                piece.replacen(inside, HIDDEN, 1)
            }
        });
        let text: String = pieces.collect();
        let may_be_secret = |word: &str| {
            word.contains("://") || word.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
        };
        let words = text.split_whitespace().map(|word| if may_be_secret(word) { HIDDEN } else { word });
        clip(&words.collect::<Vec<_>>().join(" "))
    }
}

/// Each line of a value counts as a value, since Talos may quote one line of a file or a manifest.
fn collect_values<'a>(node: &'a Node, values: &mut Vec<&'a str>) {
    values.extend(node.text().into_iter().flat_map(str::lines).map(str::trim));
    node.entries()
        .map(|(_, value)| value)
        .chain(node.items())
        .for_each(|inner| collect_values(inner, values));
}
