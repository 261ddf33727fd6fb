use driftlog_engine::config::{Config, Patch};
use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};

use crate::*;

/// Flow YAML whose keys can be written in any order.
#[derive(Clone, Debug)]
enum Tree {
    Scalar(String),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    fn yaml(&self, shuffle: &mut fastrand::Rng) -> String {
        match self {
            Tree::Scalar(text) => text.clone(),
            Tree::List(items) => {
                format!("[{}]", items.iter().map(|item| item.yaml(shuffle)).collect::<Vec<_>>().join(", "))
            }
            Tree::Map(map) => {
                let mut entries: Vec<_> =
                    map.iter().map(|(key, value)| format!("{key}: {}", value.yaml(shuffle))).collect();
                shuffle.shuffle(&mut entries);
                format!("{{{}}}", entries.join(", "))
            }
        }
    }
}

type Trees = BoxedStrategy<Tree>;

fn one_of(texts: &'static [&'static str]) -> Trees {
    select(texts).prop_map(|text| Tree::Scalar(text.to_owned())).boxed()
}

fn list(item: Trees) -> Trees {
    vec(item, 0..3).prop_map(Tree::List).boxed()
}

/// Each field is there or not. A leading `!` marks one that always is.
fn section(fields: Vec<(&'static str, Trees)>) -> Trees {
    let fields = fields.into_iter().map(|(name, value)| {
        (any::<bool>(), value).prop_map(move |(present, value)| {
            (present || name.starts_with('!')).then(|| (name.trim_start_matches('!').to_owned(), value))
        })
    });
    fields.collect::<Vec<_>>().prop_map(|fields| Tree::Map(fields.into_iter().flatten().collect())).boxed()
}

fn text() -> Trees {
    one_of(&["a", "'a'", "b", "5", "'5'", "1.10", "0", "''", "~", "true", "off", "\"a\\nb\"", "'a: #'"])
}

fn free() -> Trees {
    let nest =
        |inner: Trees| prop_oneof![list(inner.clone()), section(vec![("a", inner.clone()), ("b", inner)])];
    section(vec![("a", text().prop_recursive(3, 8, 2, nest).boxed())])
}

/// The documents of a patch, from few enough values that two often overlap.
fn documents() -> impl Strategy<Value = Vec<Tree>> {
    let number = || one_of(&["0", "8", "0o10", "9"]);
    let strings = || section(vec![("a", text()), ("b", text())]);
    let interface =
        section(vec![("interface", one_of(&["a", "b"])), ("mtu", number()), ("addresses", list(text()))]);
    let machine = section(vec![
        ("certSANs", list(text())),
        ("nodeLabels", strings()),
        ("files", list(section(vec![("content", text()), ("permissions", number())]))),
        ("time", section(vec![("disabled", one_of(&["no", "false", "true"])), ("servers", list(text()))])),
        ("kubelet", section(vec![("extraConfig", free()), ("extraArgs", strings())])),
        ("network", section(vec![("hostname", text()), ("interfaces", list(interface))])),
        ("future", free()),
    ]);
    let plugin = section(vec![("!name", one_of(&["a", "b"])), ("configuration", free())]);
    let api_server = section(vec![("admissionControl", list(plugin)), ("auditPolicy", free())]);
    let v1alpha1 =
        section(vec![("!machine", machine), ("cluster", section(vec![("apiServer", api_server)]))]);
    let other = move |name| {
        section(vec![
            ("!apiVersion", one_of(&["v1alpha1"])),
            ("!kind", one_of(&["LinkConfig", "KubeAuthorizerConfig", "Future"])),
            ("!name", one_of(name)),
            ("mtu", number()),
        ])
    };
    (v1alpha1, Just(vec![&["a"][..], &["b"][..]]).prop_shuffle(), 0..3usize)
        .prop_flat_map(move |(v1alpha1, names, count)| {
            (Just(v1alpha1), names.into_iter().take(count).map(other).collect::<Vec<_>>())
        })
        .prop_map(|(v1alpha1, others)| [vec![v1alpha1], others].concat())
}

fn yaml(documents: &[Tree], seed: u64) -> String {
    let mut shuffle = fastrand::Rng::with_seed(seed);
    documents.iter().map(|document| format!("---\n{}\n", document.yaml(&mut shuffle))).collect()
}

/// A map of one awkward string in each style that can hold it, as a key too.
fn awkward_strings() -> impl Strategy<Value = String> {
    "[a #:'\"\\\\\t\n\n\u{85}\u{2028}é|>&*!%@`,?{}\\[\\]-]{0,8}".prop_map(|text| {
        let quoted: String = text.chars().map(|c| format!("\\u{:04x}", u32::from(c))).collect();
        let lines = text.replace(['\u{85}', '\u{2028}'], "").replace('\n', "\n    ");
        format!("  \"k{quoted}\": \"{quoted}\"\n  kept: |2+\n    {lines}\n  cut: |2-\n    {lines}\n")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rewriting_and_shuffling_keep_the_hash(documents in documents(), seed: u64) {
        let original = config(&yaml(&documents, 0));
        let rewritten = config(&original.to_yaml());
        prop_assert_eq!(rewritten.hash(), original.hash());
        prop_assert_eq!(rewritten.to_yaml(), original.to_yaml());
        prop_assert_eq!(config(&yaml(&documents, seed)).hash(), original.hash());
    }

    #[test]
    fn rendering_does_not_depend_on_key_order(documents in documents(), seed: u64) {
        let rendered = worker(&yaml(&documents, 0));
        prop_assert_eq!(config(&worker(&yaml(&documents, seed)).to_yaml()).hash(), rendered.hash());
    }

    #[test]
    fn a_diff_is_empty_exactly_when_the_hashes_agree(documents in documents(), line: prop::sample::Index) {
        // One line less is often a change of spelling alone.
        let whole = worker(&yaml(&documents, 0));
        let text = whole.to_yaml();
        let mut lines: Vec<&str> = text.lines().collect();
        lines.remove(line.index(lines.len()));
        let shorter = Config::parse(lines.join("\n").as_bytes()).ok();
        for other in shorter.into_iter().chain([config(WORKER), config(&text)]) {
            prop_assert_eq!(whole.diff(&other).is_empty(), whole.hash() == other.hash());
            prop_assert_eq!(whole == other, whole.hash() == other.hash());
            prop_assert_eq!(whole.diff(&other).len(), other.diff(&whole).len());
        }
    }

    #[test]
    fn a_split_gives_every_node_back(shared in documents(), own in vec(documents(), 1..4)) {
        let class = worker(&yaml(&shared, 0));
        split::round_trip(&own.iter().map(|own| patched(&class, &yaml(own, 0))).collect::<Vec<_>>());
    }

    #[test]
    fn any_string_survives_being_written(strings in awkward_strings()) {
        let original = config(&format!("machine:\n{strings}"));
        prop_assert_eq!(config(&original.to_yaml()), original);
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_consistently(at: prop::sample::Index, damage in "[ -~\t\n]{1,4}") {
        let mut text = include_str!("spellings.yaml").to_owned();
        text.insert_str(at.index(text.len()), &damage);
        let as_patch = Patch::parse(text.as_bytes()).and_then(|patch| config(WORKER).patched(&patch));
        for read in [Config::parse(text.as_bytes()), as_patch].into_iter().flatten() {
            prop_assert_eq!(config(&read.to_yaml()), read);
        }
    }
}

#[test]
fn talos_reads_any_written_string_as_it_was() {
    let (strategy, mut runner) = (awkward_strings(), TestRunner::deterministic());
    let mut pod = || format!("-\n{}", strategy.new_tree(&mut runner).unwrap().current());
    let pods: String = (0..300).map(|_| pod()).collect();
    let indented: String = pods.split_terminator('\n').map(|line| format!("  {line}\n")).collect();
    let original = format!("version: v1alpha1\nmachine:\n  pods:\n{indented}");
    assert_eq!(talosctl::reencoded(&config(&original).to_yaml()), talosctl::reencoded(&original));
}

#[test]
fn random_patches_merge_as_in_talosctl() {
    let (strategy, mut runner) = (documents(), TestRunner::deterministic());
    let v1alpha1 = || yaml(&strategy.new_tree(&mut runner).unwrap().current()[..1], 0);
    let known = std::iter::repeat_with(v1alpha1).filter(|patch| !patch.contains("future"));
    let mut compared = 0;
    for patches in known.take(3 * 12).collect::<Vec<_>>().chunks(3) {
        let patches: Vec<&str> = patches.iter().map(String::as_str).collect();
        // talosctl gives up where a free-form value changes its type.
        if let Ok(theirs) = talosctl::patch(CONTROL_PLANE, &patches) {
            let ours = patches.iter().fold(config(CONTROL_PLANE), |config, patch| patched(&config, patch));
            assert_same(&ours, &config(&theirs), &format!("{}{theirs}", patches.concat()));
            compared += 1;
        }
    }
    assert!(compared >= 8, "only {compared} cases were compared");
}
