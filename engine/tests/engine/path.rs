//! Paths between stacks, held to a plain search over the table.

use std::collections::BTreeSet;

use driftlog_engine::{
    model::Version,
    talos::{
        Compatibility, Refusal, Release,
        path::{Stack, hops, knows, supports},
    },
};
use proptest::prelude::*;
use serde_json::json;

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

fn stack(text: &str) -> Stack {
    let (talos, kubernetes) = text.split_once('/').unwrap();
    Stack { talos: version(talos), kubernetes: version(kubernetes) }
}

fn path_with(from: &str, to: &str, extra: &Compatibility) -> Result<String, Refusal> {
    let path = hops(&stack(from), &stack(to), extra)?;
    let hops: Vec<_> = path.iter().map(|hop| format!("{}/{}", hop.talos, hop.kubernetes)).collect();
    Ok(hops.join(" ").replace('v', ""))
}

fn path(from: &str, to: &str) -> Result<String, Refusal> {
    path_with(from, to, &Compatibility::default())
}

fn table(json: serde_json::Value) -> Compatibility {
    serde_json::from_value(json).unwrap()
}

fn minor(text: impl ToString) -> u64 {
    text.to_string().split('.').nth(1).unwrap().parse().unwrap()
}

type Pair = (u64, u64);

fn supported_pairs(table: &Compatibility) -> BTreeSet<Pair> {
    let pairs = |release: &Release| {
        let talos = minor(&release.talos);
        (minor(&release.kubernetes_min)..=minor(&release.kubernetes_max))
            .map(move |kubernetes| (talos, kubernetes))
    };
    table.talos.iter().flat_map(pairs).collect()
}

fn reachable(from: Pair, pairs: &BTreeSet<Pair>) -> BTreeSet<Pair> {
    let (mut reached, mut frontier) = (BTreeSet::from([from]), vec![from]);
    while let Some((talos, kubernetes)) = frontier.pop() {
        let next = [(talos + 1, kubernetes), (talos, kubernetes + 1)];
        frontier.extend(next.into_iter().filter(|pair| pairs.contains(pair) && reached.insert(*pair)));
    }
    reached
}

/// Checks the way from `from` to each target, and counts the paths. `table` is the whole table that applies.
fn check_paths(from: &Stack, targets: &[Stack], table: &Compatibility, extra: &Compatibility) -> usize {
    let pair = |stack: &Stack| (minor(&stack.talos), minor(&stack.kubernetes));
    let pairs = supported_pairs(table);
    let reached = reachable(pair(from), &pairs);
    let is_newest =
        |talos: &Version| table.talos.iter().any(|known| known.latest_patch.as_ref() == Some(talos));
    let mut found = 0;
    for to in targets.iter().filter(|&to| to != from) {
        let rises = from.talos <= to.talos && from.kubernetes <= to.kubernetes;
        let exists = rises && reached.contains(&pair(to)) && pairs.contains(&pair(to));
        let result = hops(from, to, extra);
        assert_eq!(result.is_ok(), exists, "{from:?} to {to:?}: {result:?}");
        let Ok(path) = result else { continue };
        found += 1;
        assert_eq!(path.last(), Some(to));
        for (index, (before, after)) in [from].into_iter().chain(&path).zip(&path).enumerate() {
            assert!(pairs.contains(&pair(after)), "{path:?}");
            assert!((before.talos == after.talos) != (before.kubernetes == after.kubernetes), "{path:?}");
            assert!(before.talos <= after.talos && before.kubernetes <= after.kubernetes, "{path:?}");
            assert!(pair(after).0 - pair(before).0 <= 1 && pair(after).1 - pair(before).1 <= 1, "{path:?}");
            assert!([&from.talos, &to.talos].contains(&&after.talos) || is_newest(&after.talos), "{path:?}");
            let at_an_end = [&from.kubernetes, &to.kubernetes].contains(&&after.kubernetes);
            assert!(at_an_end || table.kubernetes.contains(&after.kubernetes), "{path:?}");
            if index == 0 {
                assert_eq!(hops(after, to, extra).unwrap(), path[1..], "from {from:?}");
            }
        }
    }
    found
}

fn grid(
    talos: std::ops::RangeInclusive<u64>,
    kubernetes: std::ops::RangeInclusive<u64>,
    patch: u8,
) -> Vec<Stack> {
    let row =
        |talos| kubernetes.clone().map(move |minor| stack(&format!("1.{talos}.{patch}/1.{minor}.{patch}")));
    talos.flat_map(row).collect()
}

#[test]
fn over_the_whole_table_a_safe_path_is_found_whenever_one_exists() {
    let table = Compatibility::built_in();
    table.validate().unwrap();
    let (first, last) = (table.talos.first().unwrap(), table.talos.last().unwrap());
    let talos = minor(&first.talos)..=minor(&last.talos);
    let kubernetes = minor(&first.kubernetes_min) - 1..=minor(&last.kubernetes_max) + 1;
    let targets = grid(talos.clone(), kubernetes.clone(), 1);
    let starts = [0, 1, 99].into_iter().flat_map(|patch| grid(talos.clone(), kubernetes.clone(), patch));
    let found: usize =
        starts.map(|from| check_paths(&from, &targets, table, &Compatibility::default())).sum();
    assert!(found > 1000, "{found}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..Default::default() })]

    #[test]
    fn so_it_is_in_any_table_that_a_user_writes(ranges in prop::collection::vec((50..54u64, 0..3u64), 4)) {
        let release = |(talos, (oldest, more))| json!({
            "talos": format!("1.{talos}"),
            "latestPatch": format!("1.{talos}.7"),
            "kubernetesMin": format!("1.{oldest}"),
            "kubernetesMax": format!("1.{}", oldest + more),
        });
        let talos: Vec<_> = (30..).zip(ranges).map(release).collect();
        let kubernetes: Vec<_> = (50..=55).map(|minor| format!("1.{minor}.7")).collect();
        let extra = table(json!({"talos": talos, "kubernetes": kubernetes}));
        let targets = grid(30..=33, 50..=55, 1);
        let found: usize = grid(30..=33, 50..=55, 0).iter().map(|from| check_paths(from, &targets, &extra, &extra)).sum();
        prop_assert!(found > 0);
    }
}

#[test]
fn a_long_jump_passes_through_the_newest_patches_talos_first() {
    assert_eq!(
        path("1.10.2/1.32.3", "1.13.4/1.36.1").unwrap(),
        "1.10.9/1.32.3 1.11.6/1.32.3 1.12.11/1.32.3 1.13.4/1.32.3 1.13.4/1.33.13 1.13.4/1.34.12 \
         1.13.4/1.35.9 1.13.4/1.36.1"
    );
    assert_eq!(
        path("1.10.9/1.28.3", "1.12.1/1.30.2").unwrap(),
        "1.10.9/1.29.14 1.11.6/1.29.14 1.11.6/1.30.2 1.12.1/1.30.2"
    );
}

#[test]
fn a_move_of_one_minor_is_one_hop_and_no_move_is_none() {
    assert_eq!(path("1.12.1/1.34.1", "1.13.2/1.34.1").unwrap(), "1.13.2/1.34.1");
    assert_eq!(path("1.12.1/1.34.1", "1.12.1/1.35.0").unwrap(), "1.12.1/1.35.0");
    assert_eq!(path("1.13.9/1.36.1", "1.14.0-rc.1/1.36.1").unwrap(), "1.14.0-rc.1/1.36.1");
    assert_eq!(path("1.2.1/1.20.1", "1.2.1/1.20.1").unwrap(), "");
}

#[test]
fn an_unsupported_start_is_left_by_the_first_hop() {
    assert_eq!(path("1.10.2/1.34.1", "1.12.1/1.34.1").unwrap(), "1.11.6/1.34.1 1.12.1/1.34.1");
    assert!(path("1.10.2/1.27.1", "1.12.1/1.30.1").unwrap().starts_with("1.10.2/1.28.15 1.10.9/1.28.15 "));
}

#[test]
fn each_unsafe_move_has_its_own_refusal() {
    use Refusal::*;
    let refusal = |from, to| path(from, to).unwrap_err();
    assert!(
        matches!(refusal("1.11.6/1.34.1", "1.11.6/1.36.0"), NeedsTalos { needed, .. } if needed == "1.13")
    );
    assert!(matches!(refusal("1.12.6/1.30.1", "1.13.9/1.30.1"), KubernetesUnsupported { .. }));
    assert!(matches!(refusal("1.12.6/1.34.1", "1.12.5/1.34.1"), Downgrade { .. }));
    assert!(matches!(refusal("1.12.6/1.34.1", "1.13.5/1.34.0"), KubernetesDowngrade { .. }));
    assert_eq!(refusal("1.13.9/1.36.1", "1.15.0/1.36.1"), UnknownTalos { minor: "1.15".into() });
    assert_eq!(refusal("1.7.7/1.30.1", "1.8.4/1.30.1"), UnknownTalos { minor: "1.7".into() });
    assert!(matches!(refusal("1.13.9/1.36.1", "1.14.0/1.18446744073709551615.0"), UnknownKubernetes { .. }));
    assert!(matches!(refusal("1.13.9/0.36.1", "1.13.9/1.36.1"), NoPath { .. }));
    assert!(matches!(refusal("1.10.2/1.35.1", "1.13.9/1.35.1"), NoPath { .. }));
}

#[test]
fn the_spec_extends_and_overrides_the_table() {
    let newer = json!({"talos": "1.15", "kubernetesMin": "1.33", "kubernetesMax": "1.39"});
    let mut extra = table(json!({"talos": [newer]}));
    assert_eq!(knows(&version("1.15.0"), &extra), Ok(()));
    let refusal = |from, to| path_with(from, to, &extra).unwrap_err();
    assert_eq!(
        refusal("1.13.9/1.36.1", "1.15.0/1.36.1"),
        Refusal::UnknownTalosPatch { minor: "1.14".into() }
    );
    assert_eq!(
        refusal("1.15.0/1.37.0", "1.15.0/1.39.0"),
        Refusal::UnknownKubernetesPatch { minor: "1.38".into() }
    );

    let patched =
        json!({"talos": "1.14", "latestPatch": "v1.14.3", "kubernetesMin": "1.36", "kubernetesMax": "1.37"});
    extra = table(json!({"talos": [newer, patched], "kubernetes": ["v1.37.8"]}));
    extra.validate().unwrap();
    assert_eq!(
        path_with("1.13.9/1.36.1", "1.15.0/1.38.0", &extra).unwrap(),
        "1.14.3/1.36.1 1.15.0/1.36.1 1.15.0/1.37.8 1.15.0/1.38.0"
    );
    let narrowed = supports(&version("1.14.0"), &version("1.35.0"), &extra);
    assert!(matches!(narrowed, Err(Refusal::KubernetesUnsupported { .. })));
}

#[test]
fn a_faulty_table_is_refused_by_field() {
    let good = json!({"talos": "1.15", "kubernetesMin": "1.33", "kubernetesMax": "1.38"});
    for (field, value) in
        [("talos", "1.15.0"), ("kubernetesMin", "1.39"), ("kubernetesMax", "x"), ("latestPatch", "1.14.1")]
    {
        let mut release = good.clone();
        release[field] = value.into();
        let error = table(json!({"talos": [release]})).validate().unwrap_err().to_string();
        assert!(error.starts_with(&format!("talos[0].{field}: ")), "{error}");
    }
    assert!(table(json!({"talos": [good, good]})).validate().unwrap_err().to_string().contains("talos"));
    assert!(
        table(json!({"kubernetes": ["1.38.1", "1.38.2"]}))
            .validate()
            .unwrap_err()
            .to_string()
            .contains("1.38")
    );
}
