//! The task that keeps one object's Events and ConfigMap in step with the service that it stands for.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use super::config_map::StatusMap;
use super::event_writer::EventWriter;
use super::events::EventTracker;
use crate::discovery::kubernetes::Subject;
use crate::report::reporter::{Change, Observer, Reporter};

/// Readiness can lapse with time alone, another replica may have written, and a failed write is tried again.
const RECHECK: Duration = Duration::from_secs(5);

pub fn observer(subject: Subject) -> Observer {
    Box::new(|reporter, changes| _ = tokio::spawn(observe(subject, reporter, changes)))
}

async fn observe(mut subject: Subject, reporter: Reporter, mut receiver: mpsc::Receiver<Change>) {
    let mut tracker = EventTracker::default();
    let mut writer = EventWriter::new(&subject);
    let mut config_map = StatusMap::new(&subject);
    let mut event_writes = Writes::Working;
    let mut config_map_writes = Writes::Working;
    loop {
        let mut changes = Vec::new();
        tokio::select! {
            _ = receiver.recv_many(&mut changes, usize::MAX) => {}
            Ok(()) = subject.present.changed() => {}
            () = sleep(RECHECK) => {}
        }
        let present = subject.present.borrow_and_update().clone();
        let (Some(present), Some(report)) = (present, reporter.report().await) else {
            tracker = EventTracker::default();
            event_writes = Writes::Working;
            config_map_writes = Writes::Working;
            continue;
        };
        writer.add(&present.uid, tracker.events_to_raise(&present, &changes, &report));
        event_writes.note(writer.flush().await);
        config_map_writes.note(config_map.keep(&present, &report).await);
    }
}

#[derive(PartialEq, Eq)]
enum Writes {
    Working,
    Failing,
}

impl Writes {
    /// Only the first failure in a row is logged.
    fn note(&mut self, outcome: Result<(), String>) {
        let Err(why) = outcome else {
            *self = Self::Working;
            return;
        };
        if *self == Self::Working {
            warn!("{why}; trying again");
        }
        *self = Self::Failing;
    }
}
