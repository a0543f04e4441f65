//! Which key a Service has. The key is the address, so one is made only where nothing shows that there has been one.

use std::sync::Arc;

use super::names::ServiceId;
use super::objects::{ADDRESS_ANNOTATION, KEY_ENTRY, KeySecret, RESTORE_ANNOTATION, Record};
use super::service::Service;
use super::verdict::{Reason, Verdict};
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

pub fn key_state(
    service: &Service,
    world: &World,
    held: Option<Arc<KeySecret>>,
    before: Option<&Record>,
) -> KeyState {
    let id = &service.id;
    let secret = world.key_secret(id);
    let is_new = secret.is_none() && held.is_none() && before.is_none();
    match (service.pinned(), secret.and_then(|secret| secret.address())) {
        (None, _) if is_new => KeyState { write: Some(KeyWrite::Create), ..KeyState::default() },
        (Some(pinned), _) if is_new => {
            let alarm = Reason::WaitingForKey.because(format!(
                "the administrator must put the key of {pinned} into the Secret {}, as {KEY_ENTRY}",
                id.key_secret()
            ));
            KeyState { alarm: Some(alarm), ..KeyState::default() }
        }
        (Some(pinned), Some(found)) if found != pinned => {
            let held = held.filter(|held| held.address() == Some(pinned));
            let fault = format!(
                "holds the key of another address than {pinned}, which {ADDRESS_ANNOTATION} asks for"
            );
            KeyState { alarm: Some(alarm(Reason::WrongKey, id, &fault, held.is_some())), held, write: None }
        }
        _ => existing_key_state(id, world, held),
    }
}

/// For a name that has had a key, whether or not a Service has that name now.
pub fn existing_key_state(id: &ServiceId, world: &World, held: Option<Arc<KeySecret>>) -> KeyState {
    let Some(secret) = world.key_secret(id) else {
        let mut alarm = alarm(Reason::KeyMissing, id, "is gone", held.is_some());
        alarm.message += &format!(
            ". To give the address up instead, delete the Service or its annotation, wait for its backends to go, \
             and then delete the Secret {}",
            id.record()
        );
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
        format!(
            "The controller has the key in its memory, and still publishes with it while the Service asks for its \
             address, but only until it restarts. The administrator gets it back by annotating a Secret of that name \
             that has no {KEY_ENTRY} with {RESTORE_ANNOTATION}=true"
        )
    } else {
        "Nothing is being published. The controller makes no new key, so the administrator must restore this one"
            .to_owned()
    };
    reason.because(format!("the Secret {} {fault}. {outlook}", id.key_secret()))
}
