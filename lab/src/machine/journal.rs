//! The event buffer and the `machined` log. A reboot loses both.

use std::{fmt::Display, time::Instant};

use driftlog_proto::{
    common,
    machine::{Event, MachineStatusEvent, SequenceEvent, TaskEvent, sequence_event, task_event},
};
use k8s_openapi::jiff::Timestamp;
use prost::Message;
use prost_types::Any;

use crate::feed::Feed;

const CAPACITY: usize = 1000;

pub(crate) struct Journal {
    pub events: Feed<(Instant, Event)>,
    pub lines: Feed<String>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { events: Feed::keeping(CAPACITY), lines: Feed::keeping(CAPACITY) }
    }
}

/// Shaped like the xids that Talos uses: 20 digits of base 32.
pub(crate) fn event_id() -> String {
    std::iter::repeat_with(|| fastrand::digit(32)).take(19).chain(['0']).collect()
}

impl Journal {
    pub fn log(&mut self, line: impl Display) {
        self.lines.push(format!("{} [talos] {line}\n", Timestamp::now().strftime("%Y/%m/%d %H:%M:%S%.6f")));
    }

    /// Pushes every line out of the log, as a busy node does.
    pub fn rotate_log(&mut self) {
        for _ in 0..CAPACITY {
            self.log("service[kubelet](Running): Health check successful");
        }
    }

    pub fn sequence(&mut self, actor: &str, sequence: &str, action: sequence_event::Action) {
        self.log(format_args!("{sequence} sequence: {}", action.as_str_name().to_lowercase()));
        let event = SequenceEvent { sequence: sequence.into(), action: action.into(), error: None };
        self.publish(actor, "SequenceEvent", &event);
    }

    pub fn sequence_error(&mut self, actor: &str, sequence: &str, code: common::Code, message: String) {
        self.log(format_args!("{sequence} failed: {message}"));
        let event = SequenceEvent {
            sequence: sequence.into(),
            action: sequence_event::Action::Noop.into(),
            error: Some(common::Error { code: code.into(), message, details: Vec::new() }),
        };
        self.publish(actor, "SequenceEvent", &event);
    }

    pub fn task(&mut self, actor: &str, task: &str) {
        self.log(format_args!("task {task} (1/1): starting"));
        let event = TaskEvent { task: task.into(), action: task_event::Action::Start.into() };
        self.publish(actor, "TaskEvent", &event);
    }

    pub fn status(&mut self, status: &MachineStatusEvent) {
        self.publish("", "MachineStatusEvent", status);
    }

    fn publish(&mut self, actor: &str, kind: &str, payload: &impl Message) {
        let data = Any { type_url: format!("talos/runtime/machine.{kind}"), value: payload.encode_to_vec() };
        let event = Event { metadata: None, data: Some(data), id: event_id(), actor_id: actor.into() };
        self.events.push((Instant::now(), event));
    }
}
