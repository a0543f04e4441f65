//! The sample files of each release, in `fixtures/released`. See `fixtures/README.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::daemon::Install;
use super::keys::write_private;
use super::{in_project, wait_for};

/// A copy of one release's samples that only its owner can read, as keys should be. Git does not keep that mode.
pub struct Samples {
    pub release: String,
    pub install: Install,
}

/// What `signed.json` says of `signed.descriptor`, which the release signed with its delegation.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Signed {
    pub address: String,
    pub time_period: u64,
    pub period_minutes: u64,
    pub unix_time: u64,
    /// The time from the start of the shared-random run, of which the revision counter is a function.
    pub seconds_into_run: u64,
    pub revision_counter: u64,
    pub introduction_points: usize,
}

/// `throwaway/controller.json`: what an API server held after the release's controller had served some Services.
#[derive(Serialize, Deserialize)]
pub struct Controlled {
    /// What each Service's status showed, by its name. One of them was then deleted.
    pub addresses: BTreeMap<String, String>,
    /// An owner comes before what it owns.
    pub objects: Vec<Value>,
}

impl Controlled {
    pub const FILE: &str = "throwaway/controller.json";
    /// That of the Services.
    pub const NAMESPACE: &str = "shop";
    /// The ConfigMap of `--owner`.
    pub const OWNER: &str = "configmap/owner";
}

impl Samples {
    pub fn of_every_release() -> Vec<Self> {
        Self::since("0.1.0")
    }

    pub fn since(first: &str) -> Vec<Self> {
        let wanted = releases().into_iter().skip_while(|release| release != first);
        let all: Vec<_> = wanted.map(|release| Self::of(&release)).collect();
        assert!(!all.is_empty(), "fixtures/released lacks {first}");
        all
    }

    pub fn of(release: &str) -> Self {
        let install = Install::empty();
        copy_folder(&folder_of(release), &install.path(""));
        Self { release: release.to_owned(), install }
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.install.path(name)).unwrap_or_else(|error| panic!("{}/{name}: {error}", self.release))
    }

    /// The config through which a sample is opened: the sample itself, or for a list one that names it.
    pub fn config_for(&self, sample: &str) -> String {
        if !sample.starts_with("lists/") {
            return sample.to_owned();
        }
        let config = format!("services:\n- key: throwaway/tor.key\n  instances-from: {sample}\n");
        self.install.write("list.yaml", &config);
        "list.yaml".to_owned()
    }

    /// The status of a daemon that runs from the sample. It has no tor, so the status shows only what it has read.
    pub fn status_with(&self, sample: &str) -> Value {
        let install = &self.install;
        let mut command = install.daemon(&install.path("no-tor"));
        command.args(["-c", &self.config_for(sample), "--listen", "127.0.0.1:0"]);
        command.env("ONIONBALANCE_STATUS_SOCKET_LOCATION", install.path("status"));
        let mut daemon = install.spawn(&mut command);
        wait_for(&format!("the status with {}/{sample}", self.release), 30, || {
            assert!(daemon.is_running(), "{}/{sample} does not open: {}", self.release, daemon.log());
            let status = install.status();
            status["services"][0].is_object().then_some(status)
        })
    }
}

/// Their versions, oldest first.
pub fn releases() -> Vec<String> {
    let mut versions = names_in(&in_project("fixtures/released"));
    versions.sort_by_key(|version| Vec::from_iter(version.split('.').map(|part| part.parse::<u32>().ok())));
    versions
}

pub fn folder_of(release: &str) -> PathBuf {
    in_project("fixtures/released").join(release)
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        let source = from.join(&name);
        if source.is_dir() {
            copy_folder(&source, &to.join(name));
        } else {
            write_private(&to.join(name), &fs::read(source).unwrap());
        }
    }
}
