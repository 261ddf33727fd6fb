//! The two calls that durability rests on, where a test can count them or make them fail.

use std::{fs::File, io, path::Path};

pub(crate) trait Disk: Send + Sync {
    fn sync(&self, file: &File, path: &Path) -> io::Result<()>;
    fn free_bytes(&self, file: &File) -> io::Result<u64>;
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn sync(&self, file: &File, _: &Path) -> io::Result<()> {
        file.sync_data()
    }

    fn free_bytes(&self, file: &File) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(file)?;
        // Some network file systems report no size at all.
        Ok(if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) })
    }
}
