//! What the invariants remember of one run of a daemon. All of it is seen from outside the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use onionbraid::crypto::{BlindedId, RelayId, TimePeriod};
use onionbraid::time::Moment;

use crate::world::{AnswerKind, AnswerRecord, Document, UploadRecord};

#[derive(Default)]
pub struct Observed {
    pub fetches_this_hour: usize,
    pub uploads_this_hour: usize,
    pub uploads_by_signing_cert: BTreeMap<Vec<u8>, u32>,
    pub last_revisions: BTreeMap<TimePeriod, u64>,
    /// By backend index and period, the newest revision of the backend that the daemon's uploads show it to know.
    pub known_revisions: BTreeMap<usize, BTreeMap<TimePeriod, u64>>,
    pub deliveries: BTreeMap<BlindedId, BTreeMap<RelayId, Delivery>>,
    pub was_unready_at_last_visit: bool,
    pub visitors_fail_since: Option<Moment>,
    /// The indices of the backends that were active before its first upload.
    pub wanted_at_start: BTreeSet<usize>,
    /// When each of those was first seen to be neither pending nor met with silence.
    pub settled_at: BTreeMap<usize, f64>,
    /// The auth keys that HSDirs showed it in the frontend's descriptors before its first upload.
    pub points_served: BTreeSet<[u8; 32]>,
    pub has_uploaded: bool,
    pub started: Moment,
}

/// What has passed between the daemon and one HSDir, for one period.
#[derive(Default)]
pub struct Delivery {
    pub last_sent: Option<Rc<Document>>,
    last_sent_at: f64,
    /// Since the last upload, the HSDir has told the daemon that it holds that listing.
    pub is_acknowledged: bool,
    /// One descriptor for each listing that the HSDir has ever told the daemon that it holds.
    acknowledged: Vec<Rc<Document>>,
    pub gap: Option<Gap>,
}

/// A time in which the HSDir does not hold what it should.
#[derive(Clone, Copy)]
pub struct Gap {
    pub since: Moment,
    pub cause: GapCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapCause {
    /// The daemon has no confirmation of its last upload, so it knows that there is work to do.
    NotDelivered,
    /// The HSDir confirmed the upload, and has restarted or taken another publisher's descriptor since.
    LostAfterDelivery,
}

impl Observed {
    pub fn delivery(&mut self, blinded: BlindedId, hsdir: RelayId) -> &mut Delivery {
        self.deliveries.entry(blinded).or_default().entry(hsdir).or_default()
    }

    pub fn find_delivery(&self, blinded: &BlindedId, hsdir: RelayId) -> Option<&Delivery> {
        self.deliveries.get(blinded)?.get(&hsdir)
    }

    pub fn note_upload(&mut self, upload: &UploadRecord) {
        self.has_uploaded = true;
        self.uploads_this_hour += upload.hsdirs.len();
        for &hsdir in &upload.hsdirs {
            let delivery = self.delivery(upload.document.blinded, hsdir);
            delivery.last_sent = Some(upload.document.clone());
            delivery.last_sent_at = upload.at;
            delivery.is_acknowledged = false;
        }
    }

    pub fn note_served_before_first_upload(&mut self, answer: &AnswerRecord) {
        if let AnswerKind::Served(document) = &answer.kind
            && !self.has_uploaded
        {
            self.points_served.extend(document.listing.points.iter().map(|point| point.auth_key));
        }
    }

    pub fn note_answer(&mut self, answer: AnswerRecord) {
        let (AnswerKind::Confirmed(document) | AnswerKind::Served(document)) = answer.kind else { return };
        let delivery = self.delivery(answer.blinded, answer.hsdir);
        if answer.at >= delivery.last_sent_at && delivery.last_sent_lists_the_same_as(&document) {
            delivery.is_acknowledged = true;
        }
        if !delivery.acknowledged.iter().any(|earlier| earlier.listing == document.listing) {
            delivery.acknowledged.push(document);
        }
    }
}

impl Delivery {
    pub fn last_sent_lists_the_same_as(&self, document: &Document) -> bool {
        self.last_sent.as_ref().is_some_and(|sent| sent.listing == document.listing)
    }

    /// Whether the daemon may count the HSDir as confirmed. A renewal does not take that away.
    pub fn may_count_as_confirmed(&self) -> bool {
        self.acknowledged.iter().rev().any(|document| self.last_sent_lists_the_same_as(document))
    }
}
