//! Which HSDirs have confirmed the latest upload of each of the backend's descriptors.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::ConfirmedUpload;
use crate::crypto::{BlindedId, RelayId};
use crate::time::Moment;

/// tor starts all the uploads of a round at once.
const LENGTH_OF_A_ROUND: Duration = Duration::from_secs(1);
/// tor gives an upload up without a word.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(2);
/// A balancer needs only one, and each is a change that it has to hear of.
const HSDIRS_ANNOUNCED: usize = 3;
/// tor has two at a time, and the one that has just ended may have been uploaded last.
const DESCRIPTORS_KEPT: usize = 3;

#[derive(Default)]
pub(super) struct Uploads {
    rounds: BTreeMap<BlindedId, Round>,
    open: BTreeMap<RelayId, OpenUploads>,
    /// The newest is last.
    confirmed: Vec<ConfirmedUpload>,
}

#[derive(Clone, Copy)]
struct Round {
    id: u64,
    blinded: BlindedId,
    began: Moment,
}

/// One HSDir may be sent both descriptors, and its confirmations do not say which they are for. So they count only
/// once there is one for each.
#[derive(Default)]
struct OpenUploads {
    rounds: Vec<Round>,
    confirmations: usize,
}

impl Uploads {
    pub fn confirmed(&self) -> &[ConfirmedUpload] {
        &self.confirmed
    }

    /// `random` becomes the round's id, if this begins one.
    pub fn began(&mut self, hsdir: RelayId, blinded: BlindedId, random: u64, now: Moment) {
        let is_open = |round: &Round| now < round.began + UPLOAD_TIMEOUT;
        self.open.retain(|_, open| open.rounds.iter().any(is_open));
        self.rounds.retain(|_, round| is_open(round));

        let new_round = Round { id: random, blinded, began: now };
        let round = self.rounds.entry(blinded).or_insert(new_round);
        if now > round.began + LENGTH_OF_A_ROUND {
            *round = new_round;
        }
        self.open.entry(hsdir).or_default().rounds.push(*round);
    }

    pub fn was_confirmed(&mut self, hsdir: RelayId) {
        if let Some(open) = self.open.get_mut(&hsdir) {
            open.confirmations += 1;
            self.settle(hsdir);
        }
    }

    pub fn failed(&mut self, hsdir: RelayId, blinded: BlindedId) {
        if let Some(open) = self.open.get_mut(&hsdir)
            && let Some(position) = open.rounds.iter().position(|round| round.blinded == blinded)
        {
            open.rounds.remove(position);
            self.settle(hsdir);
        }
    }

    fn settle(&mut self, hsdir: RelayId) {
        if self.open.get(&hsdir).is_some_and(|open| open.confirmations < open.rounds.len()) {
            return;
        }
        for round in self.open.remove(&hsdir).unwrap_or_default().rounds {
            let is_latest = self.rounds.get(&round.blinded).is_some_and(|latest| latest.id == round.id);
            if is_latest {
                self.credit(round, hsdir);
            }
        }
    }

    fn credit(&mut self, Round { id, blinded, .. }: Round, hsdir: RelayId) {
        if let Some(upload) = self.confirmed.iter_mut().find(|upload| upload.id == id) {
            upload.hsdirs.push(hsdir);
            upload.hsdirs.truncate(HSDIRS_ANNOUNCED);
            return;
        }
        self.confirmed.retain(|upload| upload.blinded != blinded);
        self.confirmed.push(ConfirmedUpload { id, blinded, hsdirs: vec![hsdir] });
        if self.confirmed.len() > DESCRIPTORS_KEPT {
            self.confirmed.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: BlindedId = BlindedId([1; 32]);
    const SECOND: BlindedId = BlindedId([2; 32]);
    const HSDIR: RelayId = RelayId([7; 20]);

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn ids(uploads: &Uploads) -> Vec<u64> {
        uploads.confirmed().iter().map(|upload| upload.id).collect()
    }

    #[test]
    fn an_hsdir_of_both_descriptors_counts_once_it_has_answered_for_both() {
        let mut uploads = Uploads::default();
        uploads.began(HSDIR, FIRST, 1, at(0));
        uploads.began(HSDIR, SECOND, 2, at(0));
        uploads.was_confirmed(HSDIR);
        assert_eq!(ids(&uploads), [0; 0]);
        uploads.failed(HSDIR, FIRST);
        assert_eq!(ids(&uploads), [2]);
    }

    #[test]
    fn a_late_confirmation_is_not_taken_for_the_next_round_and_a_lost_one_is_forgotten() {
        let mut uploads = Uploads::default();
        uploads.began(HSDIR, FIRST, 1, at(0));
        uploads.began(HSDIR, FIRST, 2, at(30));
        uploads.was_confirmed(HSDIR);
        assert_eq!(ids(&uploads), [0; 0]);
        uploads.began(HSDIR, FIRST, 3, at(3600));
        uploads.was_confirmed(HSDIR);
        assert_eq!(ids(&uploads), [3]);
    }
}
