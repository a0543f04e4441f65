//! What the daemons have done and been told. Each `at` is in seconds since the world began.

use std::rc::Rc;

use onionbraid::balancer::{Event, Probe, UploadPurpose};
use onionbraid::crypto::{BlindedId, OnionAddress, RelayId, TimePeriod};

use super::hsdirs::Document;

pub struct FetchRecord {
    pub at: f64,
    pub host: usize,
    pub address: OnionAddress,
    pub hsdir: RelayId,
}

pub struct UploadRecord {
    pub at: f64,
    pub host: usize,
    pub frontend: OnionAddress,
    pub period: TimePeriod,
    pub tag: OnionAddress,
    pub hsdirs: Vec<RelayId>,
    pub document: Rc<Document>,
}

/// What an HSDir has told a daemon about a frontend's descriptor.
#[derive(Clone)]
pub struct AnswerRecord {
    pub at: f64,
    pub host: usize,
    pub hsdir: RelayId,
    pub blinded: BlindedId,
    pub kind: AnswerKind,
}

impl AnswerRecord {
    pub fn is_for_ob_config_check(&self) -> bool {
        match &self.kind {
            AnswerKind::Confirmed(document) | AnswerKind::Served(document) => {
                document.purpose == UploadPurpose::ObConfig
            }
            AnswerKind::NotFound => false,
        }
    }
}

#[derive(Clone)]
pub enum AnswerKind {
    /// It has taken this upload.
    Confirmed(Rc<Document>),
    /// It holds this.
    Served(Rc<Document>),
    NotFound,
}

pub struct ProbeRecord {
    pub at: f64,
    pub host: usize,
    pub probe: Probe,
}

pub struct EventRecord {
    pub at: f64,
    pub host: usize,
    pub event: Event,
}

pub struct VisitRecord {
    pub at: f64,
    pub host: usize,
    pub address: OnionAddress,
}
