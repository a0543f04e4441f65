//! In a calm, neither a restart nor a fault on the daemon's side makes things worse.

use onionbraid::balancer::{BackendEvent, Event};

use super::deadlines::RECOVERY;
use crate::state::{Simulation, Standing};
use crate::world::UploadRecord;

impl Simulation {
    /// Every upload lists each backend that has long been well, and none that has long been ill.
    pub(super) fn check_nothing_worse(&self, upload: &UploadRecord) {
        if !self.is_settled() {
            return;
        }
        let listed = self.world.backends_in(&upload.document);
        for (index, entry) in self.entries.iter().enumerate() {
            if entry.standing != Standing::Active || self.world.moment().since(entry.changed_at) < RECOVERY {
                continue;
            }
            let is_well = self.world.backends[index].serves_visitors();
            if !is_well && listed.contains(&index) {
                self.fail(&format!("daemon {} lists backend {index} again, which is ill", upload.host));
            }
            // One of several distinct descriptors says nothing alone. Those are judged at the HSDirs.
            if is_well && !listed.contains(&index) && !self.needs_distinct_descriptors() {
                self.fail(&format!("daemon {} leaves out backend {index}, which is well", upload.host));
            }
        }
    }

    /// This holds sooner after a storm, and for drained backends and distinct descriptors too.
    pub fn check_no_false_verdict(&self, event: &Event) {
        let Event::Backend(
            backend,
            verdict @ (BackendEvent::Unhealthy(_) | BackendEvent::ObConfigFailed { .. }),
        ) = event
        else {
            return;
        };
        let index = self.world.backend_index(backend.address).unwrap();
        let has_long_been_well = self.world.backends[index].serves_visitors()
            && self.world.moment().since(self.entries[index].changed_at) >= RECOVERY;
        if has_long_been_well && self.calm_for().is_some_and(|calm| calm >= RECOVERY) {
            self.fail(&format!("backend {index} is well, and is taken out: {verdict:?}"));
        }
    }
}
