//! The key is the address.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::controller_manual::follow_manual;
use super::pods::Pod;
use super::site::{PATIENCE, Service, Site, entry, flag};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::wait_until;

pub fn a_key_or_a_delegation_can_be_put_there_beforehand(cluster: &Cluster) {
    let site = Site::new(cluster);
    let mut tors = KeyFile::new(KeyFormat::Tor);
    tors.bytes[64..].copy_from_slice(tors.address.as_bytes());
    let offline = KeyFile::new(KeyFormat::Pem);
    let delegation = Install::new(&[(&offline, &[])]).delegate(&offline, &["--days", "3"]);
    let _controller = site.start(&[]);
    let mut pods = Vec::new();
    for (name, key) in [("moved", &tors), ("delegated", &delegation)] {
        let service = site.service(name);
        service.put_key(&key.bytes);
        let secret = site.api.get(&service.key_path());
        let service = service.create();
        pods.push(Pod::run(&service));
        service.await_reason("Published", "");
        assert_eq!(service.hostname(), key.address.to_string());
        assert_eq!(site.api.get(&service.key_path()), secret);
    }
    site.service("delegated").await_event("DelegationEnding", "onionbraid delegate");
    site.service("moved").await_event("KeyWeak", "is exposed if anything else has signed");

    let copy = site.service("a-copy");
    copy.put_key(&tors.bytes);
    let copy = copy.create();
    copy.await_reason("KeyInUse", &copy.key_name());
    assert_eq!(copy.deployment(), Value::Null);
    let moved = site.service("moved");
    assert_eq!(moved.condition("Ready")["reason"], "Published");

    let other = KeyFile::new(KeyFormat::Pem);
    copy.delete();
    replace_key(&moved, &other);
    moved.await_deployment_where("the new address", |deployment| {
        flag(deployment, "frontend") == [other.address.to_string()]
    });
    wait_until("the old address to go", PATIENCE, || moved.hostname().is_null());
    pods.push(Pod::run(&moved));
    wait_until("the new address", PATIENCE, || moved.hostname() == other.address.to_string());
}

fn replace_key(service: &Service, key: &KeyFile) {
    let folder = Install::empty();
    key.write(&folder.path("new.key"));
    assert!(follow_manual(service, &folder, "--from-file=privateKeyFile=new.key"));
}

pub fn an_unreadable_key_is_never_replaced(cluster: &Cluster) {
    let site = Site::new(cluster);
    let key = KeyFile::new(KeyFormat::Pem);
    let web = site.service("web");
    web.put_key(&key.bytes[..key.bytes.len() / 2]);
    let broken = site.api.get(&web.key_path());
    let web = web.create();
    let controller = site.start(&[]);
    web.await_reason("KeyUnreadable", "Nothing is being published");
    site.assert_at_rest();
    assert_eq!((site.api.get(&web.key_path()), web.deployment()), (broken, Value::Null));
    assert_eq!(controller.http.metric("controller_services", "KeyUnreadable"), 1.0);

    site.api.patch(&web.key_path(), &json!({"data": {"privateKeyFile": BASE64.encode(&key.bytes)}}));
    let first = Pod::run(&web);
    web.await_reason("Published", &key.address.to_string());

    site.api.patch(&web.key_path(), &json!({"data": {"privateKeyFile": null}}));
    web.await_reason("KeyUnreadable", "still publishes");
    let second = Pod::run(&web);
    site.tor.await_published(&key.address, &[first.backend.clone(), second.backend.clone()]);
    assert_eq!(web.hostname(), key.address.to_string());
    assert_eq!(entry(&site.api.get(&web.key_path()), "privateKeyFile"), None);
}

pub fn a_key_that_vanishes_is_an_alarm_and_can_be_restored(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&["-v", "debug"]);
    let web = site.service("web").create();
    let _pod = Pod::run(&web);
    web.await_reason("Published", "");
    let address = web.address();
    let backup = Install::empty();
    let key = entry(&site.api.get(&web.key_path()), "privateKeyFile").unwrap();
    backup.write("web.key", str::from_utf8(&key).unwrap());

    site.api.delete(&web.key_path());
    web.await_reason("KeyMissing", "still publishes");
    assert_eq!(controller.http.metric("controller_services", "KeyMissing"), 1.0);
    site.own.kubectl(&["create", "secret", "generic", &web.key_name()]);
    site.own.kubectl(&["annotate", "secret", &web.key_name(), "onionbraid/restore=true"]);
    web.await_reason("Published", "");
    assert_eq!(web.address(), address);
    let told = format!("{}{}{:?}", controller.process.log(), web.get(), web.events());
    for form in [BASE64.encode(&key).as_str(), str::from_utf8(&key).unwrap().lines().nth(1).unwrap()] {
        assert!(!told.contains(form), "the key is in the log, the status or an Event");
    }

    // Only the Service's status is left to show that there has been a key.
    drop(controller);
    site.api.delete(&web.key_path());
    site.api.delete(&site.own_path(&format!("secrets/{}", web.record_name())));
    site.api.delete(&web.deployment_path());
    let _controller = site.start(&[]);
    web.await_reason("KeyMissing", "Nothing is being published");
    site.assert_at_rest();
    assert_eq!((site.api.get(&web.key_path()), web.hostname()), (Value::Null, json!(address.to_string())));

    let file = format!("--from-file=privateKeyFile={}", backup.path("web.key").display());
    site.own.kubectl(&["create", "secret", "generic", &web.key_name(), &file]);
    web.await_reason("Published", &address.to_string());
}

pub fn a_key_in_memory_outlasts_its_service(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let await_alarms = |count: f64| {
        wait_until(&format!("{count} alarms"), PATIENCE, || {
            let alarms = ["KeyMissing", "KeyUnreadable"];
            alarms.map(|reason| controller.http.metric("controller_services", reason)).iter().sum::<f64>()
                == count
        });
    };
    let web = site.service("web").create();
    web.await_deployment();
    let address = web.address();
    site.api.delete(&web.key_path());
    web.await_reason("KeyMissing", "");
    web.delete();
    web.await_swept();
    site.await_renewals(1);

    let web = web.create();
    assert_eq!(flag(&web.await_deployment(), "frontend"), [address.to_string()]);
    web.await_reason("KeyMissing", "onionbraid/restore=true");
    assert_eq!(site.api.get(&web.key_path()), Value::Null);

    web.delete();
    web.await_swept();
    site.await_renewals(1);
    await_alarms(1.0);
    assert!(!controller.process.log().contains("its key stays"));
    assert!(follow_manual(&web, &Install::empty(), "onionbraid/restore=true"));
    assert_eq!(web.address(), address);
    await_alarms(0.0);

    // That is how an address is given up.
    assert!(follow_manual(&web, &Install::empty(), "delete secret"));
    site.await_renewals(1);
    assert_ne!(web.create().address(), address);
}
