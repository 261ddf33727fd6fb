//! The contents of a machine's COSI resources, each as protobuf and as YAML.

use std::{net::Ipv4Addr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_proto::{
    common::{NetIp, PemEncodedCertificate, PemEncodedCertificateAndKey},
    machine::MachineStatusEvent,
    resource::config::{MachineConfigSpec, MachineType, MachineTypeSpec},
    talos::resource::definitions::{cluster, enums, etcd, extensions, k8s, runtime, secrets},
};
use prost::Message;
use semver::Version;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Machine,
    catalog::{self, Kind},
    config::{CLUSTER_NAME, Config},
    image::EMPTY_SCHEMATIC,
};

pub(crate) struct Spec {
    pub proto: Vec<u8>,
    pub yaml: Yaml,
}

pub(crate) enum Yaml {
    /// Encoded only when somebody asks, which few do.
    Of(Value),
    Text(String),
}

pub(super) fn spec(proto: &impl Message, yaml: Value) -> Arc<Spec> {
    Arc::new(Spec { proto: proto.encode_to_vec(), yaml: Yaml::Of(yaml) })
}

/// Everything that stays the same throughout a boot.
pub(crate) fn fixed(machine: &Machine) -> Vec<(Kind, String, Arc<Spec>)> {
    let Machine { node_id, cluster_id, boot, .. } = machine;
    let (flavour, version) = (&boot.system.flavour, format!("v{}", machine.version()));
    let mut all = Vec::new();
    let mut add = |kind: Kind, id: &str, spec| {
        let needs_config = [catalog::MACHINE_TYPE, catalog::IDENTITY, catalog::INFO].contains(&kind);
        if kind.exists_in(machine.version()) && !(needs_config && boot.unconfigured) {
            all.push((kind, id.to_owned(), spec));
        }
    };

    let role = if machine.plan.control_plane { MachineType::ControlPlane } else { MachineType::Worker };
    let proto = MachineTypeSpec { machine_type: role.into() };
    add(catalog::MACHINE_TYPE, "machine-type", spec(&proto, role_name(machine.plan.control_plane).into()));
    let proto = cluster::IdentitySpec { node_id: node_id.clone() };
    add(catalog::IDENTITY, "local", spec(&proto, json!({"nodeId": node_id})));
    let proto = cluster::InfoSpec { cluster_id: cluster_id.clone(), cluster_name: CLUSTER_NAME.into() };
    add(
        catalog::INFO,
        "current",
        spec(&proto, json!({"clusterId": cluster_id, "clusterName": CLUSTER_NAME})),
    );
    let proto = runtime::PlatformMetadataSpec { platform: flavour.platform.clone(), ..Default::default() };
    add(catalog::PLATFORM, "platformmetadata", spec(&proto, json!({"platform": flavour.platform})));
    add(catalog::SECURITY, "securitystate", security(machine));
    let proto = runtime::KernelCmdlineSpec { cmdline: machine.cmdline().join(" ") };
    add(catalog::KERNEL_CMDLINE, "cmdline", spec(&proto, json!({"cmdline": proto.cmdline})));
    let proto = runtime::BootIdSpec { boot_id: boot.id.clone() };
    add(catalog::BOOT_ID, "boot-id", spec(&proto, json!({"bootID": boot.id})));

    let mut yaml = json!({"version": version});
    let mut proto = runtime::VersionSpec { version, name: String::new() };
    if machine.version().minor >= 13 {
        proto.name = "Talos".into();
        yaml["name"] = "Talos".into();
    }
    add(catalog::VERSION, "version", spec(&proto, yaml));

    if let Some(schematic) = &flavour.schematic {
        // Only the lab's own factory knows what a schematic asks for. Any other but the empty one brings iscsi-tools.
        let names = match machine.factory.as_ref().and_then(|factory| factory.get(schematic)) {
            Some(known) => known.extensions().to_vec(),
            None => Vec::from_iter((schematic != EMPTY_SCHEMATIC).then(|| "iscsi-tools".to_owned())),
        };
        let chosen = names.iter().map(|name| extensions::Metadata {
            name: name.trim_start_matches("siderolabs/").into(),
            version: "v0.2.0".into(),
            author: "Sidero Labs".into(),
            ..Default::default()
        });
        let own = schematic_extension(machine, schematic);
        let (factory, url) = own.author.rsplit_once(" (").unwrap_or((&own.author, ""));
        let proto = runtime::ImageFactorySchematicSpec {
            schematic_id: schematic.clone(),
            flavor: factory.into(),
            apiurl: url.trim_end_matches(')').into(),
        };
        for (position, metadata) in chosen.chain([own]).enumerate() {
            add(catalog::EXTENSION, &position.to_string(), extension(position, metadata));
        }
        let yaml = json!({"schematicId": schematic, "flavor": proto.flavor, "apiUrl": proto.apiurl});
        add(catalog::SCHEMATIC, "image-factory-schematic", spec(&proto, yaml));
    }
    for kind in Kind::all_in(machine.version()) {
        add(catalog::DEFINITION, &kind.name.to_lowercase(), definition(kind, machine.version()));
    }
    all
}

fn role_name(control_plane: bool) -> &'static str {
    if control_plane { "controlplane" } else { "worker" }
}

pub(crate) fn etcd_member(id: u64) -> Arc<Spec> {
    let proto = etcd::MemberSpec { member_id: format!("{id:016x}") };
    spec(&proto, json!({"memberID": proto.member_id}))
}

/// A worker's has no issuing authority.
pub(crate) fn os_root(config: &Config) -> Arc<Spec> {
    let (authorities, token) = (config.authorities(), config.token());
    let issuing = (!authorities.key.is_empty()).then_some((&authorities.certificate, &authorities.key));
    let encoded = |pem: &str| BASE64_STANDARD.encode(pem);
    let yaml = json!({
        "issuingCA": issuing.map(|(crt, key)| json!({"crt": encoded(crt), "key": encoded(key)})),
        "acceptedCAs": authorities.trusted().map(|crt| json!({"crt": encoded(crt)})).collect::<Value>(),
        "token": token,
    });
    let proto = secrets::OsRootSpec {
        issuing_ca: issuing.map(|(crt, key)| PemEncodedCertificateAndKey {
            crt: crt.clone().into(),
            key: key.clone().into(),
        }),
        accepted_c_as: authorities.trusted().map(|crt| PemEncodedCertificate { crt: crt.into() }).collect(),
        token,
    };
    spec(&proto, yaml)
}

pub(crate) fn nodename(hostname: &str, skip_node_registration: bool) -> Arc<Spec> {
    let proto =
        k8s::NodenameSpec { nodename: hostname.into(), hostname_version: "1".into(), skip_node_registration };
    spec(
        &proto,
        json!({"nodename": hostname, "hostnameVersion": "1", "skipNodeRegistration": skip_node_registration}),
    )
}

/// From 1.12 the YAML is one string that holds the config; before, it is the config.
pub(crate) fn machine_config(machine: &Machine, config: &Config) -> Arc<Spec> {
    let text = config.text.clone();
    let proto = MachineConfigSpec { yaml_marshalled: text.clone().into() }.encode_to_vec();
    let yaml = if machine.version().minor >= 12 { Yaml::Of(text.into()) } else { Yaml::Text(text) };
    Arc::new(Spec { proto, yaml })
}

fn security(machine: &Machine) -> Arc<Spec> {
    let flavour = &machine.boot.system.flavour;
    let mut proto = runtime::SecurityStateSpec {
        secure_boot: flavour.secure_boot,
        booted_with_uki: machine.plan.boots_uki && machine.version().minor >= 10,
        ..Default::default()
    };
    let mut yaml = json!({"secureBoot": proto.secure_boot});
    if proto.booted_with_uki {
        yaml["bootedWithUKI"] = true.into();
    }
    if proto.secure_boot {
        let pairs: Vec<_> =
            Sha256::digest(flavour.registry()).iter().map(|byte| format!("{byte:02X}")).collect();
        proto.uki_signing_key_fingerprint = pairs.join(":");
        yaml["ukiSigningKeyFingerprint"] = pairs.join(":").into();
    }
    spec(&proto, yaml)
}

/// The extension by which a factory marks the images that it builds.
fn schematic_extension(machine: &Machine, id: &str) -> extensions::Metadata {
    let known = machine.schematics.get(id).cloned().unwrap_or_default();
    let registry = machine.boot.system.flavour.registry();
    let mut metadata = extensions::Metadata {
        name: "schematic".into(),
        version: id.into(),
        author: known.author.unwrap_or_else(|| format!("Image Factory (https://{registry})")),
        ..Default::default()
    };
    if !known.extra_kernel_args.is_empty() {
        metadata.extra_info =
            format!("customization:\n    extraKernelArgs: {}\n", json!(known.extra_kernel_args));
    }
    metadata
}

fn extension(position: usize, metadata: extensions::Metadata) -> Arc<Spec> {
    let image = format!("{position}.sqsh");
    let mut yaml = json!({"name": metadata.name, "version": metadata.version, "author": metadata.author});
    if !metadata.extra_info.is_empty() {
        yaml["extraInfo"] = json!(metadata.extra_info);
    }
    let yaml = json!({"image": image, "metadata": yaml});
    spec(&extensions::Layer { image, metadata: Some(metadata) }, yaml)
}

fn definition(kind: Kind, talos: &Version) -> Arc<Spec> {
    let proto = kind.definition(talos);
    let columns =
        proto.print_columns.iter().map(|column| json!({"name": column.name, "jsonPath": column.json_path}));
    let yaml = json!({
        "type": proto.resource_type,
        "displayType": proto.display_type,
        "defaultNamespace": proto.default_namespace,
        "aliases": proto.aliases,
        "allAliases": proto.all_aliases,
        "printColumns": columns.collect::<Value>(),
        "sensitivity": if kind.is_sensitive_in(talos) { "sensitive" } else { "" },
    });
    spec(&proto, yaml)
}

pub(crate) fn member_of(machine: &Machine) -> cluster::MemberSpec {
    let control_plane = machine.plan.control_plane;
    let role =
        if control_plane { enums::MachineType::TypeControlPlane } else { enums::MachineType::TypeWorker };
    cluster::MemberSpec {
        node_id: machine.node_id.clone(),
        addresses: vec![NetIp { ip: machine.plan.address.octets().into() }],
        hostname: machine.hostname.clone(),
        machine_type: role.into(),
        operating_system: machine.operating_system(),
        control_plane: control_plane.then_some(cluster::ControlPlane { api_server_port: 6443 }),
    }
}

pub(crate) fn member(member: &cluster::MemberSpec) -> Arc<Spec> {
    let octets =
        member.addresses.iter().filter_map(|address| <[u8; 4]>::try_from(address.ip.as_slice()).ok());
    let mut yaml = json!({
        "nodeId": member.node_id,
        "addresses": octets.map(|octets| Ipv4Addr::from(octets).to_string()).collect::<Value>(),
        "hostname": member.hostname,
        "machineType": role_name(member.control_plane.is_some()),
        "operatingSystem": member.operating_system,
    });
    if let Some(control_plane) = &member.control_plane {
        yaml["controlPlane"] = json!({"port": control_plane.api_server_port});
    }
    spec(member, yaml)
}

pub(crate) fn machine_status(event: &MachineStatusEvent) -> Arc<Spec> {
    let status = event.status.clone().unwrap_or_default();
    let unmet = status.unmet_conditions.iter();
    let yaml = json!({
        "stage": event.stage().as_str_name().to_lowercase(),
        "status": {
            "ready": status.ready,
            "unmetConditions": unmet.map(|c| json!({"name": c.name, "reason": c.reason})).collect::<Value>(),
        },
    });
    let unmet = status
        .unmet_conditions
        .into_iter()
        .map(|c| runtime::UnmetCondition { name: c.name, reason: c.reason });
    let status = runtime::MachineStatusStatus { ready: status.ready, unmet_conditions: unmet.collect() };
    // The event's stages and the resource's have the same numbers.
    spec(&runtime::MachineStatusSpec { stage: event.stage, status: Some(status) }, yaml)
}

pub(crate) fn meta_key(value: &str) -> Arc<Spec> {
    spec(&runtime::MetaKeySpec { value: value.into() }, json!({"value": value}))
}
