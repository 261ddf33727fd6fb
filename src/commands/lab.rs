//! `driftlog lab up`: runs a simulated cluster until Ctrl-C.

use std::{path::Path, pin::pin};

use driftlog_handlers::files::{keep_out_of_git, read_text};
use driftlog_lab::{Kubernetes, Lab, Scenario};

use super::stop_signal;
use crate::{
    exit::{Answer, Error, Outcome},
    output::{note, printable},
};

pub async fn up(scenario: &Path, dir: &Path) -> Outcome {
    let mut stopped = pin!(stop_signal(std::time::Duration::from_secs(60))?);
    let invalid = |why: String| Error::Invalid(format!("{}: {why}", scenario.display()));
    let scenario = Scenario::parse(&read_text(scenario).map_err(|error| invalid(error.to_string()))?)
        .map_err(|error| invalid(error.to_string()))?;
    std::fs::create_dir_all(dir)?;
    keep_out_of_git(dir, &["/talosconfig", "/kubeconfig"])?;
    let lab = tokio::select! {
        lab = Lab::start(&scenario, dir, Kubernetes::Real) => lab?,
        () = &mut stopped => return Ok(Answer::Yes),
    };
    note(&printable(&format!("The lab is up. Try: driftlog plan -f {}", dir.join("cluster.yaml").display())));
    stopped.await;
    lab.stop().await;
    Ok(Answer::Yes)
}
