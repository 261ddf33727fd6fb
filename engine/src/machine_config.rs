//! Reads what an upgrade needs from a machine config. Everything else passes unseen.

use serde_json::Value;

use crate::yaml::{self, YamlError};

/// The configured installer, from whichever document owns it.
pub fn install_image(config: &[u8]) -> Result<Option<String>, YamlError> {
    let documents: Vec<Value> = yaml::secret_documents(config)?;
    let image = |kind: Option<&str>, pointer: &str| {
        let owners = documents.iter().filter(|document| document.get("kind").and_then(Value::as_str) == kind);
        owners.filter_map(|document| document.pointer(pointer)?.as_str()).find(|image| !image.is_empty())
    };
    Ok(image(Some("UnattendedInstallConfig"), "/installer/image")
        .or_else(|| image(None, "/machine/install/image"))
        .map(crate::clip))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_is_found_in_either_document_among_unknown_kinds() {
        let old =
            "version: v1alpha1\nmachine: {install: {image: a/b:v1}}\n---\nkind: FromTheFuture\nx: [1]\n";
        assert_eq!(install_image(old.as_bytes()).unwrap().as_deref(), Some("a/b:v1"));
        let new = "machine: {type: worker}\n---\nkind: UnattendedInstallConfig\ninstaller: {image: c/d:v2}\n";
        assert_eq!(install_image(new.as_bytes()).unwrap().as_deref(), Some("c/d:v2"));
        assert_eq!(install_image(b"machine: {install: null}").unwrap(), None);
    }
}
