//! What real tor wrote, from `fixtures/tor`.

use std::fs;
use std::sync::Arc;

use onionbraid::crypto::{ClientKey, OnionAddress, TimePeriod};
use onionbraid::descriptor::{Descriptor, DescriptorError, DescriptorReader};
use onionbraid::time::UnixTime;

use super::in_project;

pub fn fixture(name: &str) -> String {
    fs::read_to_string(in_project("fixtures/tor").join(name)).unwrap()
}

pub struct Sample {
    pub address: OnionAddress,
    pub period: TimePeriod,
    pub fetched: UnixTime,
    pub text: Vec<u8>,
}

impl Sample {
    pub fn named(name: &str) -> Self {
        let index = fixture("descriptors.txt");
        let fields: Vec<_> = index.lines().find(|line| line.starts_with(name)).unwrap().split(' ').collect();
        Self {
            address: fields[1].parse().unwrap(),
            period: TimePeriod { number: fields[2].parse().unwrap(), minutes: 8 },
            fetched: UnixTime(fields[3].parse().unwrap()),
            text: fixture(&format!("{name}.descriptor")).into_bytes(),
        }
    }

    pub fn verify(&self) -> Result<Descriptor, DescriptorError> {
        DescriptorReader::new(&self.address, self.period).verify(&self.text, self.fetched)
    }
}

/// The secret of the restricted sample's client is 32 sevens.
pub fn restricted_key(secret: [u8; 32]) -> Arc<ClientKey> {
    let line = format!("any:descriptor:x25519:{}", data_encoding::BASE32_NOPAD.encode(&secret));
    Arc::new(ClientKey::from_file_bytes(line.as_bytes()).unwrap())
}
