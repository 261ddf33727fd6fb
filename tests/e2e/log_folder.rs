//! A log that cannot be trusted or written is never acted on.

use std::fs;

use serde_json::json;

use crate::rig::{BINARY, OLD_API, Rig, command, finish};

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_shortened_newer_or_unwritable_log_touches_no_node() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 0")).await;
    rig.declare(json!({"paused": true}));
    rig.once_held("Paused", &[]).await;
    rig.declare(json!({"paused": false}));
    let database = fs::read(rig.path("log/sled/db")).unwrap();

    rig.write("log/format", "2\n");
    rig.once().await.exits(1).says(&["format 2"]);
    rig.write("log/format", "1\n");

    // A real file system with no room left, in a mount namespace of its own.
    let full = format!(
        "mount -t tmpfs -o size=8m none full && head -c 8000000 /dev/zero > full/filler; {BINARY} run -f cluster.yaml --log full/log --once"
    );
    fs::create_dir(rig.path("full")).unwrap();
    finish(command("unshare", rig.dir.path(), "--map-root-user --mount sh -c").arg(full))
        .await
        .exits(1)
        .says(&["full/log"]);

    let mut garbled = database.clone();
    let places: Vec<usize> =
        (0..database.len()).filter(|at| database[*at..].starts_with(b"ClusterPinned")).collect();
    places.iter().for_each(|at| garbled[*at] ^= 1);
    for damaged in [&garbled[..], &database[..places[0]]] {
        fs::write(rig.path("log/sled/db"), damaged).unwrap();
        let verified = rig.cli("verify --log log").await.exits(1);
        assert_eq!(fs::read(rig.path("log/sled/db")).unwrap(), damaged, "reading changes nothing");
        let ran = rig.once().await.exits(1);
        assert!(!verified.stderr.contains("panicked") && !ran.stderr.contains("panicked"));
    }
    assert!(rig.lab.truth().timeline.is_empty());

    assert_eq!(rig.order("accept-loss -o json").await.json()["recorded"], true);
    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.13.9");
}
