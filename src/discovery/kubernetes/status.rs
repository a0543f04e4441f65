//! The provider of the backends in an OnionBalancedService's status.

use tokio::sync::watch;

use super::object::{Object, ObjectState, ObjectView};
use crate::config::WantedBackend;
use crate::crypto::OnionAddress;
use crate::discovery::disk::Disk;
use crate::discovery::providers::{Answer, Provider, ProviderState};

pub(super) struct StatusProvider {
    pub view: watch::Receiver<ObjectView>,
}

impl Provider for StatusProvider {
    fn refresh(&mut self, _: &mut Disk, state: &mut ProviderState) {
        let view = self.view.borrow_and_update();
        if !view.has_changed() {
            return;
        }
        state.trouble = view.trouble.clone();
        state.answer = match &view.state {
            ObjectState::NotKnownYet => None,
            ObjectState::Absent => Some(Answer::default()),
            ObjectState::Present(object) => Some(backends_of(object)),
        };
    }
}

fn backends_of(object: &Object) -> Answer {
    let mut answer = Answer::default();
    for entry in &object.backends {
        let Some(hostname) = &entry.hostname else { continue };
        match hostname.trim_end_matches('.').parse::<OnionAddress>() {
            Ok(address) => {
                let backend = WantedBackend { name: Some(entry.name.as_str().into()), ..address.into() };
                answer.backends.push(backend.into());
            }
            Err(error) => {
                answer
                    .warnings
                    .skip_backend(&entry.name, &format!("its hostname is not an onion address: {error}"));
            }
        }
    }
    answer
}
