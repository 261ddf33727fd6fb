//! One decision about a cluster at rest and in a roll, against the same for ten nodes.

use std::{collections::BTreeMap, hint::black_box, sync::Arc, time::Instant};

use driftlog_engine::{
    config::Config,
    config::{ConfigSource, Slot},
    decide::*,
    log::*,
    model::*,
    spec::parse_file,
    state::State,
};

const NOW: Time = Time::UNIX_EPOCH;
const CONFIG: &[u8] =
    b"version: v1alpha1\nmachine: {install: {disk: /dev/sda}, kubelet: {image: 'k.example/kubelet:v1.33.1'}}";

/// The same as in the binary.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn readings(nodes: usize) -> Readings {
    let active = Config::parse(CONFIG).unwrap();
    let live = Arc::new(LiveConfig {
        active_hash: active.hash(),
        active: active.into(),
        saved_hash: None,
        saved_is_newer: false,
        replacements: 0,
        boot_changes: Vec::new(),
        replaced: None,
        staged: Vec::new(),
    });
    let (mut machines, mut registered, mut members) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for number in 0..nodes {
        let (name, address) =
            (format!("node-{number}"), format!("10.0.{}.{}", number / 250, number % 250 + 1));
        let (id, boot_id) =
            (NodeId(format!("{:.43}", sha256_hex(&name))), format!("{:.36}", sha256_hex(&address)));
        let role = if number < 3 { Role::ControlPlane } else { Role::Worker };
        let voters = (0..3).map(|id| EtcdMember { id, name: format!("node-{id}"), learner: false }).collect();
        let node = KubernetesNode {
            address: Some(address.clone()),
            role,
            labels: BTreeMap::new(),
            is_tainted: false,
            ready: true,
            pressures: Vec::new(),
            boot_id: boot_id.clone(),
            kubelet: "1.33.1".parse().ok(),
            cordoned: false,
            cordon_is_ours: false,
            recordoned: false,
            fell_back_from: Vec::new(),
            installed: None,
        };
        registered.insert(name.clone(), node);
        members.push(Member {
            id: id.clone(),
            name: name.clone(),
            address: address.clone(),
            is_control_plane: number < 3,
        });
        let machine = Machine {
            id,
            cluster_id: "ours".into(),
            name,
            role,
            boot_id,
            build: Build {
                talos: "1.13.2".parse().unwrap(),
                schematic: None,
                platform: "metal".into(),
                secure_boot: false,
            },
            install_image: Some("ghcr.io/siderolabs/installer:v1.13.2".into()),
            has_extensions: false,
            config: Ok(live.clone()),
            stage: MachineStage::Running,
            ready: true,
            unmet: Vec::new(),
            etcd: (number < 3).then_some(Ok(Etcd {
                member: number as u64,
                leader: 0,
                storage_version: None,
                members: voters,
            })),
            etcd_service: "Running".into(),
            vitals: Some(Vitals::default()),
            log_mark: None,
            factory: None,
            kernel: Default::default(),
            is_unregistered: false,
        };
        machines.insert(address, Sample { after: Seq::MAX, at: NOW, result: Ok(machine) });
    }
    let kubernetes = KubernetesReading {
        cluster_id: "ours".into(),
        nodes: registered,
        components: BTreeMap::new(),
        proxy_stays: false,
        foreign_nodes: Default::default(),
        lease: None,
    };
    let bases = [Role::ControlPlane, Role::Worker]
        .map(|role| (Slot::Class(role), ConfigSource { origin: role.to_string(), bytes: CONFIG.into() }));
    let mut readings = Readings {
        talos: Some(Ok(TalosReading { cluster_id: "ours".into(), cluster_name: "big".into(), members })),
        kubernetes: Some(Sample { after: Seq::MAX, at: NOW, result: Ok(kubernetes) }),
        declared_config: Some(DeclaredConfig::parse(&bases.into()).map(Arc::new)),
        machines,
        ..Readings::default()
    };
    readings.compare_configs();
    readings
}

/// The median microseconds of a whole decision, once all that follows from the readings is recorded.
#[allow(clippy::disallowed_methods, reason = "a benchmark needs a clock")]
fn measure(nodes: usize, talos: &str) -> f64 {
    let file = format!(
        "{{apiVersion: driftlog.dev/v1alpha1, kind: TalosCluster, metadata: {{name: big}}, spec: {{talosVersion: {talos}, kubernetesVersion: 1.33.1}}}}"
    );
    let declaration = parse_file(file.as_bytes()).unwrap().clusters.remove("big");
    let (mut state, mut readings) = (State::default(), readings(nodes));
    let lease = Lease {
        resource_version: "1".into(),
        holder: Some(String::new()),
        renewed: NOW,
        nodes: Vec::new(),
        anchor: None,
        past: Vec::new(),
        log_is_behind: false,
    };
    readings.kubernetes.as_mut().unwrap().result.as_mut().unwrap().lease =
        (talos != "1.13.2").then_some(lease);
    let mut events = declare(&state, "big", declaration.as_ref(), "ann");
    while !events.is_empty() {
        for Proposal { cause, event } in events {
            state.apply(&Record {
                seq: state.seq() + 1,
                time: NOW,
                prev: String::new(),
                cluster: Some("big".into()),
                cause,
                event,
            });
        }
        events = decide(&state, "big", &readings, NOW).events;
    }
    let decision = decide(&state, "big", &readings, NOW);
    assert_eq!((decision.has_seen_all, decision.verdict == Verdict::InSync), (true, talos == "1.13.2"));
    let runs_a_step = decision.tasks.iter().any(|task| task.step().is_some());
    assert_eq!(runs_a_step, talos != "1.13.2", "{:?}", decision.holds.first());
    let mut times = Vec::from_iter((0..301).map(|_| {
        let started = Instant::now();
        black_box(decide(&state, "big", &readings, NOW));
        started.elapsed()
    }));
    times.sort();
    times[150].as_secs_f64() * 1e6
}

fn main() {
    println!("\n| cluster | 10 nodes, µs | 1,000 nodes, µs | ratio |\n|---|---|---|---|");
    for (what, talos) in [("at rest", "1.13.2"), ("in a roll", "1.13.9")] {
        let (small, large) = (measure(10, talos), measure(1000, talos));
        println!("| {what} | {small:.0} | {large:.0} | {:.0} |", large / small);
    }
}
