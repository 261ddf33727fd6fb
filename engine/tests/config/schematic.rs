//! Schematic files, and the ids that the Image Factory gives them.

use driftlog_engine::config::SchematicFile;

#[test]
fn the_id_is_the_factorys() {
    let cases = include_str!("schematic-ids.txt").lines().skip(1).map(|line| line.split_once(' ').unwrap());
    for (id, text) in cases {
        let file = SchematicFile::parse(text.as_bytes()).unwrap();
        assert_eq!(file.id().to_string(), id, "{}", file.text());
    }
}

#[test]
fn comments_order_and_line_ends_do_not_change_it() {
    let text = "\u{feff}---\r\n# For the Pi\r\ncustomization:\r\n  extraKernelArgs: []\r\noverlay:\r\n  name: \"rpi_generic\"\r\n  image: siderolabs/sbc-raspberrypi\r\n";
    let id = SchematicFile::parse(text.as_bytes()).unwrap().id();
    assert_eq!(id.to_string(), "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9");
}

#[test]
fn what_the_factory_would_refuse_and_what_is_half_written_is_refused() {
    for (text, named) in [
        ("", "empty"),
        ("customization:\n", "empty"),
        ("customization:\n  systemExtension: {}", "line 2"),
        ("customization: {systemExtensions: {officialExtensions: a}}", "officialExtensions"),
        ("customization: {meta: [{key: 256}]}", "meta.key"),
        ("customization: {bootloader: lilo}", "bootloader"),
        ("customization: {extraKernelArgs: ['{{ .Args }}']}", "template"),
        ("[a]", "a map"),
    ] {
        let refusal = SchematicFile::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(named), "{text}: {refusal}");
    }
}
