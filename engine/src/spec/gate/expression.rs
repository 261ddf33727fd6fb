//! CEL within limits, with errors that give away nothing of the object.

use std::sync::{Arc, LazyLock};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{EntryExpr, Expr},
    parser::Parser,
};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::object::rfc3339;
use crate::model::{Time, clip};

pub(super) const MAX_BYTES: usize = 2048;
const MAX_DEPTH: u16 = 32;
/// In a debug build the parser takes up to 256 KiB for each level.
const STACK_BYTES: usize = 32 << 20;
/// Each loop in or over another can multiply the work.
const MAX_LOOP_DEPTH: usize = 3;
const VARIABLES: [&str; 2] = ["object", "status"];
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const FUNCTIONS: &str =
    "size, contains, startsWith, endsWith, bool, bytes, double, dyn, int, string, type, uint";

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// Runs `work` on a thread with a large stack, because the `cel` crate overflows an ordinary one at a dozen
/// nested parentheses. A panic in that crate becomes an error too.
pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("the CEL interpreter could not start: {error}"))?;
        thread.join().map_err(|_| "the CEL interpreter broke down".into())
    })
}

pub(super) struct Expression<'a> {
    source: &'a str,
    tree: IdedExpr,
}

impl<'a> Expression<'a> {
    pub fn compile(source: &'a str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes; split it over several gates"));
        }
        let tree =
            Parser::new().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|failure| {
                match failure.errors.first() {
                    Some(error) if error.msg.contains("Recursion limit") => {
                        format!("it nests more than {MAX_DEPTH} levels deep")
                    }
                    Some(error) => clip(&format!(
                        "it is not CEL at line {}, column {}: {}",
                        error.pos.0, error.pos.1, error.msg
                    )),
                    None => "it is not CEL".into(),
                }
            })?;
        check(&tree, &VARIABLES, 0)?;
        Ok(Self { source, tree })
    }

    pub fn boolean(&self, scope: &Scope) -> Result<bool, String> {
        match self.evaluate(scope)? {
            Value::Bool(answer) => Ok(answer),
            _ => Err("gives something other than true or false".into()),
        }
    }

    pub fn time(&self, scope: &Scope) -> Result<Time, String> {
        let time = if let Value::String(text) = self.evaluate(scope)? { rfc3339(&text) } else { None };
        time.ok_or_else(|| "gives something other than an RFC 3339 time".into())
    }

    /// Replaces the `cel` crate's messages, because they quote the object's values, which may be secret.
    fn evaluate(&self, scope: &Scope) -> Result<Value, String> {
        scope.0.resolve(&self.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                format!("reads `{}`, which is not there; has() tests for a field", clip(&key))
            }
            ExecutionError::NoSuchKey(_) => "reads a key that is not there".into(),
            ExecutionError::IndexOutOfBounds(_) => "reads past the end of a list".into(),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "divides by zero".into()
            }
            ExecutionError::Overflow(..) => "overflows a number".into(),
            _ => "applies an operator or a function to a value that it does not take".into(),
        })
    }
}

/// Finds what could never evaluate, so that a typo is an error in the spec and not a gate that stays shut.
fn check(tree: &IdedExpr, variables: &[&str], loops: usize) -> Result<(), String> {
    let inner = |tree: &IdedExpr| check(tree, variables, loops);
    match &tree.expr {
        Expr::Literal(_) => Ok(()),
        Expr::Ident(name) if variables.contains(&name.as_str()) || TYPES.contains(&name.as_str()) => Ok(()),
        Expr::Ident(name) => Err(format!("`{}` is unknown; start from `object` or `status`", clip(name))),
        Expr::Select(select) => inner(&select.operand),
        Expr::List(list) => list.elements.iter().try_for_each(inner),
        Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => inner(&entry.key).and_then(|()| inner(&entry.value)),
            EntryExpr::StructField(field) => inner(&field.value),
        }),
        Expr::Call(call) => {
            let name = call.func_name.as_str();
            let is_operator = !name.starts_with(|c: char| c.is_ascii_alphabetic());
            if !is_operator && !FUNCTIONS.split(", ").any(|known| known == name) {
                return Err(format!("there is no such function as `{}`; there are {FUNCTIONS}", clip(name)));
            }
            call.target.as_deref().into_iter().chain(&call.args).try_for_each(inner)
        }
        Expr::Comprehension(_) if loops == MAX_LOOP_DEPTH => {
            Err(format!("it nests or chains more than {MAX_LOOP_DEPTH} of all, exists, filter and map"))
        }
        Expr::Comprehension(each) => {
            check(&each.iter_range, variables, loops + 1)?;
            let mut variables = variables.to_vec();
            variables.extend(
                [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).map(String::as_str),
            );
            let body = [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result];
            body.into_iter().try_for_each(|tree| check(tree, &variables, loops + 1))
        }
        Expr::Struct(_) | Expr::Unspecified => Err("it builds a message, which a gate cannot".into()),
    }
}

/// The variables for one object.
pub(super) struct Scope(Context<'static, 'static>);

impl Scope {
    pub fn of(object: &Json) -> Result<Self, String> {
        // Empty rather than null, so that `has(status.x)` works before a controller has written any.
        let no_status = Json::Object(Default::default());
        let status = object.get("status").filter(|status| !status.is_null()).unwrap_or(&no_status);
        let mut context = Context::with_env(STANDARD_LIBRARY.clone());
        for (name, json) in VARIABLES.into_iter().zip([object, status]) {
            context.add_variable(name, Signed(json)).map_err(|_| "has no form in CEL")?;
        }
        Ok(Self(context))
    }
}

/// JSON whose whole numbers become CEL's `int`, as in Kubernetes. As `uint`, `replicas - 1` would fail.
struct Signed<'a>(&'a Json);

impl Serialize for Signed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.0.as_i64()) {
            (_, Some(number)) => serializer.serialize_i64(number),
            (Json::Array(items), _) => serializer.collect_seq(items.iter().map(Signed)),
            (Json::Object(fields), _) => {
                serializer.collect_map(fields.iter().map(|(key, value)| (key, Signed(value))))
            }
            (other, _) => other.serialize(serializer),
        }
    }
}
