//! A node's hostname and static addresses, which no two nodes may share.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    Config,
    document::{LINK_KINDS, VIP_KINDS},
    node::Node,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub hostname: Option<String>,
    /// The static addresses, sorted and without prefix length. Virtual IPs, localhost and link-local
    /// addresses are left out, because nodes share those on purpose.
    pub addresses: Vec<String>,
}

impl Config {
    pub fn identity(&self) -> Identity {
        let v1alpha1 = &self.v1alpha1.body;
        let hostname = self.of_kind("HostnameConfig").find_map(|body| body.text_at("hostname"));
        let hostname = hostname.or_else(|| v1alpha1.text_at("machine.network.hostname"));

        let mut own = Vec::new();
        let mut shared = Vec::new();
        for interface in v1alpha1.items_at("machine.network.interfaces") {
            for link in std::iter::once(interface).chain(interface.items_at("vlans")) {
                own.extend(link.items_at("addresses").iter().chain(link.get("cidr")));
                shared.extend(link.at("vip.ip"));
            }
        }
        for link in LINK_KINDS.iter().flat_map(|kind| self.of_kind(kind)) {
            let addresses = link.items_at("addresses").iter().chain(link.items_at("peer.addresses"));
            own.extend(addresses.filter_map(|entry| entry.get("address")));
        }
        shared.extend(VIP_KINDS.iter().flat_map(|kind| self.of_kind(kind)).filter_map(|vip| vip.get("name")));

        let (own, shared) = (addresses(&own), addresses(&shared));
        let addresses = own.difference(&shared).filter(|address| !is_local(address)).map(IpAddr::to_string);
        Identity { hostname: hostname.map(str::to_owned), addresses: addresses.collect() }
    }
}

fn addresses(nodes: &[&Node]) -> BTreeSet<IpAddr> {
    let address = |node: &&Node| node.text()?.split('/').next()?.parse::<IpAddr>().ok();
    nodes.iter().filter_map(address).map(|address| address.to_canonical()).collect()
}

fn is_local(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => *address == std::net::Ipv4Addr::LOCALHOST || address.is_link_local(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local(),
    }
}
