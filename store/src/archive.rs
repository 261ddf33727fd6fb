use std::path::Path;

use driftlog_engine::Anchor;
use tempfile::TempDir;

use crate::{
    Chain, Error, Reader,
    folder::{Folder, copy_tree},
};

/// A log folder, for reading while no daemon serves it.
///
/// It reads a private copy: opening sled takes its lock, writes, and cuts off whatever looks torn.
pub struct Archive {
    reader: Reader,
    anchor: Anchor,
    _copy: TempDir,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let folder = Folder::new(path);
        if !folder.exists() {
            return Err(Error::NotFound(path.to_owned()));
        }
        // The anchor is read first, so that it cannot be ahead of the copy.
        let anchor = folder.read_anchor()?.anchor;
        let copy = TempDir::with_prefix("driftlog-").map_err(Error::io(&std::env::temp_dir()))?;
        if folder.database().exists() {
            copy_tree(&folder.database(), copy.path())?;
        }
        Ok(Self { reader: Reader::open(copy.path(), &folder.database())?, anchor, _copy: copy })
    }

    /// Valid while the archive lives.
    pub fn chain(&self) -> Chain {
        self.reader.chain(self.anchor.clone())
    }
}
