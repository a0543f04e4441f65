//! An address never changes by accident.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::controller_manual::follow_manual;
use super::pods::Pod;
use super::site::{PATIENCE, Replica, Service, Site, exposed, flag, of_our_class};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::Signal;
use crate::support::scripted::ScriptedTor;
use crate::support::wait_until;

fn await_count(replica: &Replica, reason: &str, count: f64) {
    wait_until(&format!("{count} Services with {reason}"), PATIENCE, || {
        replica.http.request("GET", "/metrics").1.contains(&format!("{{reason=\"{reason}\"}} {count}"))
    });
}

fn await_writer(replica: &Replica) {
    wait_until("it to hold the Lease", PATIENCE, || replica.http.metric("controller_writer", "") == 1.0);
}

pub fn a_pinned_address_waits_for_its_key_and_takes_no_other(cluster: &Cluster) {
    let site = Site::new(cluster);
    let _controller = site.start(&[]);
    let [key, other] = [(); 2].map(|()| KeyFile::new(KeyFormat::Pem));
    let address = key.address.to_string();
    let pinned = |name, annotation: &str, value: &str| {
        site.service(name).create_with(json!({annotation: value}), of_our_class())
    };
    let web = pinned("web", "onionbraid/address", &address);
    let cut_short = pinned("cut-short", "onionbraid/address", &address[1..]);
    let misspelt = pinned("misspelt", "onionbraid.io/adress", &address);
    site.await_renewals(3);
    assert_eq!(site.api.list(&site.own_path("secrets")), [Value::Null; 0]);
    web.await_reason("WaitingForKey", &web.key_name());
    cut_short.await_reason("InvalidConfig", "is not an onion address");
    misspelt.await_reason("InvalidConfig", "onionbraid.io/adress is unknown");

    let put = |key: &KeyFile| {
        site.api.patch(&web.key_path(), &json!({"data": {"privateKeyFile": BASE64.encode(&key.bytes)}}))
    };
    web.put_key(&other.bytes);
    web.await_reason("WrongKey", "Nothing is being published");
    assert_eq!(web.deployment(), Value::Null);
    put(&key);
    let first = Pod::run(&web);
    web.await_reason("Published", &address);

    put(&other);
    web.await_reason("WrongKey", "still publishes");
    let second = Pod::run(&web);
    site.tor.await_published(&key.address, &[first.backend.clone(), second.backend.clone()]);
    assert_eq!(web.hostname(), address);
}

pub fn a_lost_key_stays_an_alarm_until_the_address_is_given_up(cluster: &Cluster) {
    let site = Site::new(cluster);
    let first = site.start(&[]);
    let web = site.service("web").create_with(exposed(), json!({"ports": [{"port": 80}]}));
    web.await_deployment();
    let address = web.address();
    site.api.delete(&site.own_path("secrets"));
    web.await_reason("KeyMissing", "still publishes");
    web.annotate("expose", None);
    web.await_swept();
    drop(first);

    let second = site.start(&[]);
    await_count(&second, "KeyMissing", 1.0);
    web.annotate("expose", Some("true"));
    web.await_reason("KeyMissing", "Nothing is being published");
    web.delete();
    let web = web.create();
    web.await_reason("KeyMissing", &format!("delete the Secret {}", web.record_name()));
    site.assert_at_rest();
    assert_eq!(site.api.get(&web.key_path()), Value::Null);

    web.delete();
    assert!(follow_manual(&web, &Install::empty(), "delete secret"));
    await_count(&second, "KeyMissing", 0.0);
    assert_ne!(web.create().address(), address);
}

pub fn a_replica_without_the_lease_gives_back_the_key_that_only_it_has(cluster: &Cluster) {
    let site = Site::new(cluster);
    let keeper = site.start(&["--identity", "keeper"]);
    let web = site.service("web").create();
    web.await_deployment();
    let address = web.address();
    site.api.delete(&web.key_path());
    web.await_reason("KeyMissing", "still publishes");

    let other_tor = ScriptedTor::start(100, &[]);
    let latecomer = site.start_on(Install::empty(), &other_tor.socket(), &["--identity", "latecomer"]);
    keeper.process.signal(Signal::STOP);
    await_writer(&latecomer);
    keeper.process.signal(Signal::CONT);
    web.await_reason("KeyMissing", "Nothing is being published");
    assert!(follow_manual(&web, &Install::empty(), "onionbraid/restore=true"));
    assert_eq!(web.address(), address);
}

pub fn deleting_by_label_takes_no_key(cluster: &Cluster) {
    let site = Site::new(cluster);
    let [new, labelled] = ["new", "labelled"].map(|name| site.service(name));
    labelled.put_key(&KeyFile::new(KeyFormat::Pem).bytes);
    let labels = json!({
        "app.kubernetes.io/managed-by": "onionbraid-controller", "team": "web",
        "onionbraid/service-namespace": labelled.namespace, "onionbraid/service-name": "labelled",
    });
    site.api.patch(&labelled.key_path(), &json!({"metadata": {"labels": labels}}));
    let controller = site.start(&[]);
    let new = new.create();
    new.await_deployment();
    site.assert_at_rest();
    drop(controller);
    for label in ["app.kubernetes.io/managed-by", "onionbraid/service-namespace", "onionbraid/service-name"] {
        site.own.kubectl(&["delete", "secrets", "--selector", label]);
    }
    assert!(site.api.get(&new.key_path()).is_object() && site.api.get(&new.join_path()).is_null());
    assert_eq!(site.api.get(&labelled.key_path())["metadata"]["labels"], json!({"team": "web"}));
}

/// It prints how many keys and writes there were in the first 20 s.
pub fn of_two_controllers_one_serves_a_service_and_keeps_it(cluster: &Cluster) {
    let sites = [(); 2].map(|()| Site::new(cluster));
    let namespace = &sites[0].tenant.namespace;
    let start = |index: usize| sites[index].start(&["--allow-namespace", namespace]);
    let mut controllers = [0, 1].map(|index| Some(start(index)));
    controllers.iter().flatten().for_each(await_writer);
    let webs = sites.each_ref().map(|site| site.service_in(namespace, "web"));
    let has_key = |web: &Service| web.site.api.get(&web.key_path()).is_object();
    let keys = || webs.iter().filter(|web| has_key(web)).count();
    let create = || sites[0].service("web").create();

    create();
    wait_until("a key", PATIENCE, || keys() > 0);
    let winner = usize::from(has_key(&webs[1]));
    let loser = 1 - winner;
    let _pod = Pod::run(&webs[winner]);
    sites[0].await_renewals(5);
    eprintln!(
        "Two controllers made {} keys and {} writes.",
        keys(),
        sites[0].writes().len() + sites[1].writes().len()
    );
    assert_eq!((keys(), webs[loser].deployment()), (1, Value::Null));
    webs[winner].await_reason("Published", "");
    sites.iter().for_each(Site::assert_at_rest);
    await_count(controllers[loser].as_ref().unwrap(), "ServedElsewhere", 1.0);
    let address = webs[winner].address();

    // The one that has the key takes a new Service of the name over, even if the other has been first to claim it.
    webs[0].delete();
    webs[winner].await_swept();
    let pinned = json!({"onionbraid/address": address.to_string()});
    controllers[winner] = None;
    sites[0].service("web").create_with(pinned, of_our_class()).await_reason("WaitingForKey", "");
    controllers[winner] = Some(start(winner));
    assert_eq!(flag(&webs[winner].await_deployment(), "frontend"), [address.to_string()]);
    for _ in 0..3 {
        webs[0].delete();
        webs[winner].await_swept();
        create();
        webs[winner].await_deployment();
    }
    assert_eq!(keys(), 1);

    // That is how an address moves to another controller.
    let _pod = Pod::run(&webs[winner]);
    webs[winner].await_reason("Published", "");
    controllers[winner] = None;
    let key = super::site::entry(&sites[winner].api.get(&webs[winner].key_path()), "privateKeyFile");
    webs[loser].put_key(&key.unwrap());
    sites[loser].await_renewals(2);
    assert_eq!(webs[loser].deployment(), Value::Null);
    assert!(follow_manual(&webs[loser], &Install::empty(), "onionbraid/Controller"));
    assert_eq!(flag(&webs[loser].await_deployment(), "frontend"), [address.to_string()]);
}
