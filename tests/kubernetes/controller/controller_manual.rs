//! The commands for keys and clients, run as they stand in docs/controller.md.

use std::fs;

use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{Service, Site, entry, of_our_class};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::in_project;
use crate::support::keys::{KeyFile, KeyFormat};

/// Runs the first block of commands that has `text`, in `folder`, and returns whether it succeeds.
pub fn follow_manual(service: &Service, folder: &Install, text: &str) -> bool {
    let manual = fs::read_to_string(in_project("docs/controller.md")).unwrap();
    let mut blocks = manual.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let block =
        blocks.find(|block| block.contains(text)).unwrap_or_else(|| panic!("no command has {text:?}"));
    let own = &service.site.own;
    let script = block
        .replace("-n onionbraid", &format!("-n {}", own.namespace))
        .replace("onion-key.shop.web", &service.key_name())
        .replace("onion-record.shop.web", &service.record_name())
        .replace("-n shop", &format!("-n {}", service.namespace));
    own.cluster.tool("sh").args(["-c", &script]).current_dir(folder.path("")).status().unwrap().success()
}

pub fn changing_one_entry_of_a_key_secret_keeps_the_others(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let private = json!({"onionbraid/config": "authorized-clients: ."});
    let web = site.service("web").create_with(private, of_our_class());
    web.await_deployment();
    let old_address = web.address();
    let folder = Install::empty();
    let follow = |text| follow_manual(&web, &folder, text);
    let stored = |name| entry(&site.api.get(&web.key_path()), name);
    let old_key = stored("privateKeyFile");
    assert!(!follow("--dry-run"), "the file is not there yet");
    assert_eq!(stored("privateKeyFile"), old_key);

    let key = KeyFile::new(KeyFormat::Tor);
    key.write(&folder.path("new.key"));
    assert_eq!(folder.run(&["client-key", "editor"]).0, 0);
    let client = fs::read(folder.path("editor.auth")).ok();
    for text in ["--from-file=privateKeyFile=new.key", "--from-file=editor.auth"].repeat(2) {
        assert!(follow(text));
        assert_eq!(stored("privateKeyFile").as_ref(), Some(&key.bytes));
    }
    assert!(follow("--from-file=privateKeyFile=new.key"));
    assert_eq!(stored("editor.auth"), client);
    controller.process.assert_logged(&format!("from {old_address} to {}", key.address), 1);

    assert!(follow("/data/editor.auth"));
    assert_eq!([stored("privateKeyFile"), stored("editor.auth")], [Some(key.bytes), None]);
}

pub fn a_backup_restores_every_key_and_a_failed_one_harms_no_other(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let _pod = Pod::run(&web);
    web.await_reason("Published", "");
    let address = web.address();
    let brought = site.service("brought");
    brought.put_key(&KeyFile::new(KeyFormat::Tor).bytes);
    site.api.patch(&brought.key_path(), &json!({"stringData": {"editor.auth": "a client"}}));
    let all_entries = || [&web, &brought].map(|service| site.api.get(&service.key_path())["data"].clone());
    let before = all_entries();
    let folder = Install::empty();
    let follow = |text| follow_manual(&web, &folder, text);
    let key = entry(&site.api.get(&web.key_path()), "privateKeyFile");
    assert!(follow("base64 -d"));

    site.api.delete(&web.key_path());
    assert!(!follow("base64 -d"), "there is no key to back up");
    assert_eq!(fs::read(folder.path("web.key")).ok(), key);
    assert!(follow("--from-file=privateKeyFile=web.key"));
    assert_eq!(web.address(), address);

    assert!(follow("keys.new"));
    drop(controller);
    site.api.delete(&site.own_path("secrets"));
    assert_eq!(all_entries(), [Value::Null, Value::Null]);
    assert!(!follow("keys.new"), "there is no key to back up");
    let files = fs::read_dir(folder.path("")).unwrap().map(|file| file.unwrap().path());
    let backups: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")).collect();
    assert_eq!(backups.len(), 1);
    site.own.kubectl(&["create", "-f", backups[0].to_str().unwrap()]);
    assert_eq!(all_entries(), before);
}
