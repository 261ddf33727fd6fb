//! Evaluates the chart's alerts and the dashboard's queries with the real `promtool`, on real scrapes.

use std::{fs, path::Path};

use driftlog_engine::model::yaml;
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    operator_rig::{CHART, helm},
    rig::{command, finish},
};

/// The status code and the body. `address` is `host:port`.
pub async fn http(address: &str, request: &str, json: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let headers =
        format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", json.len());
    stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{json}").as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// Each sample of a scrape as a series, with the labels that the chart's ServiceMonitor adds.
/// A sample stays as it is, unless its name has one of the `rising` endings.
fn series(scrape: &str, rising: &[&str], minutes: u32) -> Vec<Value> {
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let namespace = if labels.contains("namespace=") { "" } else { r#"namespace="driftlog","# };
        let step = u8::from(rising.iter().any(|ending| name.ends_with(ending)));
        json!({"series": format!(r#"{name}{{job="driftlog",{namespace}{labels}}}"#), "values": format!("{value}+{step}x{minutes}")})
    };
    scrape.lines().filter(|line| !line.starts_with('#') && !line.is_empty()).map(sample).collect()
}

async fn promtool(dir: &Path, rule_files: &[&str], tests: Vec<Value>) {
    fs::write(dir.join("tests.yaml"), json!({"rule_files": rule_files, "tests": tests}).to_string()).unwrap();
    finish(&mut command("promtool", dir, "test rules tests.yaml")).await.exits(0);
}

/// The chart's alerting rules, as Prometheus reads them.
pub async fn rules() -> Value {
    let args = "template driftlog CHART --namespace driftlog --set metrics.prometheusRule.enabled=true";
    let rendered = helm(TempDir::new().unwrap().path(), args).await.exits(0).stdout;
    let objects: Vec<Value> = yaml::documents(rendered.as_bytes()).unwrap();
    objects.into_iter().find(|object| object["kind"] == "PrometheusRule").unwrap()["spec"].take()
}

pub struct AlertCase<'a> {
    pub scrape: &'a str,
    /// Whether its counters go on rising.
    pub rises: bool,
    pub minutes: u32,
    pub firing: &'a [&'a str],
}

pub async fn assert_alerts(cases: &[AlertCase<'_>]) {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("rules.yaml"), rules().await.to_string()).unwrap();
    let test = |case: &AlertCase| {
        let firing =
            case.firing.iter().map(|name| json!({"labels": format!("{{alertname={name:?}}}"), "value": 1}));
        json!({
            "interval": "1m",
            "input_series": series(case.scrape, if case.rises { &["_total"] } else { &[] }, case.minutes),
            "promql_expr_test": [{
                "expr": r#"group by (alertname) (ALERTS{alertstate="firing"})"#,
                "eval_time": format!("{}m", case.minutes),
                "exp_samples": Vec::from_iter(firing),
            }],
        })
    };
    promtool(dir.path(), &["rules.yaml"], cases.iter().map(test).collect()).await;
}

pub fn dashboard() -> Value {
    serde_json::from_str(&fs::read_to_string(format!("{CHART}/dashboards/driftlog.json")).unwrap()).unwrap()
}

/// Every metric that `text` names has a sample in the scrape.
#[track_caller]
pub fn assert_metrics_exist(text: &Value, scrape: &str) {
    for name in Regex::new(r"driftlog_\w+").unwrap().find_iter(&text.to_string()) {
        let is_sample = |line: &str| line.split(['{', ' ']).next() == Some(name.as_str());
        assert!(scrape.lines().any(is_sample), "no {} in:\n{scrape}", name.as_str());
    }
}

/// Every query of the dashboard has a result, with each label that its legend shows.
pub async fn assert_dashboard_shows(scrape: &str) {
    let (dashboard, in_legend) = (dashboard(), Regex::new(r"\{\{(\w+)\}\}").unwrap());
    assert_metrics_exist(&dashboard, scrape);
    let mut checks = Vec::new();
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().replace("$namespace", ".*").replace("$cluster", "lab");
        let labels = in_legend.captures_iter(target["legendFormat"].as_str().unwrap());
        // A cluster from a file has no namespace.
        let labels = labels.map(|label| label[1].to_owned()).filter(|label| label != "namespace");
        let with_labels = String::from_iter(labels.map(|label| format!(" unless on ({label}) vector(1)")));
        let expr = format!("group(({query}){with_labels})");
        checks.push(json!({"expr": expr, "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": 1}]}));
    }
    let input = series(scrape, &["_total", "_sum", "_count"], 60);
    let test = json!({"interval": "1m", "input_series": input, "promql_expr_test": checks});
    promtool(TempDir::new().unwrap().path(), &[], vec![test]).await;
}
