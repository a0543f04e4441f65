//! The files that `init` writes. None is ever overwritten, and each appears whole or not at all.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use serde_json::json;
use zeroize::Zeroizing;

use super::save::{Existing, save};
use crate::config::{read_key_file, read_secret};
use crate::crypto::{IdentityKey, OnionAddress, generate_pem};

pub struct Plan {
    pub folder: PathBuf,
    pub services: Vec<ServicePlan>,
    pub port: u16,
    pub target: String,
}

pub struct ServicePlan {
    pub key: Key,
    pub tag: String,
    /// `None` gets a placeholder.
    pub backends: Vec<Option<OnionAddress>>,
}

pub struct Key {
    file: Zeroizing<Vec<u8>>,
    address: OnionAddress,
}

impl Key {
    pub fn generate() -> Self {
        let file = Zeroizing::new(generate_pem(&mut rand::rng()).as_bytes().to_vec());
        Self { address: IdentityKey::from_file_bytes(&file).expect("it was just made").address(), file }
    }

    pub fn adopt(path: &Path) -> Result<Self, String> {
        let (key, mut file) = read_identity(path)?;
        // We forgive a line end after tor's 96 bytes, but tor and onionbalance do not.
        if file.starts_with(b"== ") {
            file.truncate(96);
        }
        Ok(Self { file, address: key.address() })
    }

    fn file_name(&self) -> String {
        format!("{}.key", self.address.bare())
    }
}

/// Takes a key file or a HiddenServiceDir, and also returns the file's bytes.
pub fn read_identity(path: &Path) -> Result<(IdentityKey, Zeroizing<Vec<u8>>), String> {
    let path = if path.is_dir() { &path.join("hs_ed25519_secret_key") } else { path };
    read_key_file(path, |bytes| IdentityKey::from_file_bytes(bytes).map(|key| (key, bytes.to_vec().into())))
}

impl Plan {
    pub fn check_folder(folder: &Path) -> Result<(), String> {
        match folder.join(CONFIG).symlink_metadata() {
            Ok(_) => Err(format!(
                "{} exists already; edit it, or choose another folder",
                folder.join(CONFIG).display()
            )),
            Err(_) => Ok(()),
        }
    }

    pub fn write(&self) -> Result<(), String> {
        Self::check_folder(&self.folder)?;
        let mut frontends = BTreeSet::new();
        for ServicePlan { key, backends, .. } in &self.services {
            if !frontends.insert(key.address) || backends.contains(&Some(key.address)) {
                return Err(format!(
                    "{} is used twice; each frontend and each backend needs a key of its own",
                    key.address
                ));
            }
        }

        let mut files = Vec::new();
        for (index, service) in self.services.iter().enumerate() {
            files.push((self.folder.join(service.key.file_name()), service.key.file.clone(), 0o600));
            for number in 1..=service.backends.len() {
                let folder = self.backend_folder(index, number);
                files.push((folder.join("torrc"), self.torrc(service, number).into_bytes().into(), 0o644));
                let line = format!("MasterOnionAddress {}\n", service.key.address);
                files.push((folder.join("ob_config"), line.into_bytes().into(), 0o644));
            }
        }
        // Last, so that a config never names a key that is not there.
        files.push((self.folder.join(CONFIG), self.config().into_bytes().into(), 0o644));

        files.retain(|(path, bytes, _)| read_secret(path).as_ref() != Ok(bytes));
        if let Some((path, ..)) = files.iter().find(|(path, ..)| path.symlink_metadata().is_ok()) {
            return Err(format!(
                "{} exists already and differs; move it away, or choose another folder",
                path.display()
            ));
        }
        files.iter().try_for_each(|(path, bytes, mode)| save(path, bytes, *mode, Existing::Keep))
    }

    fn config(&self) -> String {
        let service = |service: &ServicePlan| {
            let instances = (1..).zip(&service.backends).map(|(number, address)| {
                let address = address.map_or(PLACEHOLDER.to_owned(), |address| address.to_string());
                json!({ "address": address, "name": format!("{}{number}", service.tag) })
            });
            json!({ "instances": instances.collect::<Vec<_>>(), "key": service.key.file_name() })
        };
        let config = json!({ "services": self.services.iter().map(service).collect::<Vec<_>>() });
        serde_yaml::to_string(&config).expect("it is all lists, mappings and text")
    }

    fn torrc(&self, service: &ServicePlan, number: usize) -> String {
        let (frontend, Self { port, target, .. }) = (service.key.address, self);
        let whose = match service.backends[number - 1] {
            Some(address) => format!("# Use the HiddenServiceDir whose `hostname` file says {address}\n"),
            None => String::new(),
        };
        format!(
            "# A backend of {frontend}\n\
             # Add these lines to its torrc, put `ob_config` in the HiddenServiceDir, and restart tor (a reload is not enough).\n\
             {whose}HiddenServiceDir /var/lib/tor/backend-{}\nHiddenServicePort {port} {target}\nHiddenServiceOnionbalanceInstance 1\n",
            &frontend.bare()[..8]
        )
    }

    fn backend_folder(&self, index: usize, number: usize) -> PathBuf {
        let service = if self.services.len() > 1 { format!("service{}-", index + 1) } else { String::new() };
        self.folder.join("backends").join(format!("{service}{}{number}", self.services[index].tag))
    }

    pub fn next_steps(&self) -> String {
        let (config, mut text) = (self.folder.join(CONFIG), String::new());
        for ServicePlan { key, .. } in &self.services {
            _ = writeln!(
                text,
                "Address: {}\nKey:     {}",
                key.address,
                self.folder.join(key.file_name()).display()
            );
        }
        let mut steps = vec![
            "Back up the key. Whoever has it owns the address, and without it the address is lost."
                .to_owned(),
            format!(
                "Give each backend its torrc lines and ob_config, from {}, and restart its tor.",
                self.folder.join("backends").display()
            ),
        ];
        if self.services.iter().any(|service| service.backends.contains(&None)) {
            steps.push(format!(
                "Put each backend's address, from its `hostname` file, in {}.",
                config.display()
            ));
        }
        steps.push(format!("Run: onionbraid -c {} --spawn-tor", config.display()));
        _ = writeln!(text, "Config:  {}\n\nNext:", config.display());
        (1..).zip(steps).for_each(|(number, step)| _ = writeln!(text, "  {number}. {step}"));
        text
    }
}

const CONFIG: &str = "config.yaml";
/// To the letter onionbalance-config's, since scripts search for it.
const PLACEHOLDER: &str = "<Enter the instance onion address here>";
