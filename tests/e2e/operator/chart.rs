//! The chart as Helm renders it.

use driftlog_engine::model::yaml;
use serde_json::Value;
use tempfile::TempDir;

use super::{CHART, helm};
use crate::rig::{command, driftlog, finish};

async fn render(values: &str) -> Vec<Value> {
    let rendered =
        helm(TempDir::new().unwrap().path(), &format!("template driftlog CHART --namespace ops {values}"))
            .await
            .exits(0);
    yaml::documents(rendered.stdout.as_bytes()).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

fn container(objects: &[Value]) -> &Value {
    &of_kind(objects, "StatefulSet")[0]["spec"]["template"]["spec"]["containers"][0]
}

#[tokio::test]
async fn the_charts_crds_are_the_binarys() {
    let current = driftlog(TempDir::new().unwrap().path(), "crds").await.exits(0).stdout;
    let stale = std::fs::read_to_string(format!("{CHART}/crds/crds.yaml")).unwrap() != current;
    assert!(!stale, "run: cargo run -- crds > chart/crds/crds.yaml");
}

#[tokio::test]
async fn the_default_image_is_the_one_that_a_release_publishes() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let published = finish(&mut command(root.join("scripts/image"), root, "--name")).await.exits(0).stdout;
    assert_eq!(container(&render("").await)["image"], published.trim());

    let digest = format!("sha256:{}", "1".repeat(64));
    let pinned = render(&format!("--set image.digest={digest},imagePullSecrets[0].name=login")).await;
    let (image, args) =
        (format!("ghcr.io/driftlog/driftlog@{digest}"), container(&pinned)["args"].to_string());
    assert!(
        container(&pinned)["image"] == image
            && args.contains(&format!("--job-image={image}"))
            && args.contains("secret=login")
    );
}

#[tokio::test]
async fn nothing_cluster_wide_is_granted_by_default_and_never_secrets() {
    assert!(of_kind(&render("").await, "ClusterRole").is_empty());
    let everything = render("--set ownCluster.name=home,watchNamespaces={team}").await;
    let roles = of_kind(&everything, "ClusterRole");
    assert!(roles.len() == 2 && roles.iter().all(|role| !role["rules"].to_string().contains("secrets")));
}

#[tokio::test]
async fn monitoring_keeps_each_clusters_namespace_and_ships_the_dashboard() {
    let objects = render("--set metrics.serviceMonitor.enabled=true,metrics.dashboard.enabled=true").await;
    assert_eq!(of_kind(&objects, "ServiceMonitor")[0]["spec"]["endpoints"][0]["honorLabels"], true);
    let dashboard = of_kind(&objects, "ConfigMap")[0]["data"]["driftlog.json"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(dashboard).unwrap(), crate::prometheus::dashboard());
}

#[tokio::test]
async fn the_chart_passes_lint_and_refuses_a_misspelt_value() {
    let dir = TempDir::new().unwrap();
    helm(dir.path(), "lint --strict CHART").await.exits(0);
    helm(dir.path(), "template driftlog CHART --set ownClustre.name=home")
        .await
        .exits(1)
        .says(&["ownClustre"]);
}
