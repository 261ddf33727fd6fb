//! Keeps a cluster's declared config in its readings, and runs the renderer for texts that need one.

use std::{io, path::Path, sync::Arc};

use driftlog_engine::{
    config::OwnershipKey,
    decide::{ConfigLoad, ConfigTexts, DeclaredConfig, Readings, RenderTarget},
    runtime::DeclaredSources,
    state::State,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    files::write_private,
    observers::{Update, UpdateSender},
    renderer::{self, Rendered, Request},
};

/// In the log's folder, but in no record and no export.
pub(crate) const OWNERSHIP_KEY_FILE: &str = "ownership.key";

pub(crate) fn read_ownership_key(log: &Path) -> io::Result<OwnershipKey> {
    let key = std::fs::read(log.join(OWNERSHIP_KEY_FILE))?.try_into();
    key.map(OwnershipKey).map_err(|_| io::Error::other(format!("{OWNERSHIP_KEY_FILE} is damaged; delete it")))
}

/// Makes the key if the log has none yet.
pub(crate) fn ownership_key(log: &Path) -> io::Result<OwnershipKey> {
    match read_ownership_key(log) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut key = OwnershipKey::default();
            let random = crate::clients::crypto().secure_random;
            random.fill(&mut key.0).map_err(|_| io::Error::other("the system gives no random numbers"))?;
            write_private(&log.join(OWNERSHIP_KEY_FILE), &key.0).map(|()| key)
        }
        read => read,
    }
}

#[derive(Default)]
pub(crate) struct ConfigLoader {
    pub key: OwnershipKey,
    sources: DeclaredSources,
    renderer: Option<Renderer>,
    /// The texts that `readings.declared_config` was parsed from, decrypted and rendered.
    pub plain: DeclaredSources,
}

struct Renderer {
    texts: Arc<ConfigTexts>,
    requests: watch::Sender<Request>,
    answered: Option<Request>,
    /// It is started when there is something to render.
    task: Option<AbortOnDropHandle<()>>,
}

impl ConfigLoader {
    pub fn declare(&mut self, sources: &DeclaredSources, readings: &mut Readings) {
        if self.sources == *sources {
            return;
        }
        self.sources.clone_from(sources);
        self.renderer = None;
        match sources {
            Some(Ok(texts)) if texts.is_awaited => {}
            Some(Ok(texts)) if texts.needs_programs() => {
                let requests = watch::Sender::default();
                self.renderer = Some(Renderer { texts: texts.clone(), requests, answered: None, task: None });
            }
            _ => self.parse(sources.clone(), readings),
        }
    }

    /// Asks for the configs of the cluster's present nodes, and notes in the readings what is still awaited.
    pub fn follow_state(&mut self, state: &State, updates: &UpdateSender, readings: &mut Readings) {
        let awaited = if self.plain.is_none() { ConfigLoad::First } else { ConfigLoad::Again };
        let Some(Renderer { texts, requests, answered, task }) = &mut self.renderer else {
            let is_awaited = matches!(&self.sources, Some(Ok(texts)) if texts.is_awaited);
            readings.config_load = if is_awaited { awaited } else { ConfigLoad::Done };
            return;
        };
        if texts.command.is_some() {
            let targets = RenderTarget::all(state, &updates.cluster);
            // The nodes must be found before there is anything to run the command for.
            if targets.is_empty() {
                readings.config_load = ConfigLoad::Done;
                return;
            }
            requests.send_if_modified(|request| {
                std::mem::replace(&mut request.targets, targets) != request.targets
            });
        }
        task.get_or_insert_with(|| {
            let (cluster, updates) = (updates.cluster.clone(), updates.clone());
            let deliver = move |rendered| updates.send(Update::Rendered(rendered));
            let rendering = renderer::keep_rendering(cluster, texts.clone(), requests.subscribe(), deliver);
            AbortOnDropHandle::new(tokio::spawn(rendering))
        });
        let asked = requests.borrow();
        readings.config_load = match answered {
            Some(answered) if *answered == *asked => ConfigLoad::Done,
            Some(answered) if answered.targets != asked.targets => ConfigLoad::NewNodes,
            _ => awaited,
        };
    }

    pub fn refresh(&self) {
        self.renderer
            .iter()
            .for_each(|renderer| renderer.requests.send_modify(|request| request.refreshes += 1));
    }

    pub fn handle(&mut self, Rendered { of, request, result }: Rendered, readings: &mut Readings) {
        if let Some(renderer) = self.renderer.as_mut().filter(|renderer| Arc::ptr_eq(&renderer.texts, &of)) {
            renderer.answered = Some(request);
            self.parse(Some(result.map(Arc::new)), readings);
        }
    }

    fn parse(&mut self, plain: DeclaredSources, readings: &mut Readings) {
        if self.plain != plain {
            readings.set_declared_config(
                plain.clone().map(|texts| DeclaredConfig::of_texts(&*texts?, &self.key).map(Arc::new)),
            );
            self.plain = plain;
        }
    }
}
