//! Reads from the log the notices that have yet to be sent.

use serde::Serialize;

use super::{Error, Filter, IndexedLog, NoticeKind, cluster_state::cluster_at, segment::NOTICE};
use crate::{
    log::Event,
    model::{Seq, Time},
};

/// Its JSON keys are a public interface.
#[derive(Debug, Serialize)]
pub struct Notice {
    pub event: NoticeKind,
    pub seq: Seq,
    pub time: Time,
    pub cluster: String,
    pub operation: Option<String>,
    pub node: Option<String>,
    #[serde(rename = "type")]
    pub record_type: &'static str,
    pub message: String,
}

/// The next few notices after the record `after`, and the record up to which the log was searched.
pub fn notices_after(log: &dyn IndexedLog, after: Seq) -> Result<(Vec<Notice>, Seq), Error> {
    let filter =
        Filter { kind: Some(NOTICE.into()), after: Some(after), limit: Some(20), ..Filter::default() };
    let page = filter.apply(log)?;
    let last = page.records.last().filter(|_| page.more).map_or(page.head, |last| last.record.seq);
    let mut notices = Vec::new();
    for described in page.records {
        let (record, cluster) = (&described.record, described.record.cluster.clone().unwrap_or_default());
        let Some(known) = cluster_at(log, &cluster, record.seq - 1)? else { continue };
        let Some(event) = NoticeKind::of(&known, &record.event) else { continue };
        let message = match &record.event {
            Event::ClusterDeclared { by, .. } => format!("{by} set `paused: true` in the spec"),
            Event::OperationPlanned { operation, outline, .. } if !outline.is_empty() => {
                format!("{operation}: {outline}")
            }
            _ => described.message,
        };
        notices.push(Notice {
            event,
            seq: record.seq,
            time: record.time,
            cluster,
            operation: record.event.operation().map(str::to_owned),
            node: described.node_name,
            record_type: record.event.kind(),
            message,
        });
    }
    Ok((notices, last))
}
