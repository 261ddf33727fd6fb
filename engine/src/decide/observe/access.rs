//! driftlog's own certificates and endpoints: records them, warns of an expiry, and asks for a renewal.

use crate::{
    decide::context::{Decision, View},
    log::{AccessFacts, Certificate, Event, Hold, Origin},
    model::{Health, Role, Span, Time},
    spec::{ClusterRef, Credential, OperationSpec, PkiSpec},
};

/// Prevents endless renewals if the cluster issues certificates that are due for renewal at once.
const RENEW_AT_MOST_EVERY: Span = Span::seconds(86_400);

pub fn record(view: &View, decision: &mut Decision) {
    let (spec, known) = (&view.cluster.spec, &view.cluster.access);
    decision.access_after = view.cluster.access_changed;
    let Some(reading) =
        view.readings.access.as_ref().filter(|reading| reading.after >= decision.access_after)
    else {
        // Without this hold, `run --once` could end before it knows that a renewal is due.
        return decision.hold_all((!spec.renew_credentials.is_empty()).then_some(Hold::Looking));
    };

    let (mut access, mut due) = (AccessFacts::default(), Vec::new());
    for (which, (issued, expires)) in &reading.certificates {
        let (may_write, lead) = (
            spec.renew_credentials.contains(which),
            chrono::TimeDelta::from_std(spec.renewal_lead().duration()).unwrap_or_default(),
        );
        // A short-lived certificate is renewed by whoever issues it, so it is due only in the last quarter of its
        // life.
        let from = *expires - if may_write { lead } else { lead.min((*expires - *issued) / 4) };
        let is_due = decision.wait_until(view.now, from.max(Time::UNIX_EPOCH));
        access
            .certificates
            .insert(*which, Certificate { expires: *expires, needs_renewal: is_due && !may_write });
        due.extend((is_due && may_write).then_some(*which));
    }
    let all_answer = view.nodes_of(Role::ControlPlane).all(|(_, node)| node.health == Health::Ready)
        && view.blackouts().is_empty();
    access.stale_endpoints =
        if all_answer { reading.silent_endpoints.clone() } else { known.stale_endpoints.clone() };
    if access != *known && !access.certificates.is_empty() && view.cluster.deletion.is_none() {
        decision.record(Event::AccessObserved { access }, None);
    } else if !due.is_empty() {
        renew(view, due, decision);
    }
}

fn renew(view: &View, credentials: Vec<Credential>, decision: &mut Decision) {
    let is_open = view
        .cluster
        .operations
        .values()
        .any(|open| open.is_open() && matches!(open.request, OperationSpec::PKIRotation(_)));
    let is_allowed = view
        .cluster
        .last_renewal
        .is_none_or(|last| decision.wait_until(view.now, last + RENEW_AT_MOST_EVERY));
    if is_allowed && !is_open && view.acts_by_itself() {
        let request = PkiSpec {
            cluster_ref: ClusterRef { name: view.short_name().to_owned() },
            credentials,
            ..PkiSpec::default()
        };
        let (operation, request) = (view.new_name("renew").0, Box::new(OperationSpec::PKIRotation(request)));
        decision.record(
            Event::OperationCreated { operation, request, by: None, origin: Origin::Expiry, revision: None },
            None,
        );
    }
}
