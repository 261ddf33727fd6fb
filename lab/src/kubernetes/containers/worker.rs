//! The life of one pod during one boot of its node.

use std::{future::pending, pin::pin, sync::Arc, thread, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Sandbox, Waiting,
    bubblewrap::{Image, Launch, Process},
    environment, items, probes,
    sandbox::seconds,
    status::{self, Activity, Ending},
    text,
    volumes::Volumes,
};
use crate::{
    Error, PodRun, files,
    kubernetes::{persist, pods, storage},
    world::{Handle, State},
};

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);
const START_ERROR: i32 = 128;

/// Returns once the pod is deleted. Dropping the future kills its process.
pub(crate) async fn tend(node: &Handle, sandbox: Arc<Sandbox>) {
    let worker = Worker { node, sandbox: &sandbox };
    let activity = sandbox.progress.borrow().activity.clone();
    if let Activity::Running(since) = activity {
        worker.record(Ending::unseen(since));
    }
    tokio::select! {
        biased;
        () = worker.enforce_deadline() => {}
        () = worker.supervise() => {}
        () = worker.report_changes() => {}
    }
    worker.report().await;
    sandbox.deleted.cancelled().await;
    persist("remove a pod", || pods::remove(node, &sandbox.namespace, &sandbox.name, &sandbox.uid)).await;
    if let Err(error) = files::remove_tree(&sandbox.dir) {
        tracing::warn!(%error, "a deleted pod's volumes stay");
    }
}

struct Worker<'a> {
    node: &'a Handle,
    sandbox: &'a Arc<Sandbox>,
}

struct KillOnDrop(Process);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

impl Worker<'_> {
    async fn report_changes(&self) {
        let mut changes = self.sandbox.progress.subscribe();
        loop {
            self.report().await;
            // The sender lives as long as the sandbox.
            let _ = changes.changed().await;
        }
    }

    async fn report(&self) {
        let Sandbox { namespace, name, .. } = &**self.sandbox;
        persist("report a pod's status", || async {
            let pods = Api::<Pod>::namespaced(self.node.reachable_client().await, namespace);
            let patch = Patch::Strategic(status::patch(self.sandbox, self.node.address()));
            match pods.patch_status(name, &PatchParams::default(), &patch).await {
                // It has gone, or another pod has its name.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 422) => Ok(()),
                outcome => outcome.map(drop),
            }
        })
        .await;
    }

    /// Never returns.
    async fn enforce_deadline(&self) {
        if let Some(allowed) = self.sandbox.spec()["activeDeadlineSeconds"].as_i64() {
            sleep_until(self.sandbox.admitted + seconds(allowed)).await;
            if !self.is_finished() {
                self.sandbox.progress.send_modify(|progress| progress.past_deadline = true);
                self.sandbox.stop_within(self.sandbox.grace());
            }
        }
        pending().await
    }

    fn is_finished(&self) -> bool {
        matches!(self.sandbox.progress.borrow().activity, Activity::Finished(_))
    }

    /// Returns once the container has ended for good.
    async fn supervise(&self) {
        let mut volumes = Volumes::of(self.node, self.sandbox);
        let mut back_off = Duration::ZERO;
        while !self.is_finished() {
            let prepared = async {
                sleep(back_off).await;
                self.prepare(&mut volumes).await
            };
            let launch = tokio::select! {
                biased;
                () = self.sandbox.told_to_stop() => None,
                launch = prepared => Some(launch),
            };
            let ending = match launch {
                Some(launch) => self.run(launch, &mut volumes).await,
                None => self
                    .sandbox
                    .progress
                    .borrow()
                    .previous
                    .clone()
                    .unwrap_or_else(|| Ending::unseen(status::now())),
            };
            self.record(ending);
            back_off = (back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        }
    }

    fn record(&self, ending: Ending) {
        let restarts = self.sandbox.kill_at.borrow().is_none()
            && match text(&self.sandbox.spec()["restartPolicy"]) {
                "Never" => false,
                "OnFailure" => ending.exit_code != 0,
                _ => true,
            };
        self.sandbox.progress.send_modify(|progress| {
            progress.set_ready(false);
            progress.activity = if restarts {
                progress.previous = Some(ending);
                let message = "back-off restarting failed container".into();
                Activity::Waiting(Waiting { reason: "CrashLoopBackOff", message })
            } else {
                Activity::Finished(ending)
            };
        });
    }

    fn wait_because(&self, waiting: Waiting) {
        let waiting = Activity::Waiting(waiting);
        self.sandbox.progress.send_if_modified(|progress| {
            std::mem::replace(&mut progress.activity, waiting.clone()) != waiting
        });
    }

    async fn prepare(&self, volumes: &mut Volumes<'_>) -> Launch {
        loop {
            match self.try_to_prepare(volumes).await {
                Ok(launch) => return launch,
                Err(waiting) => self.wait_because(waiting),
            }
            volumes.changed().await;
        }
    }

    async fn try_to_prepare(&self, volumes: &mut Volumes<'_>) -> Result<Launch, Waiting> {
        let (sandbox, spec) = (self.sandbox, self.sandbox.spec());
        if items(&spec["containers"]).len() + items(&spec["initContainers"]).len() > 1 {
            return Err(Waiting::misconfigured("the lab runs only pods with one container"));
        }
        if !probes::are_simulated(sandbox) {
            return Err(Waiting::misconfigured(
                "the lab simulates only HTTP and TCP probes of the pod itself",
            ));
        }
        let mounts = volumes.mounts().await.map_err(Waiting::creating)?;
        let image = self.pull().await;
        if sandbox.security("runAsNonRoot") == true && sandbox.user() == 0 {
            return Err(Waiting::misconfigured("container's runAsUser breaks non-root policy"));
        }
        let variables = environment::of(self.node, sandbox).await?;
        let [command, arguments] = ["command", "args"].map(|key| {
            items(&sandbox.container()[key])
                .iter()
                .map(|word| environment::expand(text(word), &variables))
                .collect()
        });
        Ok(Launch {
            image,
            command,
            arguments,
            environment: environment::with_defaults(sandbox, variables),
            mounts,
        })
    }

    async fn pull(&self) -> Arc<Image> {
        let name = text(&self.sandbox.container()["image"]);
        let mut images = self.node.world.containers.images.subscribe();
        let first_failure = Instant::now();
        loop {
            if let Some(image) = images.borrow_and_update().get(name).cloned().flatten() {
                return image;
            }
            self.wait_because(if first_failure.elapsed() < LONGEST_BACK_OFF {
                Waiting {
                    reason: "ErrImagePull",
                    message: format!("failed to pull image {name:?}: not found"),
                }
            } else {
                Waiting { reason: "ImagePullBackOff", message: format!("Back-off pulling image {name:?}") }
            });
            let _ = timeout(LONGEST_BACK_OFF, images.changed()).await;
        }
    }

    async fn run(&self, launch: Launch, volumes: &mut Volumes<'_>) -> Ending {
        let (sandbox, since) = (self.sandbox, status::now());
        let KillOnDrop(process) = &KillOnDrop(sandbox.next_process());
        // Noted first, so that a reboot at any moment cannot make a pod run twice unasked.
        sandbox.progress.send_modify(|progress| {
            progress.starts += 1;
            progress.activity = Activity::Running(since.clone());
        });
        let (started, exit) = self.spawn(launch, process.clone());
        let stop = async {
            if started.await.is_ok() {
                tokio::select! {
                    () = sandbox.told_to_stop() => {}
                    () = probes::until_unhealthy(sandbox) => {}
                    () = volumes.keep_fresh() => {}
                    () = self.freeze_while_a_volume_hangs(process) => {}
                }
                process.terminate();
                self.grace_period().await;
                process.kill();
            }
            pending().await
        };
        let outcome = tokio::select! {
            outcome = exit => outcome.unwrap_or_else(|_| Err(Error::failed("cannot start a thread"))),
            never = stop => never,
        };
        match outcome {
            Ok(code) => {
                Ending::now(code, process.reason_for(code), status::termination_message(sandbox, code), since)
            }
            Err(error) => {
                tracing::warn!(pod = sandbox.name, %error, "a container did not start");
                Ending::now(START_ERROR, "StartError", error.to_string(), since)
            }
        }
    }

    /// The lab cannot block a process's writes, so it stops the whole process. Never returns.
    async fn freeze_while_a_volume_hangs(&self, process: &Process) {
        let claims = storage::claims_of(&self.sandbox.pod);
        let hangs = |state: &State| {
            let boot = &state.machines[self.node.index].boot.id;
            claims.iter().any(|claim| state.storage.hangs(claim, boot))
        };
        loop {
            self.node.world.until(hangs).await;
            process.set_frozen(true);
            self.node.world.until(|state| !hangs(state)).await;
            process.set_frozen(false);
        }
    }

    async fn grace_period(&self) {
        let mut kill_at = self.sandbox.kill_at.subscribe();
        let after_a_failed_probe = Instant::now() + self.sandbox.grace();
        loop {
            let due = pin!(sleep_until(kill_at.borrow_and_update().unwrap_or(after_a_failed_probe)));
            tokio::select! {
                () = due => return,
                _ = kill_at.changed() => {}
            }
        }
    }

    /// On a thread of its own, which completes the lab's account even after the node has gone down.
    fn spawn(
        &self,
        launch: Launch,
        process: Process,
    ) -> (oneshot::Receiver<()>, oneshot::Receiver<Result<i32, Error>>) {
        let (world, sandbox, index) = (self.node.world.clone(), self.sandbox.clone(), self.node.index);
        let ((on_start, started), (on_exit, exit)) = (oneshot::channel(), oneshot::channel());
        let entry = world.change(|state| {
            state.pod_runs.push(PodRun {
                namespace: sandbox.namespace.clone(),
                name: sandbox.name.clone(),
                node: state.machines[index].plan.name.clone(),
                args: launch.arguments.clone(),
                exit_code: None,
            });
            state.pod_runs.len() - 1
        });
        // Should this fail, the senders are dropped, which the receivers notice.
        let _ = thread::Builder::new().name("container".into()).spawn(move || {
            let outcome = launch.run(&sandbox, &process, || on_start.send(()).unwrap_or_default());
            world.change(|state| {
                state.pod_runs[entry].exit_code = Some(*outcome.as_ref().unwrap_or(&START_ERROR))
            });
            let _ = on_exit.send(outcome);
        });
        (started, exit)
    }
}
