//! One cluster's state and readings, joined by machine identity. Every rule reads through this.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    Compared, Comparison, DeclaredConfig, DeclaredError, Index, KnownNode, KubernetesNode, KubernetesReading,
    Lease, LeaseWrite, Machine, MachineStage, Outage, Readings, Seen,
};
use crate::{
    config::Config,
    log::{Anchor, Hold, Step},
    model::{Health, NodeId, Role, Seq, Span, Time, Version, bounded_name, sha256_hex},
    spec::{ConfigInput, LeaseNeed, OperationSpec, RolloutPolicy},
    state::{Attempt, Cluster, Node, NodeRun, Operation, State},
    talos::Wanted,
};

#[derive(Clone)]
pub(crate) struct View<'a> {
    pub name: &'a str,
    pub state: &'a State,
    pub cluster: &'a Cluster,
    pub readings: &'a Readings,
    pub now: Time,

    pub kubernetes: Option<&'a KubernetesReading>,

    /// Kubernetes is down, and this is the view of a repair that does not wait for it.
    pub without_kubernetes: bool,
    /// The configs to compare with, if not the declared ones.
    pub input: Option<ConfigInput>,
    /// The stages are planned ahead and not recorded, so no operation knows which nodes they have covered.
    pub is_rehearsal: bool,

    pub index: Rc<Index<'a>>,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, name: &'a str, readings: &'a Readings, now: Time) -> Option<Self> {
        let cluster = state.clusters.get(name)?;
        let kubernetes = readings.kubernetes.as_ref().and_then(|sample| sample.result.as_ref().ok());
        let index = Rc::new(Index::new(cluster, readings, kubernetes));
        Some(Self {
            name,
            state,
            cluster,
            readings,
            now,
            kubernetes,
            without_kubernetes: false,
            input: None,
            is_rehearsal: false,
            index,
        })
    }

    /// The view for a repair or a background operation, which may go on while Kubernetes is down.
    pub fn concurrent(&self, action: &OperationSpec) -> Self {
        Self {
            without_kubernetes: action.policy().lease != LeaseNeed::Always && self.kubernetes.is_none(),
            ..self.with_input(action)
        }
    }

    pub fn with_input(&self, action: &OperationSpec) -> Self {
        Self { input: action.config_input(), ..self.clone() }
    }

    pub fn acts_by_itself(&self) -> bool {
        !self.readings.commands_only && self.cluster.deletion.is_none()
    }

    pub fn node_named(&self, name: &str) -> Option<(&'a NodeId, &'a Node)> {
        self.cluster.nodes.iter().find(|(_, node)| node.facts.name == name)
    }

    /// `None` if there are none, or they have yet to be read.
    pub fn configs(&self) -> Option<&'a Result<std::sync::Arc<DeclaredConfig>, DeclaredError>> {
        match &self.input {
            Some(input) => self.readings.offers.get(input).map(|offer| &offer.config),
            None => self.readings.declared_config.as_ref(),
        }
    }

    pub fn rollout(&self) -> &'a RolloutPolicy {
        &self.cluster.spec.rollout
    }

    pub fn machine(&self, id: &NodeId) -> Option<&'a Machine> {
        self.seen(id).map(|seen| seen.machine)
    }

    pub fn seen(&self, id: &NodeId) -> Option<&Seen<'a>> {
        self.index.machines.get(id)
    }

    /// The machines that answered, by address.
    pub fn answering(&self) -> impl Iterator<Item = &Seen<'a>> {
        self.index.machines.values()
    }

    /// Like `cluster.nodes.get`, but faster, for a rule that asks about every node.
    pub fn node(&self, id: &NodeId) -> Option<&'a Node> {
        self.known(id).map(|known| known.node)
    }

    /// The node with its readings, if the log knows it.
    pub fn known(&self, id: &NodeId) -> Option<&KnownNode<'a>> {
        self.index.nodes.get(id)
    }

    /// Every node that the log knows, with its readings, sorted by id.
    pub fn known_nodes(&self) -> impl Iterator<Item = &KnownNode<'a>> {
        self.index.nodes.values()
    }

    pub fn is_in_flight(&self, id: &NodeId) -> bool {
        self.index.in_flight.contains(id)
    }

    /// A call that installs, reboots or removes it may be on its way, though no reading shows that yet.
    pub fn is_being_changed(&self, id: &NodeId) -> bool {
        self.in_flight()
            .any(|run| run.plan.node == *id && run.attempt.is_some() && run.step().is_some_and(Step::commits))
    }

    pub fn kubernetes_node(&self, name: &str) -> Option<&'a KubernetesNode> {
        self.index.registered.get(name).copied()
    }

    pub fn nodes_of(&self, role: Role) -> impl Iterator<Item = (&'a NodeId, &'a Node)> + use<'a> {
        self.cluster.nodes.iter().filter(move |(_, node)| node.facts.role == role)
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &'a NodeRun> + use<'a> {
        self.cluster.active().flat_map(|operation| operation.in_flight())
    }

    /// Whether both APIs and every recorded node have been asked since the daemon started.
    pub fn has_looked(&self) -> bool {
        self.index.has_looked
    }

    /// Whether newly discovered nodes have been asked too.
    pub fn is_complete(&self) -> bool {
        self.index.is_complete
    }

    pub fn wanted(&self, node: &Node, target: Option<&Version>) -> Option<Wanted> {
        let registered =
            (!self.cluster.spec.overrides.is_empty()).then(|| self.kubernetes_node(&node.facts.name));
        let labels = registered.flatten().map(|found| &found.labels);
        self.cluster.spec.wanted(target, &node.facts.name, node.facts.role, labels)
    }

    /// Gives [`View::wanted`] for one node after another. Without overrides, it is worked out only once.
    pub fn wanted_for_each(&self, target: Option<&Version>) -> impl Fn(&Node) -> Option<Rc<Wanted>> {
        let first = self.cluster.nodes.values().next().filter(|_| self.cluster.spec.overrides.is_empty());
        let for_all = first.and_then(|node| self.wanted(node, target)).map(Rc::new);
        move |node| for_all.clone().or_else(|| self.wanted(node, target).map(Rc::new))
    }

    /// The nodes that a Job for `target` must avoid: those that are down or short of resources, and also the target
    /// and the nodes in flight unless no other node is left.
    pub fn nodes_to_keep_off(&self, target: &str) -> Vec<String> {
        let Some(kubernetes) = self.kubernetes.filter(|_| self.readings.own_node.is_some()) else {
            return Vec::new();
        };
        let unwell = self
            .cluster
            .nodes
            .values()
            .filter(|node| node.health != Health::Ready)
            .map(|node| node.facts.name.as_str());
        let not_ready = kubernetes
            .nodes
            .iter()
            .filter(|(_, node)| !node.ready || !node.pressures.is_empty())
            .map(|(name, _)| name.as_str());
        let down: BTreeSet<&str> = unwell.chain(not_ready).filter(|name| *name != target).collect();
        let busy = self.in_flight().map(|run| run.plan.name.as_str()).chain([target]);
        let all: BTreeSet<&str> = down.iter().copied().chain(busy).collect();
        let has_another = kubernetes.nodes.keys().any(|name| !all.contains(name.as_str()));
        if has_another { all } else { down }.into_iter().map(str::to_owned).collect()
    }

    /// Whether kube-proxy is Talos's, and so driftlog's to upgrade. `None` while no control plane shows its config.
    pub fn manages_proxy(&self) -> Option<bool> {
        let is_rendered = self.index.renders_proxy?;
        Some(is_rendered && !self.kubernetes.is_some_and(|kubernetes| kubernetes.proxy_stays))
    }

    pub fn can_plan(&self) -> bool {
        self.blackouts().is_empty() && self.is_complete()
    }

    fn comparison(&self, id: &NodeId) -> Option<&'a Comparison> {
        self.comparison_of(self.seen(id)?)
    }

    pub fn comparison_of(&self, seen: &Seen<'a>) -> Option<&'a Comparison> {
        match &self.input {
            _ if !self.shows_its_config(seen.machine) => None,
            Some(input) => self.readings.offers.get(input)?.comparisons.get(seen.address),
            None => seen.to_declared,
        }
    }

    /// A booting node can have a default hostname, so the wrong patch would be compared. It is compared only while a
    /// person asks for a repair, because its config may be why the boot is stuck.
    pub fn shows_its_config(&self, machine: &Machine) -> bool {
        let is_asked = || {
            self.cluster
                .operations
                .values()
                .any(|open| open.is_open() && open.by.is_some() && open.request.can_repair())
        };
        let has_its_name =
            || self.cluster.nodes.get(&machine.id).is_some_and(|node| node.facts.name == machine.name);
        machine.stage == MachineStage::Running
            || (machine.stage == MachineStage::Booting && is_asked() && has_its_name())
    }

    /// `None` if the node has no declared config, or either side cannot be read.
    pub fn compared(&self, id: &NodeId) -> Option<&'a Compared> {
        self.comparison(id)?.result.as_ref().ok()?.as_deref()
    }

    /// Whether the node would differ from its declared config if it ran `config`.
    pub fn would_drift_on(&self, id: &NodeId, config: &Config) -> bool {
        let (Some(Ok(declared)), Some(machine)) = (&self.readings.declared_config, self.machine(id)) else {
            return false;
        };
        let node = self.readings.node_inputs.get(id).cloned().unwrap_or_default();
        super::wanted(declared, config, machine, &node)
            .ok()
            .flatten()
            .is_some_and(|(wanted, _)| wanted != *config)
    }

    pub fn has_no_declared_config(&self, id: &NodeId) -> bool {
        self.configs().is_none()
            || self.comparison(id).is_some_and(|comparison| matches!(comparison.result, Ok(None)))
    }

    /// Why the declared configs cannot be used. A patch that names no node is an error, since it is likely misspelt.
    pub fn config_error(&self) -> Option<DeclaredError> {
        let declared = match self.configs()? {
            Ok(declared) => declared,
            Err(why) => return Some(why.clone()),
        };
        let cluster = self.cluster;
        let names = cluster
            .nodes
            .values()
            .map(|node| &node.facts.name)
            .chain(cluster.unidentified.keys())
            .chain(&cluster.departed);
        let named = declared.named_nodes();
        let names: BTreeSet<&String> = names.take_while(|_| !named.is_empty()).collect();
        let stray = named
            .into_iter()
            .find(|(name, _)| !names.contains(name) && !cluster.is_adding(name))
            .filter(|_| self.input.is_none() && self.kubernetes.is_some() && self.is_complete());
        let stray = stray
            .map(|(name, origin)| DeclaredError::NoSuchNode { origin: origin.clone(), node: name.clone() });
        stray.or_else(|| {
            self.answering().find_map(|seen| self.comparison_of(seen)?.result.as_ref().err().cloned())
        })
    }

    pub fn lease(&self) -> Option<&'a Lease> {
        self.kubernetes?.lease.as_ref()
    }

    pub fn own_lease(&self) -> Option<&'a Lease> {
        self.lease().filter(|lease| {
            lease.holder.as_ref() == Some(&self.readings.holder)
                && self.now < lease.renewed + LeaseWrite::DURATION
        })
    }

    /// Whether the Lease does not have the attempt's record yet, which means that its call has not been sent.
    pub fn lease_lacks(&self, attempt: &Attempt) -> bool {
        let is_older = |anchor: &Anchor| anchor.log_id == self.state.log_id && anchor.seq < attempt.seq;
        self.own_lease().is_some_and(|lease| lease.anchor.as_ref().is_none_or(is_older))
    }

    /// The record that cancels the operation, if that counts now. A restore that has begun to wipe would leave
    /// the cluster without etcd, so it goes on for as long as it can.
    pub fn cancellation(&self, operation: &Operation) -> Option<Seq> {
        let order = operation.cancelled?;
        let must_go_on = operation.request.restore().is_some()
            && self.may_have_wiped(operation)
            && !self.cluster.has_stopped(operation);
        (!must_go_on).then_some(order)
    }

    /// A daemon that runs for one command leaves every other operation as it is, except to put the nodes of a
    /// cancelled one back into service.
    pub fn may_advance(&self, operation: &Operation) -> bool {
        let only_backs_out = || {
            let mut runs = operation.in_flight();
            self.cancellation(operation).is_some()
                && !runs.any(|run| run.has_begun(|step| step.commits() && !step.wipes() || step.configures()))
                && !operation.runs.iter().any(|run| self.is_wiping(run))
        };
        !self.readings.commands_only || self.readings.attended.contains(&operation.name) || only_backs_out()
    }

    /// The holds for APIs that do not answer. An outage that a control plane's planned reboot explains gives none.
    pub fn blackouts(&self) -> Vec<Hold> {
        let talos = self.readings.talos.as_ref().and_then(|result| result.as_ref().err());
        let kubernetes = self.readings.kubernetes.as_ref().and_then(|sample| sample.result.as_ref().err());
        if talos.or(kubernetes).or(self.index.refused).is_none() {
            return Vec::new();
        }
        let explains_an_outage = |run: &NodeRun| {
            let restarts = run.has_begun(Step::interrupts_etcd) || run.has_begun(Step::configures);
            let is_being_put_back = run.step().is_some_and(Step::only_backs_out);
            run.plan.role == Role::ControlPlane && (is_being_put_back || (restarts && !run.is_back()))
        };
        let explain = |outage: &Outage, unreachable: fn(String) -> Hold| match outage {
            Outage::Credentials(why) => Some(Hold::Credentials { why: why.to_string() }),
            Outage::Endpoint(why) | Outage::Node(why) => {
                (!self.in_flight().any(explains_an_outage)).then(|| unreachable(why.to_string()))
            }
        };
        let talos = talos
            .into_iter()
            .chain(self.index.refused)
            .find_map(|outage| explain(outage, |why| Hold::TalosUnreachable { why }));
        let kubernetes = kubernetes
            .filter(|_| !self.without_kubernetes)
            .and_then(|outage| explain(outage, |why| Hold::KubernetesUnreachable { why }));
        talos.into_iter().chain(kubernetes).collect()
    }

    /// The deadline of something that began at `started`. There is none while the cluster cannot be seen, and it is
    /// at least `grace` after that or after a restart, so that no node is blamed for driftlog's absence.
    pub fn deadline(&self, started: Time, timeout: Span, grace: Span) -> Option<Time> {
        let blind = (!self.without_kubernetes
            && self.cluster.holds.values().any(|recorded| recorded.hold.is_blackout()))
            || !self.blackouts().is_empty();
        (!blind).then(|| (started + timeout).max(self.watching_since() + grace))
    }

    pub fn watching_since(&self) -> Time {
        self.state.watching_since.max(self.cluster.blackout_ended)
    }

    /// A name and an id that no other object of any log has, without randomness.
    pub fn new_name(&self, what: &str) -> (String, String) {
        let hash = sha256_hex(format!("{}/{}/{}/{what}", self.state.log_id, self.state.seq, self.name));
        let mut bytes = [0; 16];
        _ = hex::decode_to_slice(&hash[..32], &mut bytes);
        let id = uuid::Builder::from_custom_bytes(bytes).into_uuid().to_string();
        (bounded_name(self.short_name(), &format!("{what}-{}", &hash[..8])), id)
    }

    /// Without the namespace that the operator puts before it.
    pub fn short_name(&self) -> &'a str {
        self.name.rsplit('/').next().unwrap_or(self.name)
    }
}
