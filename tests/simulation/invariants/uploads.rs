//! What holds of every upload, in a storm too.

use std::collections::BTreeSet;

use onionbraid::descriptor::{DescriptorReader, IntroPoint};
use onionbraid::time::UnixTime;

use super::deadlines::RELOAD;
use crate::state::{Simulation, Standing};
use crate::support::synthetic;
use crate::world::UploadRecord;

impl Simulation {
    pub fn check_upload(&mut self, upload: &UploadRecord) {
        self.check_tors_limits(upload);
        self.check_readable(upload);
        self.check_revision(upload);
        self.check_no_replay(upload);
        self.check_only_active_backends(upload);
        self.check_nothing_worse(upload);
    }

    fn check_tors_limits(&self, upload: &UploadRecord) {
        let points = &upload.document.listing.points;
        let relays: BTreeSet<_> = points.iter().map(|point| point.relay).collect();
        if upload.document.text().len() >= 50_000 {
            self.fail("a descriptor is too large");
        }
        if !(1..=20).contains(&points.len()) {
            self.fail(&format!("a descriptor has {} points", points.len()));
        }
        if relays.len() < points.len() {
            self.fail("a descriptor has two points on one relay");
        }
    }

    /// Verifying is most of a run's cost, so of the uploads under one signing key this takes the first and every
    /// sixteenth. The others are believed to hold what the daemon chose for them.
    fn check_readable(&mut self, upload: &UploadRecord) {
        let document = &upload.document;
        let counts = &mut self.observed[upload.host].uploads_by_signing_cert;
        let count = counts.entry(synthetic::signing_cert(document.text())).or_default();
        *count += 1;
        if *count % 16 != 1 {
            return;
        }
        let read = match DescriptorReader::new(&upload.frontend, upload.period)
            .verify(document.text(), UnixTime(0))
        {
            Ok(read) => read,
            Err(error) => self.fail(&format!("a client would reject an upload: {error}")),
        };
        if read.listing != document.listing {
            self.fail("a client would read other points than were chosen");
        }
        if read.expires < document.usable_until() {
            self.fail("a point's certificate runs out long before that of the signing key");
        }
    }

    fn check_revision(&mut self, upload: &UploadRecord) {
        let revision = upload.document.revision;
        let last = self.observed[upload.host].last_revisions.insert(upload.period, revision);
        if last.is_some_and(|last| revision < last) {
            self.fail("the revision counter went back");
        }
    }

    /// A point in an upload shows that the daemon has seen the backend's first revision with that point. From then
    /// on it must not list a point that the backend had closed by that revision.
    fn check_no_replay(&mut self, upload: &UploadRecord) {
        for point in self.chosen_points(upload) {
            let history = &self.world.point_history[&point.auth_key];
            let of_backend = self.observed[upload.host].known_revisions.entry(history.backend).or_default();
            let known = of_backend.entry(history.period).or_default();
            *known = history.first_revision.max(*known);
            if history.closed.is_some_and(|closed| closed.revision <= *known) {
                self.fail(&format!(
                    "an older descriptor of backend {} was believed over a newer one",
                    history.backend
                ));
            }
        }
    }

    fn check_only_active_backends(&self, upload: &UploadRecord) {
        for point in self.chosen_points(upload) {
            let index = self.world.point_history[&point.auth_key].backend;
            let entry = self.entries[index];
            let is_overdue = upload.at > (entry.standing_since + RELOAD).0.as_secs_f64();
            if entry.standing != Standing::Active && is_overdue {
                self.fail(&format!("an upload lists backend {index}, which is {:?}", entry.standing));
            }
        }
    }

    /// All but those that the daemon has found published, and cannot yet tell the owners of.
    fn chosen_points<'u>(&self, upload: &'u UploadRecord) -> Vec<&'u IntroPoint> {
        let observed = &self.observed[upload.host];
        let is_unsettled = |index: usize| {
            let settled_at = observed.settled_at.get(&index);
            settled_at.is_none_or(|at| upload.at <= at + RELOAD.as_secs_f64())
        };
        let may_carry = observed.wanted_at_start.iter().any(|&index| is_unsettled(index));
        let is_carried = |point: &IntroPoint| may_carry && observed.points_served.contains(&point.auth_key);
        upload.document.listing.points.iter().filter(|point| !is_carried(point)).collect()
    }
}
