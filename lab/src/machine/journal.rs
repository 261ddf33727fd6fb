//! The event buffer and the `machined` log. A reboot loses both.

use std::{fmt::Display, time::Instant};

use driftlog_proto::{
    common,
    machine::{Event, MachineStatusEvent, SequenceEvent, TaskEvent, sequence_event, task_event},
};
use k8s_openapi::jiff::Timestamp;
use prost::Message;
use prost_types::Any;
use semver::Version;

use crate::feed::Feed;

const CAPACITY: usize = 1000;

pub(crate) struct Journal {
    pub events: Feed<(Instant, Event)>,
    pub lines: Feed<String>,
    /// The size of `lines`, and the most that it may be.
    bytes: usize,
    byte_limit: usize,
    pub has_rolled_over: bool,
}

/// Shaped like the xids that Talos uses: 20 digits of base 32.
pub(crate) fn event_id() -> String {
    std::iter::repeat_with(|| fastrand::digit(32)).take(19).chain(['0']).collect()
}

fn now() -> String {
    Timestamp::now().strftime("%Y/%m/%d %H:%M:%S%.6f").to_string()
}

impl Journal {
    pub fn holding(byte_limit: usize) -> Self {
        let (events, lines) = (Feed::keeping(CAPACITY), Feed::keeping(usize::MAX));
        Self { events, lines, bytes: 0, byte_limit, has_rolled_over: false }
    }

    pub fn log(&mut self, line: impl Display) {
        self.write(format!("{} [talos] {line}\n", now()));
    }

    /// Talos writes two lines for an API call up to 1.12, three on 1.13, and a longer one from 1.14.
    pub fn log_call(&mut self, talos: &Version, method: &str, roles: &[String]) {
        let (now, roles) = (now(), roles.join(" "));
        let metadata = format!(
            ":authority=localhost;content-type=application/grpc;grpc-accept-encoding=gzip;proxyfrom=127.0.0.1;\
             runtime=Talos;talos-role={roles};user-agent=grpc-go/1.76.0"
        );
        let authorized = format!("authorized ([os:admin os:operator os:reader] includes [{roles}])");
        if talos.minor >= 14 {
            return self
                .write(format!("{now} machined OK [{method}] 412.7µs Success ({metadata}) {authorized}\n"));
        }
        if talos.minor == 13 {
            self.write(format!(
                "{now} machined/authz/unix/authorizer authorized the process of the service apid\n"
            ));
        }
        self.write(format!("{now} machined/authz/authorizer {authorized}\n"));
        self.write(format!("{now} machined OK [{method}] 412.7µs unary Success ({metadata})\n"));
    }

    fn write(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push(line);
        self.shrink_to(self.byte_limit);
    }

    fn shrink_to(&mut self, limit: usize) {
        while self.bytes > limit
            && let Some(line) = self.lines.drop_oldest()
        {
            self.bytes -= line.len();
            self.has_rolled_over = true;
        }
    }

    /// Pushes every line out of the log, as a busy node does.
    pub fn rotate_log(&mut self) {
        self.shrink_to(0);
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
