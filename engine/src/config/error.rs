//! Why a machine config cannot be used.

use crate::model::{
    Cause,
    yaml::{MAX_BYTES, YamlError},
};

const ADVICE: &str = "driftlog renders no templates; let your own tool do that, with machineConfig.command";

/// Why a config or patch cannot be used. Names the place and the cause, and never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{place}: {source}")]
    At { place: String, source: Box<Self> },
    #[error(transparent)]
    Text(#[from] YamlError),
    #[error("it is a JSON 6902 patch; write it as a merge patch first")]
    AdoptJsonPatch,
    #[error("it cannot be edited in place, perhaps because of an anchor; edit it by hand")]
    CannotEdit,
    #[error("no patch of this node can give it the node's value")]
    CannotAdopt,
    #[error("`$patch` can only be `delete`")]
    UnknownDirective,
    #[error("name a field that selects the item to delete")]
    NoItemSelector,
    #[error("cannot delete inside a list item; delete the item and add it again")]
    DeleteInsideItem,
    #[error("cannot delete what identifies a document")]
    DeleteHeader,
    #[error("cannot delete a key that is not there")]
    DeleteAbsentKey,
    #[error("no item matches the one to delete")]
    DeleteAbsentItem,
    #[error("a document must be a map of fields")]
    NotAMap,
    #[error("the document has no `kind`, `machine` or `cluster`")]
    NoKind,
    #[error("the document has a `kind` but no `apiVersion`")]
    NoApiVersion,
    #[error("this document appears twice in one file; join the two")]
    DuplicateDocument,
    #[error("the config has nothing at `from`")]
    NothingAtFrom,
    #[error("the config has another value than the `test` operation expects")]
    TestFailed,
    #[error("the config has no such parent or list position")]
    NoParent,
    #[error("it is empty. If that is meant, delete it")]
    Empty,
    #[error("`$patch: delete` belongs in a patch, not in a whole config")]
    DeleteInConfig,
    #[error("there is no v1alpha1 document, the one with `machine` and `cluster`")]
    NoV1alpha1,
    #[error("a JSON 6902 patch cannot be applied twice, so it needs a base; write it as a merge patch")]
    JsonPatchWithoutBase,
    #[error("a JSON patch must be the only document in its file")]
    JsonPatchNotAlone,
    #[error("the v1alpha1 document cannot be deleted")]
    DeleteV1alpha1,
    #[error("a JSON 6902 patch needs a config of exactly one document; write it as a merge patch")]
    JsonPatchOnSeveral,
    #[error("not YAML: it holds a NUL byte")]
    NulByte,
    #[error("not valid YAML: it ends too early")]
    EndsEarly,
    #[error("not valid YAML: a value is missing")]
    MissingValue,
    #[error("an alias names no anchor that ends before it; quote a leading `*`")]
    UnknownAlias,
    #[error("a key is a list or a map. If this is a template, render it with machineConfig.command")]
    ComplexKey,
    #[error("this key appears twice in its map")]
    DuplicateKey,
    #[error("`<<` takes a map or a list of maps")]
    InvalidMerge,
    #[error("`!!binary` needs base64")]
    NotBase64,
    #[error("encrypted with SOPS; decrypt it first, as with `sops --decrypt`")]
    Encrypted,
    #[error("it is a template; give the file that it renders to")]
    SchematicTemplate,
    #[error("a schematic is one document")]
    SeveralSchematics,
    #[error("it is empty. For no extensions, write `customization: {{}}`")]
    EmptySchematic,
    #[error("a {0} has the same name")]
    SameName(String),
    #[error("the config has nothing at that path")]
    NothingAtPath,
    #[error("it needs a `value`")]
    NoValue,
    #[error("it needs a `{0}` that starts with /")]
    NoPointer(&'static str),
    #[error("`op` must be add, remove, replace, move, copy or test")]
    UnknownOperation,
    #[error("{0}")]
    WrongType(&'static str),
    #[error(
        "this is a patch, but the node's class has no base; add controlplane.yaml or worker.yaml, give the node a whole config, or list it in machineConfig.patches"
    )]
    NoBase,
    #[error("it expands to more than the limit of {0} keys and values")]
    TooManyNodes(usize),
    #[error("it expands to more than the limit of {} MiB", MAX_BYTES >> 20)]
    ExpandsTooFar,
    #[error("not valid YAML at column {column}: {cause}")]
    Syntax { column: usize, cause: String },
    #[error("it is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("expected {0}")]
    Expected(String),
    #[error("the Image Factory has no field `{field}` here, only {names}")]
    UnknownSchematicField { field: String, names: String },
    #[error("it is a template. {ADVICE}")]
    Template,
    #[error("it is not YAML, and looks like a template. {ADVICE}")]
    LooksLikeTemplate,
    #[error("this value has a placeholder. {ADVICE}. If it is meant as it is, write it as a `|-` block")]
    Placeholder,
    #[error("it is larger than the limit of {} MiB unpacked", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the gzip data is corrupt or cut short")]
    Gzip(#[source] Cause),
    #[error("a key in `{{…}}` has no value. If a value has a comma or a brace, put it in quotes")]
    ValuelessKey,
    #[error(
        "a comma in `{{…}}` ends the value before it. If the comma is part of that value, put the value in quotes. If not, put a space after the comma"
    )]
    SplitValue,
    #[error("it has not been read yet")]
    NotRead,
}

impl ConfigError {
    pub(super) fn at(self, place: &impl std::fmt::Display) -> Self {
        Self::At { place: place.to_string(), source: self.into() }
    }

    pub(super) fn on_line(self, line: usize) -> Self {
        self.at(&format_args!("line {line}"))
    }
}
