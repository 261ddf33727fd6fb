use driftlog_engine::spec::{Declaration, parse_file};

const HEAD: &str = "apiVersion: driftlog.dev/v1alpha1\nkind: TalosCluster\nmetadata: {name: home}\n";

fn read(text: impl AsRef<[u8]>) -> Declaration {
    parse_file(text.as_ref()).unwrap().clusters.remove("home").unwrap()
}

fn with_spec(spec: &str) -> String {
    format!("{HEAD}spec:\n  {}\n", spec.replace('\n', "\n  "))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean =
        with_spec("talosVersion: v1.13.9\nrollout: {maxUnavailable: 2, settle: 90s, drainTimeout: 90s}");
    let utf16: Vec<u8> =
        [0xff, 0xfe].into_iter().chain(clean.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    assert_eq!(read(utf16), read(&clean));
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# mine\n---\n---\n{clean}---\n# nothing\n...\n"),
        clean.replace("v1.13.9", "1.13.9 # pinned"),
        clean.replace("settle: 90s, drainTimeout: 90s", "settle: &wait 1m30s, drainTimeout: *wait"),
        clean.replace("maxUnavailable: 2", "<<: {maxUnavailable: \"2\"}"),
        clean.replace("{name: home}", "{name: home, namespace: x, labels: {a: b}, generation: 3}")
            + "status: {anything: [1]}\n",
        format!("{}{HEAD}", clean.replace(HEAD, "")),
        clean.clone() + "  drift:\n  overrides:\n  kubeconfig:\n",
    ] {
        assert_eq!(read(&saved), read(&clean), "{saved}");
    }
}

#[test]
fn bad_input_is_refused_with_its_place_and_cause() {
    let policy = "---\napiVersion: driftlog.dev/v1alpha1\nkind: UpgradePolicy\nmetadata: {name: u}\nspec: {clusterRef: {name: other}}";
    for (text, words) in [
        (with_spec("talosVersion: 1.10"), &["line 5", "`1.10`"][..]),
        (
            with_spec("paused: false\ntalosVerison: v1.13.9"),
            &["line 6", "talosVerison", "Did you mean `talosVersion`?"],
        ),
        (with_spec("colour: red"), &["line 5", "colour", "talosVersion", "kubernetesVersion"]),
        (with_spec("windows: [{name: a, start: '0 0 2 * * 6', durationMinutes: 60}]"), &["line 5", "start"]),
        (with_spec("hooks: {afterNode: {timeout: 1m}}"), &["spec.hooks.afterNode", "command"]),
        (with_spec("talosVersion: v1.13.9\ntalosVersion: v1.12.6"), &["line 6", "talosVersion"]),
        (with_spec("rollout: {settle: 30}"), &["line 5", "`30`", "30s"]),
        (with_spec("rollout: {maxUnavailable: 0}"), &["line 5", "maxUnavailable"]),
        (with_spec("rollout: {maxUnavailable: 150%}"), &["line 5", "100%"]),
        (with_spec("rollout: {maxRetry: 0}"), &["TalosCluster home", "spec.rollout.maxRetry"]),
        (with_spec("schematic: abc"), &["line 5", "64"]),
        (with_spec("installer: ghcr.io/siderolabs/installer:v1.13.9"), &["line 5", "installer"]),
        (
            with_spec("talosVersion: 1.14.0\ninstaller: ghcr.io/siderolabs/installer"),
            &["spec.installer", "1.14"],
        ),
        (with_spec("overrides: [{selector: {}, talosVersion: 1.13.9}]"), &["overrides[0].selector"]),
        (with_spec("paused: true").replace("home", "\"Home\\e[2J\""), &["line 3", "metadata.name"]),
        (with_spec("paused: true").replace("driftlog.dev/v1alpha1", "v1"), &["line 1", "apiVersion"]),
        (with_spec("paused: true").replace("TalosCluster", "Pod"), &["line 2", "TalosCluster"]),
        ([with_spec("paused: true"), with_spec("paused: false")].join("---\n"), &["home"]),
        (with_spec("paused: true") + policy, &["UpgradePolicy u", "`other`"]),
        (HEAD.to_owned(), &["spec"]),
        ("# nothing\n".to_owned(), &["TalosCluster"]),
        (format!("{HEAD}status: {}", "[".repeat(5000)), &["line 4"]),
        ("#".repeat(17 << 20), &["16 MiB"]),
    ] {
        let error = parse_file(text.as_bytes()).unwrap_err().to_string();
        assert!(
            words.iter().all(|word| error.contains(word)) && !error.contains('\x1b'),
            "{words:?}: {error}"
        );
    }
}

#[test]
fn a_spec_before_its_kind_keeps_its_text_or_is_refused_with_its_field() {
    let early = |word: &str| format!("spec: {{hooks: {{afterNode: {{command: [echo, {word}]}}}}}}\n{HEAD}");
    for word in ["1.10", "yes", "0x10"] {
        let error = parse_file(early(word).as_bytes()).unwrap_err().to_string();
        assert!(error.contains("spec.hooks.afterNode.command[1]") && error.contains("home"), "{error}");
        let in_order = with_spec(&format!("hooks: {{afterNode: {{command: [echo, {word}]}}}}"));
        assert_eq!(read(early(&format!("'{word}'"))), read(in_order));
    }
}

#[test]
fn a_version_move_is_checked_against_the_older_file() {
    let refusals = |older: &str, newer: &str| {
        read(with_spec(newer)).refusals(Some(&read(with_spec(older)).spec)).join("; ")
    };
    assert_eq!(refusals("talosVersion: 1.12.6", "talosVersion: 1.13.9"), "");
    assert_eq!(
        refusals(
            "talosVersion: 1.10.2\nkubernetesVersion: 1.32.1",
            "talosVersion: 1.13.9\nkubernetesVersion: 1.36.1"
        ),
        ""
    );
    assert!(refusals("kubernetesVersion: 1.34.1", "kubernetesVersion: 1.33.1").contains("v1.33.1"));
    let extended = "talosVersion: 1.15.0\ncompatibility: {talos: [{talos: '1.15', kubernetesMin: '1.33', kubernetesMax: '1.38'}]}";
    assert_eq!(refusals("talosVersion: 1.14.0", extended), "");
    assert!(refusals("talosVersion: 1.12.6", "talosVersion: 1.12.5").contains("allowDowngrade"));
    assert!(refusals("paused: true", "talosVersion: 1.13.9\nkubernetesVersion: 1.37.0").contains("1.36"));
    let pinned = "talosVersion: 1.13.9\noverrides: [{selector: {names: [a]}, talosVersion: 1.14.0}]";
    assert!(refusals(pinned, "talosVersion: 1.13.9").contains("allowDowngrade"));
}
