//! Compiles `api/*.proto` with protox, so that building needs no protoc.

use std::{error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=api");
    let mut files =
        fs::read_dir("api")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["api"])?;
    tonic_prost_build::configure().include_file("api.rs").compile_fds(descriptors)?;
    Ok(())
}
