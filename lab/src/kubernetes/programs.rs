//! A real Kubernetes control plane, trimmed to start quickly.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use tempfile::TempDir;

use super::{
    answers, audit,
    process::{Process, Program},
    within_start_timeout,
};
use crate::{Error, door::ReservedPort, error::Context, files, world::World};

const CONTROLLERS: &str = "clusterrole-aggregation,daemonset,deployment,disruption,garbagecollector,job,namespace,\
    nodelifecycle,persistentvolume-binder,podgc,pv-protection,pvc-protection,replicaset,root-ca-cert-publisher,\
    serviceaccount,statefulset,taint-eviction-controller,ttl-after-finished";

/// Dropped in this order: the processes end before their ports and files go.
pub(crate) struct Programs {
    processes: Vec<Process>,
    _etcd_ports: [ReservedPort; 2],
    _scratch: TempDir,
}

impl Programs {
    pub async fn start(world: &World, dir: &Path) -> Result<Self, Error> {
        let etcd = Program::on_path("etcd")?;
        let api_server = Program::on_path("kube-apiserver")?;
        let controller_manager = Program::on_path("kube-controller-manager")?;
        let scheduler = Program::on_path("kube-scheduler")?;

        let logs = dir.join("logs");
        files::create_dir(&logs)?;
        files::remove(&logs.join(audit::LOG))?;
        let private = fs::Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new().prefix("driftlog-lab-").permissions(private).tempdir();
        let scratch = scratch.cannot("create a temporary directory")?;
        let home = scratch.path().to_owned();
        write_files(world, &home)?;

        let ports = [ReservedPort::new()?, ReservedPort::new()?];
        let [client_url, peer_url] = ports.each_ref().map(|port| format!("http://{}", port.address));
        let mut programs = Self { processes: Vec::new(), _etcd_ports: ports, _scratch: scratch };
        let etcd = etcd.spawn(&etcd_flags(&home, &client_url, &peer_url), &logs, Some(&home))?;
        programs.processes.push(etcd);
        let flags = api_server_flags(&home, &logs, &client_url, world.access.port.address.port());
        programs.processes.insert(0, api_server.spawn(&flags, &logs, None)?);
        programs.wait_for("kube-apiserver", answers(&world.client, "/readyz")).await?;

        let mut flags = flag_list(&["--leader-elect=false", "--secure-port=0", "--profiling=false"]);
        flags.extend(flag_list(&["--kube-api-qps=1000", "--kube-api-burst=1000"]));
        flags.push(file_flag("kubeconfig", &home, "kubeconfig"));
        programs.processes.insert(0, scheduler.spawn(&flags, &logs, None)?);
        flags.extend([format!("--controllers={CONTROLLERS}"), file_flag("root-ca-file", &home, "ca.crt")]);
        programs.processes.insert(0, controller_manager.spawn(&flags, &logs, None)?);
        Ok(programs)
    }

    /// Fails as soon as one of the programs ends.
    pub async fn wait_for(&mut self, what: &str, done: impl Future<Output = ()>) -> Result<(), Error> {
        let death = async {
            loop {
                // etcd first, since its end takes the others' files with it.
                if let Some(error) = self.processes.iter_mut().rev().find_map(Process::death) {
                    return error;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            outcome = within_start_timeout(what, done) => outcome,
            error = death => Err(error),
        }
    }
}

fn write_files(world: &World, home: &Path) -> Result<(), Error> {
    let server = world.access.authority.server(&["localhost"])?;
    let token_key = rcgen::KeyPair::generate().cannot("generate a key")?;
    [
        ("ca.crt", world.access.authority.pem()),
        ("server.crt", server.certificate.pem()),
        ("server.key", server.key.serialize_pem()),
        ("tokens.key", token_key.serialize_pem()),
        ("tokens.pub", token_key.public_key_pem()),
        ("kubeconfig", world.access.direct_kubeconfig()?),
        ("audit.yaml", audit::POLICY.into()),
    ]
    .into_iter()
    .try_for_each(|(name, contents)| files::write_secret(&home.join(name), contents))
}

fn flag_list(flags: &[&str]) -> Vec<String> {
    flags.iter().map(ToString::to_string).collect()
}

fn file_flag(flag: &str, home: &Path, name: &str) -> String {
    format!("--{flag}={}", home.join(name).display())
}

fn etcd_flags(home: &Path, client_url: &str, peer_url: &str) -> Vec<String> {
    flag_list(&[
        "--name=lab",
        "--unsafe-no-fsync",
        "--heartbeat-interval=20",
        "--election-timeout=100",
        &file_flag("data-dir", home, "etcd"),
        &format!("--listen-client-urls={client_url}"),
        &format!("--advertise-client-urls={client_url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=lab={peer_url}"),
    ])
}

fn api_server_flags(home: &Path, logs: &Path, etcd_url: &str, port: u16) -> Vec<String> {
    flag_list(&[
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // The reconciler refuses a loopback address.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=127.96.0.0/16",
        // One API that a later release removes, for upgrades to find in use.
        "--runtime-config=networking.k8s.io/v1beta1=true",
        "--authorization-mode=Node,RBAC",
        "--allow-privileged",
        "--enable-priority-and-fairness=false",
        "--profiling=false",
        "--service-account-issuer=https://kubernetes.default.svc",
        &format!("--secure-port={port}"),
        &format!("--etcd-servers={etcd_url}"),
        &file_flag("audit-policy-file", home, "audit.yaml"),
        &file_flag("audit-log-path", logs, audit::LOG),
        &file_flag("client-ca-file", home, "ca.crt"),
        &file_flag("tls-cert-file", home, "server.crt"),
        &file_flag("tls-private-key-file", home, "server.key"),
        &file_flag("service-account-key-file", home, "tokens.pub"),
        &file_flag("service-account-signing-key-file", home, "tokens.key"),
    ])
}
