//! What a cluster's operator sees: Events on the OnionBalancedService, and a ConfigMap of our own.

mod config_map;
mod events;
mod story;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use self::config_map::StatusMap;
use self::events::Events;
use self::story::Story;
use super::{Happening, Observer, Reporter};
use crate::discovery::kubernetes::Subject;

pub fn observer(subject: Subject) -> Observer {
    Box::new(|reporter, happenings| _ = tokio::spawn(observe(subject, reporter, happenings)))
}

async fn observe(mut subject: Subject, reporter: Reporter, mut happenings: mpsc::Receiver<Happening>) {
    let (mut story, mut events, mut map) =
        (Story::default(), Events::new(&subject), StatusMap::new(&subject));
    let mut complaints = [None, None];
    loop {
        let mut news = Vec::new();
        // Readiness can lapse with time alone.
        let pause = if complaints.iter().any(Option::is_some) { RETRY } else { RECHECK };
        tokio::select! {
            _ = happenings.recv_many(&mut news, usize::MAX) => {}
            Ok(()) = subject.present.changed() => {}
            () = sleep(pause) => {}
        }
        let present = subject.present.borrow_and_update().clone();
        let Some((present, report)) = present.zip(reporter.report().await) else {
            (story, complaints) = Default::default();
            continue;
        };
        events.add(&present.uid, story.tell(&present.faults, &news, &report));
        let outcomes = [events.flush().await, map.keep(&present, &report).await];
        for (outcome, last) in outcomes.into_iter().zip(&mut complaints) {
            let complaint = outcome.err();
            if let Some(text) = complaint.as_ref().filter(|_| last.is_none()) {
                warn!("{text}; trying again");
            }
            *last = complaint;
        }
    }
}

const RECHECK: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);
