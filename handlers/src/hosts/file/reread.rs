//! Follows the cluster file and its machine configs, and tells the daemon of each edit that counts.
//!
//! The files are read and compared, not watched: editors, Git, Nix and mounted ConfigMaps all replace them in
//! different ways, and some keep the size and the time.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use driftlog_engine::{
    fleet::DeclaredRollout,
    model::Cause,
    runtime::{Files, HOLD_STILL, Intake},
    spec::{Documents, Schematics},
};

use super::{ClusterFile, InputError, configs, files_of, parse_runnable, revision};
use crate::{
    daemon::{DaemonHandle, Declared, Input},
    files::{self, read_regular, without_stalling},
    local_user,
};

/// Often, so that a pause counts at once.
const READ_FILE_EVERY: Duration = Duration::from_millis(100);
const READ_CONFIGS_EVERY: Duration = Duration::from_millis(500);

/// A fleet's configs are read less often, so that reading takes at most one part in this many of the time.
const CONFIGS_REST: u32 = 100;

struct Reader {
    path: PathBuf,
    is_pipe: bool,
    intake: Intake,
    started: Instant,
    /// What was last read, whether it counts yet or not.
    text: Result<Vec<u8>, Cause>,
    documents: Result<Documents, Cause>,
    files: Result<Files, Cause>,
    configs_due: Instant,
}

pub(super) async fn follow(file: ClusterFile, daemon: DaemonHandle) {
    let age = |path: PathBuf| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let is_new = !file.is_pipe
        && files_of(&file.path, &file.files).into_iter().filter_map(age).any(|age| age < HOLD_STILL);
    let new_intake = if is_new { Intake::of_new_files } else { Intake::new };
    let mut reader = Reader {
        intake: new_intake(file.files.clone()),
        started: Instant::now(),
        text: Ok(file.bytes),
        documents: Ok(file.files.documents.clone()),
        files: Ok(file.files.clone()),
        configs_due: Instant::now() + READ_CONFIGS_EVERY,
        is_pipe: file.is_pipe,
        path: file.path,
    };
    let (mut declared, mut state) = (file.files, reader.intake.file_state());
    daemon.send(Input::FileState(state.clone()));
    daemon.send(declaration(&declared, revision_of(&reader.path, &declared).await));
    let (mut requests, mut waiting) = (daemon.requests_to_read_files(), Vec::new());
    loop {
        tokio::select! {
            () = tokio::time::sleep(READ_FILE_EVERY) => {}
            Some(request) = requests.recv() => {
                waiting.push(request);
                reader.configs_due = Instant::now();
            }
        }
        // A change to the file goes to the daemon before the configs are read, because their mount may hang.
        if !reader.read_file().await {
            reader.read_configs().await;
        }
        let intake = &reader.intake;
        if *intake.in_force() != declared {
            declared = intake.in_force().clone();
            daemon.send(declaration(&declared, revision_of(&reader.path, &declared).await));
        }
        let now = intake.file_state();
        if now != state {
            if now.problem != state.problem
                && let Some(why) = &now.problem
            {
                let result = if now.is_refused {
                    "No node begins until that is corrected"
                } else {
                    "Going on with the files as they were last read"
                };
                tracing::error!("{why}. {result}");
            }
            state = now;
            daemon.send(Input::FileState(state.clone()));
        }
        if !state.is_edit_pending() {
            waiting.drain(..).for_each(|request| _ = request.send(()));
        }
    }
}

impl Reader {
    /// Reads the cluster file, and returns whether it has changed.
    async fn read_file(&mut self) -> bool {
        // A pipe can be read only once.
        if self.is_pipe {
            return false;
        }
        let text = without_stalling(&self.path, read_regular).await;
        let text = text.map_err(|source| InputError::Read { path: self.path.clone(), source }.into());
        if text == self.text {
            return false;
        }
        let parse = |bytes: &Vec<u8>| parse_runnable(&self.path, bytes).map_err(Cause::from);
        self.documents = text.as_ref().map_err(Cause::clone).and_then(parse);
        self.text = text;
        let others = self.files.as_ref().unwrap_or(self.intake.in_force()).clone();
        self.pass_to_intake(self.documents.clone().map(|documents| Files { documents, ..others }));
        self.configs_due = Instant::now();
        true
    }

    /// An edit is accepted only here, straight after all the files have been found unchanged.
    async fn read_configs(&mut self) {
        let began = Instant::now();
        if began < self.configs_due && !self.intake.is_waiting() {
            return;
        }
        if let Ok(documents) = self.documents.clone() {
            let configs = read_all(&self.path.with_file_name(""), &documents).await;
            let resolved = resolve_schematics(&self.path, documents).await;
            let files = resolved.map(|(documents, schematics)| Files { documents, configs, schematics });
            if files != self.files {
                self.pass_to_intake(files);
            }
        }
        self.configs_due =
            began + READ_CONFIGS_EVERY.max(began.elapsed() * CONFIGS_REST).min(Duration::from_secs(5));
        if self.intake.is_due(self.started.elapsed()) {
            let paths = files_of(&self.path, self.files.as_ref().unwrap_or(self.intake.in_force()));
            let writer = without_stalling(&self.path, move |_| Ok(files::find_writer(&paths))).await;
            self.intake.advance(self.started.elapsed(), writer.unwrap_or_default());
        }
    }

    fn pass_to_intake(&mut self, files: Result<Files, Cause>) {
        self.intake.changed(files.clone(), self.text.as_deref().ok(), self.started.elapsed());
        self.files = files;
    }
}

async fn read_all(folder: &Path, documents: &Documents) -> BTreeMap<String, configs::Configs> {
    let mut all = BTreeMap::new();
    for (cluster, source) in configs::sources(documents) {
        let (path, folder) = (configs::first_path(folder, &source), folder.to_owned());
        let read = without_stalling(&path, move |_| Ok(configs::read(&folder, &source))).await;
        all.insert(cluster, read.unwrap_or_else(|error| Err(Cause::at(path.display(), error))));
    }
    all
}

/// A mount that hangs must not hold up a pause, so Git is asked only about files that answer.
async fn revision_of(path: &Path, files: &Files) -> Option<String> {
    let (paths, folder) = (files_of(path, files), path.with_file_name(""));
    let answering = without_stalling(&folder, move |_| {
        paths.iter().for_each(|path| _ = path.canonicalize());
        Ok(paths)
    });
    revision::of(answering.await.ok()?).await
}

async fn resolve_schematics(file: &Path, mut documents: Documents) -> Result<(Documents, Schematics), Cause> {
    if documents.clusters.values().all(|cluster| cluster.spec.schematic_sources().next().is_none()) {
        return Ok((documents, Schematics::new()));
    }
    let resolve = move |file: &Path| {
        let schematics = configs::resolve_schematics(&file.with_file_name(""), &mut documents);
        Ok((documents, schematics.map_err(std::io::Error::other)?))
    };
    without_stalling(file, resolve)
        .await
        .map_err(|error| InputError::Read { path: file.into(), source: error }.into())
}

fn declaration(Files { documents, configs, schematics }: &Files, revision: Option<String>) -> Input {
    let clusters = documents.clusters.iter().map(|(name, declaration)| {
        let declared = Declared {
            declaration: Some(declaration.clone()),
            labels: documents.labels.get(name).cloned().unwrap_or_default(),
            config: configs.get(name).cloned(),
            by: local_user(),
            config_by: local_user(),
            revision: revision.clone(),
            schematics: schematics.clone(),
            ..Declared::default()
        };
        (name.clone(), declared)
    });
    let rollouts = (documents.rollouts.iter())
        .map(|(name, spec)| (name.clone(), DeclaredRollout { spec: Some(spec.clone()), by: local_user() }));
    Input::DeclaredOnly(clusters.collect(), rollouts.collect())
}
