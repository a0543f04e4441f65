//! The throwaway client key of the `ob_config` check. tor keeps one key for each address, and deletes the file of a
//! permanent one that is removed, so nobody else's key is ever replaced or removed.

use zeroize::Zeroizing;

use super::client::{Client, Collector};
use super::command::OK;
use crate::balancer::ClientKeyFailure;
use crate::crypto::{ClientKey, OnionAddress};

/// It marks our keys, and so those that an earlier run has left behind.
const NAME: &str = "ClientName=onionbraid-check";
/// tor has added the key, and decrypted a cached descriptor with it.
const ADDED_AND_DECRYPTED: u16 = 252;
const REPLACED: u16 = 251;

impl Client {
    /// Succeeds only if the key has decrypted the descriptor in tor's cache.
    pub async fn add_throwaway_key(
        &self,
        address: &OnionAddress,
        key: &ClientKey,
    ) -> Result<(), ClientKeyFailure> {
        let held = self.client_key_of(address).await.ok_or(ClientKeyFailure::Refused)?;
        if held.is_any() && !held.has_word(NAME) {
            return Err(ClientKeyFailure::ForeignKey);
        }
        let command = Zeroizing::new(
            ["ONION_CLIENT_AUTH_ADD ", &address.bare(), " ", &key_word(key), " ", NAME].concat(),
        );
        match self.request(&command, HeldKey::default()).await.map(|reply| reply.code) {
            Ok(ADDED_AND_DECRYPTED) => Ok(()),
            Ok(OK | REPLACED) => Err(ClientKeyFailure::NothingDecrypted),
            _ => Err(ClientKeyFailure::Refused),
        }
    }

    /// tor drops the cached descriptor with it. If this fails, the next check replaces both.
    pub async fn remove_throwaway_key(&self, address: &OnionAddress, key: &ClientKey) {
        if self.client_key_of(address).await.is_some_and(|held| held.has_word(&key_word(key))) {
            _ = self
                .request(&format!("ONION_CLIENT_AUTH_REMOVE {}", address.bare()), HeldKey::default())
                .await;
        }
    }

    /// `None` if tor does not say.
    async fn client_key_of(&self, address: &OnionAddress) -> Option<HeldKey> {
        let command = format!("ONION_CLIENT_AUTH_VIEW {}", address.bare());
        let reply = self.request(&command, HeldKey::default()).await.ok()?;
        (reply.code == OK).then_some(reply.collected)
    }
}

fn key_word(key: &ClientKey) -> Zeroizing<String> {
    Zeroizing::new(["x25519:", &key.base64()].concat())
}

/// The `CLIENT` line of a reply, if it has one.
#[derive(Default)]
struct HeldKey(Option<Zeroizing<String>>);

impl HeldKey {
    fn is_any(&self) -> bool {
        self.0.is_some()
    }

    fn has_word(&self, word: &str) -> bool {
        self.0.as_ref().is_some_and(|line| line.split(' ').any(|each| each == word))
    }
}

impl Collector for HeldKey {
    fn line(&mut self, text: &str) {
        if text.starts_with("CLIENT ") {
            self.0 = Some(Zeroizing::new(text.to_owned()));
        }
    }
}
