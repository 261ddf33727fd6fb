//! `src/generated` is what `api/*.proto` compiles to. `DRIFTLOG_REWRITE=1` writes it anew.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

fn files_in(folder: &Path) -> BTreeMap<OsString, String> {
    let read = |path: PathBuf| (path.file_name().unwrap().to_owned(), fs::read_to_string(path).unwrap());
    paths_in(folder).into_iter().map(read).collect()
}

fn generate_into(folder: &Path) {
    let descriptors = protox::compile(paths_in(Path::new("api")), ["api"]).unwrap();
    let generator = tonic_prost_build::configure().codec_path("crate::codec::SmallBuffers");
    generator.out_dir(folder).include_file("api.rs").compile_fds(descriptors).unwrap();
}

#[test]
fn the_generated_code_is_current() {
    let (kept, fresh) = (Path::new("src/generated"), tempfile::tempdir().unwrap());
    if std::env::var_os("DRIFTLOG_REWRITE").is_some() {
        paths_in(kept).into_iter().for_each(|path| fs::remove_file(path).unwrap());
        generate_into(kept);
    }
    generate_into(fresh.path());
    assert!(
        files_in(kept) == files_in(fresh.path()),
        "run: DRIFTLOG_REWRITE=1 scripts/test --test generated"
    );
}
