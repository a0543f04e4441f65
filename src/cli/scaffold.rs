//! The files that `init` writes. None is ever overwritten, and each appears whole or not at all.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use serde_json::json;
use zeroize::Zeroizing;

use super::args::read_identity_key;
use super::package;
use crate::config::key_file::generate_pem;
use crate::config::{AddressSource, JOIN_PORT, parse_dns, read_secret};
use crate::crypto::{ClientId, IdentityKey, JoinSecrets, OnionAddress};
use crate::save::{Existing, save};

/// Everything that `init` has been asked to write.
pub struct Scaffold {
    pub folder: PathBuf,
    pub services: Vec<NewService>,
    /// The name at whose addresses further backends join.
    pub discover: Option<String>,
    pub port: u16,
    pub target: String,
}

pub struct NewService {
    pub key: KeyFile,
    /// What the names of its backends start with.
    pub tag: String,
    /// `None` gets a placeholder.
    pub backends: Vec<Option<OnionAddress>>,
}

/// The file that holds a frontend's identity key.
pub struct KeyFile {
    bytes: Zeroizing<Vec<u8>>,
    address: OnionAddress,
    /// Those that lay beside it, by the names of their files.
    clients: Vec<(OsString, ClientId)>,
}

impl KeyFile {
    pub fn generate() -> Self {
        let bytes = Zeroizing::new(generate_pem(&mut rand::rng()).as_bytes().to_vec());
        Self {
            address: IdentityKey::from_file_bytes(&bytes).expect("it was just made").address(),
            bytes,
            clients: Vec::new(),
        }
    }

    pub fn adopt(path: &Path) -> Result<Self, String> {
        let file = read_identity_key(path)?;
        Ok(Self { address: file.key.address(), clients: file.clients()?, bytes: file.usual_form })
    }

    fn clients_folder(&self) -> String {
        format!("{}.clients", self.address.bare())
    }

    fn file_name(&self) -> String {
        format!("{}.key", self.address.bare())
    }
}

struct NewFile {
    path: PathBuf,
    bytes: Zeroizing<Vec<u8>>,
    mode: u32,
}

impl NewFile {
    fn public(path: PathBuf, text: String) -> Self {
        Self { path, bytes: text.into_bytes().into(), mode: 0o644 }
    }
}

impl Scaffold {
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
        for NewService { key, backends, .. } in &self.services {
            if !frontends.insert(key.address) || backends.contains(&Some(key.address)) {
                return Err(format!(
                    "{} is used twice; each frontend and each backend needs a key of its own",
                    key.address
                ));
            }
        }

        let mut files = self.files();
        // An earlier run that was cut short may have written some of them.
        files.retain(|file| read_secret(&file.path).as_ref() != Ok(&file.bytes));
        if let Some(file) = files.iter().find(|file| file.path.symlink_metadata().is_ok()) {
            return Err(format!(
                "{} exists already and differs; move it away, or choose another folder",
                file.path.display()
            ));
        }
        for file in &files {
            save(&file.path, &file.bytes, file.mode, Existing::Keep)?;
        }
        Ok(())
    }

    /// In the order in which they are written.
    fn files(&self) -> Vec<NewFile> {
        let mut files = Vec::new();
        for (index, service) in self.services.iter().enumerate() {
            let path = self.folder.join(service.key.file_name());
            files.push(NewFile { path, bytes: service.key.bytes.clone(), mode: 0o600 });
            for (name, client) in &service.key.clients {
                let path = self.folder.join(service.key.clients_folder()).join(name);
                files.push(NewFile::public(path, client.file_text()));
            }
            for number in 1..=service.backends.len() {
                let folder = self.backend_folder(index, number);
                files.push(NewFile::public(folder.join("torrc"), self.torrc(service, number)));
                let line = format!("MasterOnionAddress {}\n", service.key.address);
                files.push(NewFile::public(folder.join("ob_config"), line));
            }
        }
        let secret = self.folder.join(JOIN_SECRET);
        // One that is there may be on the backends already.
        if self.discover.is_some() && secret.symlink_metadata().is_err() {
            let bytes = JoinSecrets::generate_text(&mut rand::rng()).as_bytes().to_vec().into();
            files.push(NewFile { path: secret, bytes, mode: 0o600 });
        }
        // Last, so that a config never names a key that is not there.
        files.push(NewFile::public(self.folder.join(CONFIG), self.config()));
        files
    }

    fn config(&self) -> String {
        let mut services = Vec::new();
        for service in &self.services {
            let mut instances = Vec::new();
            for (number, address) in (1..).zip(&service.backends) {
                let address = address.map_or(PLACEHOLDER.to_owned(), |address| address.to_string());
                instances.push(json!({ "address": address, "name": format!("{}{number}", service.tag) }));
            }
            let mut settings = json!({
                // It has no path, since what listens on the port need not speak plain HTTP.
                "health-check": { "port": self.port },
                "key": service.key.file_name(),
                "revision-counter": "tor",
            });
            if !service.key.clients.is_empty() {
                settings["authorized-clients"] = json!(service.key.clients_folder());
            }
            if let Some(name) = &self.discover {
                settings["discover"] = json!({ "dns": name, "secret-file": JOIN_SECRET });
            }
            if self.discover.is_none() || !instances.is_empty() {
                settings["instances"] = json!(instances);
            }
            settings.sort_all_objects();
            services.push(settings);
        }
        serde_yaml::to_string(&json!({ "services": services })).expect("it is all lists, mappings and text")
    }

    fn torrc(&self, service: &NewService, number: usize) -> String {
        let Self { port, target, .. } = self;
        let frontend = service.key.address;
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

    fn join_steps(&self) -> Vec<String> {
        let (Some(name), Some(service)) = (&self.discover, self.services.first()) else { return Vec::new() };
        let Self { port, target, .. } = self;
        let join_port = match parse_dns(name) {
            Ok(AddressSource::Dns { port, .. }) => port,
            _ => JOIN_PORT,
        };
        vec![
            format!(
                "Copy {}, and not the key, to each backend. The balancer will look for them at {name}.",
                self.folder.join(JOIN_SECRET).display()
            ),
            format!(
                "On each backend, run this with its private address:\n     onionbraid backend --frontend {} \\\n       \
                 --port {port}={target} --join-listen PRIVATE-IP:{join_port} --join-secret-file {JOIN_SECRET}",
                service.key.address
            ),
        ]
    }

    pub fn next_steps(&self) -> String {
        let config = self.folder.join(CONFIG);
        let mut text = String::new();
        for NewService { key, .. } in &self.services {
            _ = writeln!(
                text,
                "Address: {}\nKey:     {}",
                key.address,
                self.folder.join(key.file_name()).display()
            );
            if !key.clients.is_empty() {
                let folder = self.folder.join(key.clients_folder());
                _ = writeln!(
                    text,
                    "Private: only the {} clients in {} get in",
                    key.clients.len(),
                    folder.display()
                );
            }
        }
        let mut steps = vec![
            "Back up the key, with the rest of its folder. Whoever has it owns the address, and without it the address is lost."
                .to_owned(),
        ];
        if self.services.iter().any(|service| !service.backends.is_empty()) {
            steps.push(format!(
                "Give each backend its torrc lines and ob_config, from {}, and restart its tor.",
                self.folder.join("backends").display()
            ));
        }
        steps.extend(self.join_steps());
        if self.services.iter().any(|service| service.backends.contains(&None)) {
            steps.push(format!(
                "Put each backend's address, from its `hostname` file, in {}.",
                config.display()
            ));
        }
        if package::is_config(&config) {
            steps.push("Run: sudo systemctl enable --now onionbraid".to_owned());
        } else {
            steps.push(format!("Run: onionbraid -c {} --spawn-tor", config.display()));
        }
        _ = writeln!(text, "Config:  {}\n\nNext:", config.display());
        for (number, step) in (1..).zip(steps) {
            _ = writeln!(text, "  {number}. {step}");
        }
        text
    }
}

const CONFIG: &str = "config.yaml";
const JOIN_SECRET: &str = "join.secret";
/// To the letter onionbalance-config's, since scripts search for it.
const PLACEHOLDER: &str = "<Enter the instance onion address here>";
