//! What commands ask of the daemon.

use driftlog_engine::{
    decide::{give_order, submit, withdraw},
    log::{Order, Proposal},
    model::Time,
};

use super::Daemon;
use crate::api::Request;

impl Daemon {
    /// Stages what the request orders. The answer that it gives must wait for the commit.
    pub(super) fn take_request(&mut self, request: Request, now: Time) -> Box<dyn FnOnce(&Self)> {
        match request {
            Request::Status(answer) => Box::new(move |daemon| _ = answer.send(daemon.status())),
            Request::Order { cluster, order, by, answer } => {
                self.links
                    .get(&cluster)
                    .filter(|_| order == Order::Refresh)
                    .into_iter()
                    .for_each(|link| link.look_again());
                let taken = give_order(self.state(), &cluster, order, &by)
                    .map(|proposals| self.stage_for(&cluster, proposals, now));
                Box::new(|_| _ = answer.send(taken))
            }
            Request::Submit { cluster, request, by, answer } => {
                let taken = submit(self.state(), &cluster, *request, &by).map(|(name, proposals)| {
                    self.stage_for(&cluster, proposals, now);
                    self.attended.push((cluster, name.clone()));
                    name
                });
                Box::new(|_| _ = answer.send(taken))
            }
            Request::Leave { cluster, operation } => {
                let left = (cluster, operation);
                if let Some(index) = self.attended.iter().position(|attended| *attended == left) {
                    self.attended.remove(index);
                }
                self.turn.clusters.insert(left.0);
                Box::new(|_| ())
            }
            Request::Withdraw { cluster, operation, answer } => {
                let taken = self.stage_for(&cluster, withdraw(self.state(), &cluster, &operation), now);
                Box::new(move |_| _ = answer.send(taken))
            }
        }
    }

    fn stage_for(&mut self, cluster: &str, proposals: Vec<Proposal>, now: Time) -> bool {
        self.turn.clusters.insert(cluster.to_owned());
        self.stage(Some(cluster), proposals, now)
    }
}
