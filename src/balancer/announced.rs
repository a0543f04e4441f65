//! The uploads that a backend has announced, and which of them have yet to be fetched.

use crate::config::{ConfirmedUpload, JoinState, Joined};
use crate::crypto::{BlindedId, RelayId};
use crate::time::Moment;

/// After so many lookups, an upload is left to the usual ones.
const LOOKUPS_FOR_AN_UPLOAD: u8 = 3;

pub(super) struct Announced {
    pub state: JoinState,
    uploads: Vec<AnnouncedUpload>,
}

struct AnnouncedUpload {
    upload: ConfirmedUpload,
    heard: Moment,
    /// Zero once an HSDir that has confirmed it has answered.
    lookups_left: u8,
}

impl Announced {
    pub fn new(joined: &Joined, earlier: Option<&Self>, now: Moment) -> Self {
        let carry_over = |upload: &ConfirmedUpload| {
            let mut earlier_uploads = earlier.into_iter().flat_map(|earlier| &earlier.uploads);
            let same = earlier_uploads.find(|earlier| earlier.upload.id == upload.id);
            AnnouncedUpload {
                upload: upload.clone(),
                heard: same.map_or(now, |same| same.heard),
                lookups_left: same.map_or(LOOKUPS_FOR_AN_UPLOAD, |same| same.lookups_left),
            }
        };
        Self { state: joined.state, uploads: joined.uploads.iter().map(carry_over).collect() }
    }

    /// It will say when it has new points, so it needs few lookups.
    pub fn is_kept_up(&self) -> bool {
        matches!(self.state, JoinState::Ready | JoinState::Unwell(_) | JoinState::Leaving)
    }

    /// The upload under this key, if it has yet to be fetched.
    pub fn unfetched(&self, blinded: &BlindedId) -> Option<&ConfirmedUpload> {
        let announced = self.uploads.iter().find(|announced| announced.upload.blinded == *blinded)?;
        (announced.lookups_left > 0).then_some(&announced.upload)
    }

    /// A lookup has ended with a fetch that was sent at `sent`. `source` is the HSDir that gave a descriptor, if any.
    pub fn note_lookup(&mut self, blinded: &BlindedId, source: Option<RelayId>, sent: Moment) {
        for announced in &mut self.uploads {
            if announced.upload.blinded != *blinded || sent < announced.heard {
                continue;
            }
            let is_fetched = source.is_some_and(|hsdir| announced.upload.hsdirs.contains(&hsdir));
            announced.lookups_left = if is_fetched { 0 } else { announced.lookups_left.saturating_sub(1) };
        }
    }
}
