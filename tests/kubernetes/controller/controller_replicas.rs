//! Two replicas, and an API server that is away.

use onionbraid::join::State;

use super::api::Api;
use super::pods::Pod;
use super::site::{PATIENCE, Replica, Site};
use crate::support::cluster::{Cluster, Tenant};
use crate::support::daemon::{Http, Install};
use crate::support::process::Signal;
use crate::support::scripted::ScriptedTor;
use crate::support::wait_until;

fn is_writer(replica: &Replica) -> bool {
    replica.http.metric("controller_writer", "") == 1.0
}

pub fn both_publish_and_one_writes(cluster: &Cluster) {
    let site = Site::new(cluster);
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/onionbraid-controller",
        site.own.namespace
    );
    let holder = || site.api.get(&lease)["spec"]["holderIdentity"].clone();
    let mut first = site.start(&["--identity", "first"]);
    wait_until("the first to write", PATIENCE, || is_writer(&first));
    let other_tor = ScriptedTor::start(100, &[]);
    let mut second = site.start_on(Install::empty(), &other_tor.socket(), &["--identity", "second"]);
    let web = site.service("web").create();
    let idle = site.service("idle").create();
    let pod = Pod::run(&web);
    other_tor.state().serve(&pod.backend);
    for tor in [&site.tor, &other_tor] {
        tor.await_published(&web.address(), std::slice::from_ref(&pod.backend));
    }
    web.await_reason("Published", "");
    idle.await_reason("WaitingForBackends", "");
    site.assert_at_rest();
    assert_eq!([is_writer(&first), is_writer(&second)], [true, false]);
    assert_eq!([first.http.code("/readyz"), second.http.code("/readyz")], [200, 200]);
    assert_eq!(site.writes().iter().filter(|write| write.starts_with("create secrets")).count(), 4);
    assert_eq!(web.events().iter().filter(|event| event["reason"] == "Published").count(), 1);

    // The survivor publishes a change whoever holds the Lease, and its takeover writes nothing again.
    let before = site.writes().len();
    first.process.kill();
    let successor = Pod::run(&web);
    other_tor.state().serve(&successor.backend);
    pod.announce(State::Leaving);
    other_tor.await_published(&web.address(), std::slice::from_ref(&successor.backend));
    wait_until("the second to write", PATIENCE, || is_writer(&second));
    site.await_renewals(2);
    assert_eq!(site.writes()[before..], [""; 0]);
    site.service("later").create().await_deployment();

    second.process.signal(Signal::TERM);
    assert!(second.process.exit_status().success());
    assert_eq!(holder(), "", "a replica that is stopped gives the Lease up");
}

pub fn a_replica_without_tor_says_so_and_gives_way(cluster: &Cluster) {
    let site = Site::new(cluster);
    let dead_tor = ScriptedTor::stopped(100, &[]);
    let lame = site.start_on(Install::empty(), &dead_tor.socket(), &["--identity", "lame"]);
    let web = site.service("web").create();
    let _pod = Pod::run(&web);
    web.await_reason("TorUnavailable", "");
    assert_eq!(lame.http.code("/readyz"), 503);

    let _sound = site.start(&["--identity", "sound"]);
    web.await_reason("Published", "");
    assert!(!is_writer(&lame));
}

/// It has an API server of its own to break.
pub fn an_api_server_that_is_away_changes_nothing_that_is_published(_: &Cluster) {
    let mut cluster = Cluster::launch();
    let site = Site::new(&cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let address = web.address();
    let pods = [Pod::run(&web), Pod::run(&web)];
    let backends = pods.each_ref().map(|pod| pod.backend.clone());
    site.tor.await_published(&address, &backends);
    web.await_reason("Published", "");
    site.assert_at_rest();
    let late_install = Install::empty();
    let late_tor = ScriptedTor::start(100, &backends);
    let mut late_command = site.command(&late_install, &late_tor.socket());
    let uploads = site.tor.count("+HSPOST");

    cluster.server.signal(Signal::STOP);
    let late = late_install.spawn(late_command.args(["--identity", "late"]));
    controller.process.await_log("cannot follow", 1, 2 * PATIENCE);
    assert_eq!((site.tor.count("+HSPOST"), is_writer(&controller)), (uploads, false));
    assert_eq!(controller.http.code("/readyz"), 200);
    let late_http = Http::of(&late);
    assert_eq!([late_http.code("/healthz"), late_http.code("/readyz")], [200, 503]);
    assert_eq!(late_tor.count("+HSPOST"), 0);
    drop(late);
    pods[0].announce(State::Leaving);
    site.tor.await_published(&address, &backends[1..]);

    cluster.server.signal(Signal::CONT);
    site.service("later").create().await_deployment();
    assert_eq!(web.condition("Ready")["reason"], "Published");

    // A server that starts again has forgotten every watch.
    let Site { own, tenant, tor, .. } = site;
    let namespaces = [own.namespace, tenant.namespace];
    cluster.restart();
    let [own, tenant] = namespaces.map(|namespace| Tenant { cluster: &cluster, namespace });
    let site = Site { api: Api::new(&cluster), own, tenant, tor };
    site.service("later").delete();
    site.service("later").await_swept();
    site.tor.await_published(&address, &backends[1..]);
    assert_eq!(
        site.service("web").deployment()["metadata"]["generation"],
        2,
        "it was only given its first size"
    );
}
