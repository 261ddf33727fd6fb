//! Recognises a patch that is a template. Its placeholders would otherwise reach a node as they are.

use super::{
    ConfigError,
    node::{Node, Style},
    read,
};
use crate::model::yaml;

const ENDINGS: [&str; 7] = [".tpl", ".tmpl", ".gotmpl", ".tftpl", ".j2", ".jinja", ".jinja2"];

/// `name` is the file's name, or the key in a ConfigMap.
pub fn refuse_template(name: &str, bytes: &[u8]) -> Result<(), ConfigError> {
    let has_ending = |ending: &&str| name.ends_with(ending) || name.contains(&format!("{ending}."));
    if ENDINGS.iter().any(has_ending) {
        return Err(ConfigError::Template);
    }
    let Ok(documents) = read::documents(bytes) else {
        let text = yaml::text(bytes).unwrap_or_default();
        let line = text.lines().position(|line| line.contains("{{") || line.contains("{%"));
        return line.map_or(Ok(()), |line| Err(ConfigError::LooksLikeTemplate.on_line(line + 1)));
    };
    documents
        .iter()
        .find_map(|(_, body)| placeholder_in(body))
        .map_or(Ok(()), |line| Err(ConfigError::Placeholder.on_line(line as usize)))
}

/// Blocks are passed over, because manifests and scripts have placeholders of their own.
fn placeholder_in(node: &Node) -> Option<u32> {
    match node {
        Node::Scalar(scalar) => {
            (scalar.style != Style::Block && is_placeholder(&scalar.text)).then_some(scalar.line)
        }
        Node::List(items) => items.iter().find_map(placeholder_in),
        Node::Map(map) => map.iter().find_map(|(key, value)| {
            is_placeholder(key.text()).then_some(key.0.line).or_else(|| placeholder_in(value))
        }),
    }
}

/// Go's and Jinja's `{{ x }}`, envsubst's `${X}`, and the references of 1Password and vals. Talos itself fills in
/// lower-case ones such as `${uuid}`.
fn is_placeholder(text: &str) -> bool {
    let between = |open, close| Some(text.split_once(open)?.1.split_once(close)?.0);
    let is_variable = |name: &str| name.starts_with(|c: char| c.is_ascii_uppercase());
    !text.trim_end().contains('\n')
        && (between("{{", "}}").is_some()
            || between("${", "}").is_some_and(is_variable)
            || text.starts_with("op://")
            || (text.starts_with("ref+") && text.contains("://")))
}
