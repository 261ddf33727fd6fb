//! JSON 6902 patches, with talosctl's allowances: negative indexes, and `replace` of a missing key.

use super::{
    ConfigError,
    node::{Key, Node},
    path::Path,
    read::Budget,
    scalar::Value,
    schema::FREE,
};

type Pointer = Vec<String>;

#[derive(Clone)]
pub(super) struct Operation {
    path: Pointer,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Add(Node),
    Replace(Node),
    Test(Node),
    Remove,
    Move(Pointer),
    Copy(Pointer),
}

pub(super) fn parse(operations: &[Node]) -> Result<Vec<Operation>, ConfigError> {
    let numbered =
        |(number, node)| operation(node).map_err(|cause| cause.at(&format!("JSON patch operation {number}")));
    (1..).zip(operations).map(numbered).collect()
}

fn operation(node: &Node) -> Result<Operation, ConfigError> {
    let value = || node.get("value").cloned().ok_or(ConfigError::NoValue);
    let from = || pointer(node, "from").ok_or(ConfigError::NoPointer("from"));
    let action = match node.text_at("op") {
        Some("add") => Action::Add(value()?),
        Some("replace") => Action::Replace(value()?),
        Some("test") => Action::Test(value()?),
        Some("remove") => Action::Remove,
        Some("move") => Action::Move(from()?),
        Some("copy") => Action::Copy(from()?),
        _ => return Err(ConfigError::UnknownOperation),
    };
    Ok(Operation { path: pointer(node, "path").ok_or(ConfigError::NoPointer("path"))?, action })
}

fn pointer(operation: &Node, field: &str) -> Option<Pointer> {
    let tokens = operation.text_at(field)?.strip_prefix('/')?.split('/');
    Some(tokens.map(|token| token.replace("~1", "/").replace("~0", "~")).collect())
}

pub(super) fn apply(operations: &[Operation], body: &mut Node) -> Result<(), ConfigError> {
    let v1alpha1 = Default::default();
    let mut budget = Budget::default();
    for (number, operation) in (1..).zip(operations) {
        operation.apply(body, &mut budget).map_err(|cause| {
            let path =
                operation.path.iter().take(16).fold(Path::new(&v1alpha1), |path, token| path.key(token));
            cause.at(&format!("JSON patch operation {number}, on {path}"))
        })?;
    }
    Ok(())
}

impl Operation {
    fn apply(&self, body: &mut Node, budget: &mut Budget) -> Result<(), ConfigError> {
        let no_source = || ConfigError::NothingAtFrom;
        let value = match &self.action {
            Action::Remove => {
                return take(body, &self.path).map(drop).ok_or(ConfigError::NothingAtPath);
            }
            Action::Test(expected) => {
                let found = find(body, &self.path).map_or(Value::Null, |node| Value::of(node, &FREE));
                let holds = found == Value::of(expected, &FREE);
                return holds.then_some(()).ok_or(ConfigError::TestFailed);
            }
            Action::Add(value) | Action::Replace(value) => value.clone(),
            Action::Move(from) => take(body, from).ok_or_else(no_source)?,
            Action::Copy(from) => find(body, from).ok_or_else(no_source)?.clone(),
        };
        budget.charge(&value, self.path.len())?;
        put(body, &self.path, value, matches!(self.action, Action::Replace(_))).ok_or(ConfigError::NoParent)
    }
}

fn find<'a>(body: &'a mut Node, pointer: &[String]) -> Option<&'a mut Node> {
    pointer.iter().try_fold(body, |node, token| match node {
        Node::List(items) => position(token, items.len()).and_then(|position| items.get_mut(position)),
        _ => node.get_mut(token),
    })
}

fn take(body: &mut Node, pointer: &[String]) -> Option<Node> {
    let (last, parents) = pointer.split_last()?;
    match find(body, parents)? {
        Node::Map(map) => map.shift_remove(last.as_str()),
        Node::List(items) => position(last, items.len()).map(|position| items.remove(position)),
        Node::Scalar(_) => None,
    }
}

fn put(body: &mut Node, pointer: &[String], value: Node, replace: bool) -> Option<()> {
    let (last, parents) = pointer.split_last()?;
    match find(body, parents)? {
        Node::Map(map) => drop(map.insert(Key::new(last), value)),
        Node::List(items) if replace => {
            let position = position(last, items.len())?;
            items[position] = value;
        }
        Node::List(items) if last == "-" => items.push(value),
        Node::List(items) => items.insert(position(last, items.len() + 1)?, value),
        Node::Scalar(_) => return None,
    }
    Some(())
}

/// A position below `count`. Negative ones count from the end.
fn position(token: &str, count: usize) -> Option<usize> {
    let index: isize = token.parse().ok()?;
    usize::try_from(index).ok().or(count.checked_add_signed(index)).filter(|position| *position < count)
}
