//! CEL within limits, with errors that give away nothing of the object.

use std::sync::{Arc, LazyLock};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{EntryExpr, Expr},
    parser::{ParseError, Parser},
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

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("the CEL interpreter could not start: {0}")]
    NoThread(#[from] std::io::Error),
    #[error("the CEL interpreter crashed")]
    Panicked,
    #[error("it is longer than {MAX_BYTES} bytes; split it over several gates")]
    TooLong,
    #[error("it nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it is not CEL at line {}, column {}: {}", .0.pos.0, .0.pos.1, clip(&.0.msg))]
    Syntax(#[source] Box<ParseError>),
    #[error("it is not CEL")]
    NotCel,
    #[error("`{0}` is unknown; start from `object` or `status`")]
    UnknownVariable(String),
    #[error("there is no such function as `{0}`; there are {FUNCTIONS}")]
    UnknownFunction(String),
    #[error("it nests or chains more than {MAX_LOOP_DEPTH} of all, exists, filter and map")]
    TooManyLoops,
    #[error("it builds a protobuf message, which a gate does not support")]
    BuildsMessage,
}

/// It keeps none of the `cel` crate's errors, because they quote the object's values, which may be secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum EvaluationError {
    #[error("gives something other than true or false")]
    NotBoolean,
    #[error("gives something other than an RFC 3339 time")]
    NotTime,
    #[error("reads `{0}`, which is not there; has() tests for a field")]
    NoSuchField(String),
    #[error("reads a key that is not there")]
    NoSuchKey,
    #[error("reads past the end of a list")]
    OutOfBounds,
    #[error("divides by zero")]
    DivisionByZero,
    #[error("overflows a number")]
    Overflow,
    #[error("applies an operator or a function to a value of the wrong type")]
    WrongType,
    #[error("cannot be converted to a CEL value")]
    NotConvertible,
}

/// Runs `work` on a thread with a large stack, because the `cel` crate overflows an ordinary one at a dozen
/// nested parentheses. A panic in that crate becomes an error too.
pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, CompileError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread?.join().map_err(|_| CompileError::Panicked)
    })
}

pub(super) struct Expression<'a> {
    source: &'a str,
    tree: IdedExpr,
}

impl<'a> Expression<'a> {
    pub fn compile(source: &'a str) -> Result<Self, CompileError> {
        if source.len() > MAX_BYTES {
            return Err(CompileError::TooLong);
        }
        let tree =
            Parser::new().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|failure| {
                match failure.errors.into_iter().next() {
                    Some(error) if error.msg.contains("Recursion limit") => CompileError::TooDeep,
                    Some(error) => CompileError::Syntax(error.into()),
                    None => CompileError::NotCel,
                }
            })?;
        check(&tree, &VARIABLES, 0)?;
        Ok(Self { source, tree })
    }

    pub fn boolean(&self, scope: &Scope) -> Result<bool, EvaluationError> {
        match self.evaluate(scope)? {
            Value::Bool(answer) => Ok(answer),
            _ => Err(EvaluationError::NotBoolean),
        }
    }

    pub fn time(&self, scope: &Scope) -> Result<Time, EvaluationError> {
        let time = if let Value::String(text) = self.evaluate(scope)? { rfc3339(&text) } else { None };
        time.ok_or(EvaluationError::NotTime)
    }

    fn evaluate(&self, scope: &Scope) -> Result<Value, EvaluationError> {
        scope.0.resolve(&self.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                EvaluationError::NoSuchField(clip(&key))
            }
            ExecutionError::NoSuchKey(_) => EvaluationError::NoSuchKey,
            ExecutionError::IndexOutOfBounds(_) => EvaluationError::OutOfBounds,
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                EvaluationError::DivisionByZero
            }
            ExecutionError::Overflow(..) => EvaluationError::Overflow,
            _ => EvaluationError::WrongType,
        })
    }
}

/// Finds what could never evaluate, so that a typo is an error in the spec and not a gate that stays shut.
fn check(tree: &IdedExpr, variables: &[&str], loops: usize) -> Result<(), CompileError> {
    let inner = |tree: &IdedExpr| check(tree, variables, loops);
    match &tree.expr {
        Expr::Literal(_) => Ok(()),
        Expr::Ident(name) if variables.contains(&name.as_str()) || TYPES.contains(&name.as_str()) => Ok(()),
        Expr::Ident(name) => Err(CompileError::UnknownVariable(clip(name))),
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
                return Err(CompileError::UnknownFunction(clip(name)));
            }
            call.target.as_deref().into_iter().chain(&call.args).try_for_each(inner)
        }
        Expr::Comprehension(_) if loops == MAX_LOOP_DEPTH => Err(CompileError::TooManyLoops),
        Expr::Comprehension(each) => {
            check(&each.iter_range, variables, loops + 1)?;
            let mut variables = variables.to_vec();
            variables.extend(
                [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).map(String::as_str),
            );
            let body = [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result];
            body.into_iter().try_for_each(|tree| check(tree, &variables, loops + 1))
        }
        Expr::Struct(_) | Expr::Unspecified => Err(CompileError::BuildsMessage),
    }
}

/// The variables for one object.
pub(super) struct Scope(Context<'static, 'static>);

impl Scope {
    pub fn of(object: &Json) -> Result<Self, EvaluationError> {
        // Empty rather than null, so that `has(status.x)` works before a controller has written any.
        let no_status = Json::Object(Default::default());
        let status = object.get("status").filter(|status| !status.is_null()).unwrap_or(&no_status);
        let mut context = Context::with_env(STANDARD_LIBRARY.clone());
        for (name, json) in VARIABLES.into_iter().zip([object, status]) {
            context.add_variable(name, Signed(json)).map_err(|_| EvaluationError::NotConvertible)?;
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
