//! A daemon that is killed, and one that is frozen.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::{
    in_both_modes,
    subject::{MIXED, Mode, Subject},
};

const KILLS: u64 = 500;

in_both_modes!(killed_at_random_moments);
async fn killed_at_random_moments(mode: Mode) {
    let (mut kills, mut rolls) = (0, 0);
    while kills < KILLS {
        let mut subject = Subject::new(mode, MIXED).await;
        subject.declare(json!({})).await;
        let (mut truth, mut in_this_roll) = (subject.rig.lab.watch_truth(), 0);
        while !Subject::is_on(&subject.rig.lab.truth(), "v1.13.9") {
            subject.pid().await;
            truth.mark_unchanged();
            // Half of the kills come right on the heels of an effect, before its outcome is recorded.
            tokio::select! {
                _ = truth.changed(), if fastrand::bool() => {}
                () = tokio::time::sleep(Duration::from_millis(fastrand::u64(..300 + 10 * in_this_roll))) => {}
            }
            subject.kill().await;
            in_this_roll += 1;
            assert!(in_this_roll < KILLS, "the roll never ends");
        }
        subject.finishes_the_roll().await;
        (kills, rolls) = (kills + in_this_roll, rolls + 1);
    }
    println!("{mode:?}: {kills} kills in {rolls} rolls");
}

in_both_modes!(frozen_past_its_lease_while_another_takes_over);
async fn frozen_past_its_lease_while_another_takes_over(mode: Mode) {
    let mut subject = Subject::new(mode, &format!("{MIXED}, timing: {{install: 1s}}")).await;
    subject.declare(json!({})).await;
    subject.rig.truth_once("an install", |truth| !truth.nodes["cp-3"].installs.is_empty()).await;
    subject.signal(Signal::STOP).await;

    let rig = &subject.rig;
    let mut documents = rig.documents();
    documents[0]["spec"]["talosconfig"] = json!({"path": "talosconfig"});
    documents[0]["spec"]["rollout"]["nodeTimeout"] = json!("2m");
    rig.write("other.yaml", &documents[0].to_string());
    let other = "run -f other.yaml --log other --once --timeout 3m";
    let status = rig.cli(&format!("{other} -o json")).await.exits(3).json();
    crate::rig::assert_held(&status["clusters"]["lab"], "HolderGone", &["cp-3"]);
    assert_eq!(rig.lab.truth().nodes["cp-3"].reboots, 0);
    rig.cli("accept-loss --log other").await.exits(0);
    rig.cli(other).await.exits(0);

    subject.signal(Signal::CONT).await;
    subject.says("OperationFinished").await;
    subject.finishes_the_roll().await;
}
