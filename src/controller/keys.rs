//! Which key a Service has. The key is the address, so one is made only where nothing shows that there has been one.

use std::sync::Arc;

use super::names::ServiceId;
use super::objects::KeySecret;
use super::reason::{Reason, Verdict};
use super::service::Service;
use super::world::World;

#[derive(Default)]
pub struct KeyState {
    /// The last Secret that had a usable key.
    pub held: Option<Arc<KeySecret>>,
    pub alarm: Option<Verdict>,
    pub write: Option<KeyWrite>,
}

#[derive(Clone)]
pub enum KeyWrite {
    Create,
    /// Fill the empty Secret of that version.
    Restore {
        held: Arc<KeySecret>,
        version: String,
    },
}

pub fn key_state(service: &Service, world: &World, held: Option<Arc<KeySecret>>) -> KeyState {
    let id = &service.id;
    let Some(secret) = world.key_secret(id) else {
        let in_deployment = world.deployment(id).and_then(|deployment| deployment.address);
        let has_had_key = held.is_some() || service.status.recorded_address().or(in_deployment).is_some();
        if !has_had_key {
            return KeyState { write: Some(KeyWrite::Create), ..KeyState::default() };
        }
        let alarm = alarm(Reason::KeyMissing, id, "is gone", held.is_some());
        return KeyState { held, alarm: Some(alarm), write: None };
    };
    let Err(why) = &secret.key else { return KeyState { held: Some(secret.clone()), ..KeyState::default() } };
    let alarm = alarm(Reason::KeyUnreadable, id, &format!("holds no usable key ({why})"), held.is_some());
    let to_restore = held.clone().filter(|_| secret.asks_for_restore);
    let write = to_restore.map(|held| KeyWrite::Restore { held, version: secret.version.clone() });
    KeyState { held, alarm: Some(alarm), write }
}

fn alarm(reason: Reason, id: &ServiceId, fault: &str, is_held: bool) -> Verdict {
    let outlook = if is_held {
        "The controller still publishes with the key in its memory, but only until it restarts"
    } else {
        "Nothing is being published"
    };
    reason.because(format!(
        "the Secret {} {fault}. {outlook}. It makes no new key, so the administrator must restore this one",
        id.key_secret()
    ))
}
