//! What one tor keeps as a client of one onion address.

use std::rc::Rc;

use onionbraid::balancer::{ClientKeyFailure, VisitId};
use onionbraid::crypto::{ClientId, OnionAddress};
use onionbraid::time::Moment;

use super::hsdirs::Document;

#[derive(Default)]
pub struct ClientCache {
    /// The operator has given tor a client key for the address.
    pub has_foreign_key: bool,
    /// Circuits that reached a backend after their visit had given up, each with the time until which tor would
    /// hand it to the next visit.
    pub stray_circuits: Vec<Moment>,
    pub throwaway_key: Option<ClientId>,
    document: Option<Rc<Document>>,
    is_decrypted: bool,
}

/// A visit whose circuits are being built.
#[derive(Clone, Copy)]
pub(super) struct Introduction {
    pub id: VisitId,
    pub address: OnionAddress,
    pub deadline: Moment,
    /// The backend that answers at the point which tor picked when the visit began.
    pub first_choice: Option<usize>,
}

impl ClientCache {
    /// tor keeps the higher revision, but compares them only if it can decrypt both descriptors.
    pub fn receive(&mut self, document: &Rc<Document>, can_decrypt: bool) {
        let holds_newer = self.usable().is_some_and(|held| held.revision > document.revision);
        if !(can_decrypt && holds_newer) {
            self.document = Some(document.clone());
            self.is_decrypted = can_decrypt;
        }
    }

    pub fn usable(&self) -> Option<&Rc<Document>> {
        self.document.as_ref().filter(|_| self.is_decrypted)
    }

    pub fn add_key(
        &mut self,
        key: ClientId,
        decrypts: impl Fn(&Document) -> bool,
    ) -> Result<(), ClientKeyFailure> {
        if self.has_foreign_key {
            return Err(ClientKeyFailure::ForeignKey);
        }
        self.throwaway_key = Some(key);
        if self.is_decrypted || !self.document.as_deref().is_some_and(decrypts) {
            return Err(ClientKeyFailure::NothingDecrypted);
        }
        self.is_decrypted = true;
        Ok(())
    }

    pub fn remove_key(&mut self, key: ClientId) {
        if self.throwaway_key.take_if(|held| *held == key).is_some() {
            self.document = None;
            self.is_decrypted = false;
        }
    }
}
