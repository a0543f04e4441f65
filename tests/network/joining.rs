//! What visitors get while backends join, fail and leave.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::spawned_tor::child_of;
use crate::support::daemon::Install;
use crate::support::join_wire::Dialled;
use crate::support::joining::{Fleet, Member, status_of};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::name_server::{NAME, NameServer};
use crate::support::network::Network;
use crate::support::process::Signal;
use crate::support::visits::{PATIENCE, SLOWEST_VISIT, assert_none_failed, visit, visits_during};
use crate::support::{wait_until, web};

/// An introduction that passes a point in the instant of its closing is lost, and the client tries again after three of
/// these. A client learns about 2 s on the public network, while the private one fixes 15 s.
const RETURNING_VISITOR: &str = "CircuitBuildTimeout 4";

pub fn every_backend_is_replaced_and_no_visit_fails_or_takes_20_s(network: &Network) {
    let Some(names) = NameServer::start() else { return };
    let key = KeyFile::new(KeyFormat::Pem);
    let fleet = Fleet::new(key.address);
    let tor = network.start("balancer", "");
    let install = Install::new(&[(&key, &[])]);
    install.set("health-check: {path: /}");
    fleet.discover(&install, NAME);
    let daemon = install.spawn(&mut names.daemon(&install, &tor.socket()));
    daemon.await_log("has no address", 1, 60);

    let apps = [1, 2, 3, 4, 5, 6].map(|number| web::App::new(&format!("web{number}")));
    let start = |number: u8| fleet.start(network, number, apps[usize::from(number) - 1].port, &[]);
    let mut members = Vec::from([1, 2, 3].map(start));
    names.set(members.iter().map(|member| member.ip));
    members.iter().for_each(Member::await_ready);
    let regular = network.client_with(RETURNING_VISITOR);
    visit(&regular, key.address).page.unwrap();

    let replace_all = || {
        for number in [4, 5, 6] {
            members.push(start(number));
            names.set(members.iter().map(|member| member.ip));
            members[3].await_ready();
            // The visitors pause around a change of period, and must not miss the leaving.
            regular.await_steady_period(Duration::from_secs(60));
            // As in Kubernetes, it leaves the name at the moment of the signal.
            let mut old = members.remove(0);
            let began = Instant::now();
            old.process.signal(Signal::TERM);
            names.set(members.iter().map(|member| member.ip));
            old.await_clean_exit(120);
            println!("joining: a backend left in {:.1?}", began.elapsed());
            assert!(old.process.log().contains("no connected balancer lists"), "{}", old.process.log());
        }
    };
    let [new, returning] = visits_during(
        [&|| visit(&network.client(), key.address), &|| visit(&regular, key.address)],
        replace_all,
    );
    assert!(assert_none_failed("joining, new visitors", &new) <= SLOWEST_VISIT);
    assert!(assert_none_failed("joining, the returning visitor", &returning) <= SLOWEST_VISIT);

    let client = network.client();
    let mut pages = BTreeSet::new();
    wait_until("each new backend to answer", 180, || {
        pages.insert(visit(&client, key.address).page.unwrap());
        pages.len() == 3
    });
    assert!(pages.iter().eq(["web4", "web5", "web6"]));
}

/// The service has no health check, so all that the daemon knows comes from the join connections.
pub fn a_backend_that_fails_is_soon_unlisted_and_comes_back(network: &Network) {
    let Some(names) = NameServer::start() else { return };
    let key = KeyFile::new(KeyFormat::Pem);
    let fleet = Fleet::new(key.address);
    let apps = ["web1", "web2"].map(web::App::new);
    let [steady, mut failing] =
        [1, 2].map(|number| fleet.start(network, number, apps[usize::from(number) - 1].port, &[]));
    names.set([steady.ip, failing.ip]);
    let tor = network.start("balancer", "");
    let install = Install::new(&[(&key, &[])]);
    fleet.discover(&install, NAME);
    let _daemon = install.spawn(&mut names.daemon(&install, &tor.socket()));
    let observer = network.client();

    let address = failing.address;
    let is_confirmed = || {
        let periods = install.status()["services"][0]["periods"].clone();
        (0..2).all(|index| periods[index]["confirmed"].as_u64() >= Some(6))
    };
    let await_listed = || {
        // A visit alone does not show this, since the client may still have the points from before a failure.
        wait_until("HSDirs to list the backend", 400, || {
            status_of(&install, address)["share"].as_f64() > Some(0.0) && is_confirmed()
        });
        wait_until("a client to reach the backend", 400, || {
            observer.await_descriptor(&key.address);
            web::visit(observer.socks_port(), &key.address.to_string()).is_ok_and(|page| page == "web2")
        });
    };
    let await_unlisted = |cause: &str, seconds| {
        let began = Instant::now();
        wait_until(&format!("HSDirs to drop a backend {cause}"), seconds, || {
            status_of(&install, address)["share"] == 0.0 && is_confirmed()
        });
        println!("joining: a backend {cause} was unlisted after {:.1?}", began.elapsed());
    };
    steady.await_ready();
    await_listed();

    apps[1].stop();
    await_unlisted("whose application has stopped", 15);
    assert!(status_of(&install, address)["reason"].as_str().unwrap().contains("port 80 takes no connection"));
    apps[1].start();
    await_listed();

    // It has other points afterwards, and the HSDirs still have those of before.
    kill_process(Pid::from_raw(child_of(&failing.process) as i32).unwrap(), Signal::KILL).unwrap();
    wait_until("its word that it is starting", 15, || status_of(&install, address)["join"] == "starting");
    failing.process.await_log("is ready", 3, 180);
    wait_until("it to be up", 60, || status_of(&install, address)["state"] == "up");
    await_listed();

    failing.process.signal(Signal::STOP);
    await_unlisted("that has gone silent", 15);
    failing.process.signal(Signal::CONT);
    await_listed();

    failing.process.kill();
    await_unlisted("that was killed", 15);
    let points = observer.descriptor(&key.address).listing.points;
    assert_eq!(points.len(), 3, "only the other backend's are left");
}

pub fn a_leaving_backend_waits_for_each_balancer_and_finishes_a_download(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let fleet = Fleet::new(key.address);
    let may_finish = Arc::new(Mutex::new(false));
    let finish = may_finish.clone();
    let app_port = web::server(move |mut stream| {
        web::read_head(&stream);
        while !*finish.lock().unwrap() && stream.write_all(b".").is_ok() {
            sleep(Duration::from_millis(300));
        }
        _ = stream.write_all(b"the end");
    });
    let mut member = fleet.start(network, 1, app_port, &["--leave-grace", "1s", "--leave-timeout", "10m"]);
    let site = network.site("listed", &[key.address]);
    let _host = network.host(std::slice::from_ref(&site));
    let [(first, first_daemon, _first_tor), (second, _second_daemon, second_tor)] = [(); 2].map(|()| {
        let tor = network.start("balancer", "");
        let install = Install::new(&[(&key, &[site.address])]);
        fleet.discover(&install, member.ip);
        let daemon = install.start(&tor.socket());
        (install, daemon, tor)
    });
    for install in [&first, &second] {
        wait_until("both backends to be up", 400, || install.states() == "up up");
        assert_eq!(install.run(&["wait"]).0, 0);
    }
    let client = network.client();
    let own_address = member.address.to_string();
    let mut download = web::connect(PATIENCE, client.socks_port(), &own_address).unwrap();
    download.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();

    // The second balancer can publish nothing while its tor stands still.
    second_tor.process.signal(Signal::STOP);
    member.process.signal(Signal::TERM);
    first_daemon.await_log("so it may stop", 1, 180);
    assert_eq!(member.http.code("/readyz"), 503);
    web::connect(PATIENCE, client.socks_port(), &own_address).unwrap();
    assert!(!member.process.log().contains("serving for"), "{}", member.process.log());
    second_tor.process.signal(Signal::CONT);

    member.process.await_log("letting requests end", 1, 300);
    assert!(web::connect(10, client.socks_port(), &own_address).is_err(), "it takes no new visitor");
    assert!(member.process.is_running());
    *may_finish.lock().unwrap() = true;
    let mut downloaded = String::new();
    download.read_to_string(&mut downloaded).unwrap();
    assert!(downloaded.ends_with(".the end"), "{downloaded}");
    member.await_clean_exit(60);
    wait_until("the daemon to forget it", 30, || first.states() == "up");
}

/// The balancer is scripted, and never releases either backend.
pub fn the_limit_or_a_second_signal_ends_the_wait(network: &Network) {
    let fleet = Fleet::new(KeyFile::new(KeyFormat::Pem).address);
    let app = web::App::new("web");
    let mut limited = fleet.start(network, 1, app.port, &["--leave-grace", "1s", "--leave-timeout", "10s"]);
    let mut patient = fleet.start(network, 2, app.port, &["--leave-timeout", "1h"]);
    let hello = json!({"version": 1, "frontend": fleet.frontend.to_string(), "balancer": 1});
    let [_, last_heard] = [1, 2].map(|number| {
        let (mut wire, _) = Dialled::to(fleet.address(number)).open(&fleet.secret, &hello).unwrap();
        let last_heard = Arc::new(Mutex::new(Value::Null));
        let heard = last_heard.clone();
        spawn(move || {
            while let Some(announcement) = wire.hear() {
                *heard.lock().unwrap() = announcement;
                _ = wire.say(&json!({"standing": "pending"}));
            }
        });
        last_heard
    });
    let heard = || last_heard.lock().unwrap().clone();
    wait_until("its word that it is ready", 400, || heard()["state"] == "ready");
    let upload = &heard()["uploads"][0];
    assert!(upload["id"].is_u64(), "{upload}");
    assert_eq!([&upload["blinded"], &upload["hsdirs"][0]].map(|text| text.as_str().unwrap().len()), [43, 40]);

    patient.process.signal(Signal::TERM);
    limited.process.await_log("is ready", 1, 400);
    limited.process.signal(Signal::TERM);
    limited.await_clean_exit(30);
    assert!(limited.process.log().contains("has not reported in time"), "{}", limited.process.log());

    assert_eq!(heard()["state"], "leaving");
    assert!(patient.process.is_running());
    patient.process.signal(Signal::TERM);
    patient.await_clean_exit(30);
}

pub fn a_hung_tor_is_reported_and_replaced(network: &Network) {
    let app = web::App::new("web");
    let member = Fleet::new(KeyFile::new(KeyFormat::Pem).address).start(network, 1, app.port, &[]);
    member.process.await_log("is ready", 1, 400);
    kill_process(Pid::from_raw(child_of(&member.process) as i32).unwrap(), Signal::STOP).unwrap();
    member.process.await_log("is unwell: its tor does not answer", 1, 30);
    member.process.await_log("is ready", 2, 400);
}

pub fn a_backend_of_a_public_and_a_private_site_is_listed_by_neither_balancer(network: &Network) {
    let keys = [(); 2].map(|()| KeyFile::new(KeyFormat::Pem));
    let fleet = Fleet::new(keys[0].address);
    let app = web::App::new("web");
    let member = fleet.start(network, 1, app.port, &["--frontend", &keys[1].address.to_string()]);
    let client_keys = network.folder("keys");
    let start_balancer = |key: &KeyFile| {
        let tor = network.start("balancer", "");
        let install = Install::new(&[(key, &[])]);
        fleet.discover(&install, member.ip);
        let daemon = install.start(&tor.socket());
        (install, daemon, tor)
    };
    let make_private = |install: &Install, name: &str| {
        assert_eq!(install.run(&["client-key", name, "--output", client_keys.to_str().unwrap()]).0, 0);
        let client = std::fs::read_to_string(client_keys.join(format!("{name}.auth"))).unwrap();
        install.write("members/client.auth", &client);
        install.set("authorized-clients: members");
    };
    let await_page = |torrc: &str, key: &KeyFile| {
        wait_until("the page", 400, || visit(&network.client_with(torrc), key.address).page.is_ok());
    };

    let (first, _first_daemon, _first_tor) = start_balancer(&keys[0]);
    wait_until("it to wait for the other", 400, || status_of(&first, member.address)["join"] == "undecided");
    let (second, _second_daemon, _second_tor) = start_balancer(&keys[1]);
    await_page("", &keys[0]);

    make_private(&second, "second");
    let stranger = network.client();
    wait_until("the public site to list nothing", 180, || {
        stranger.descriptor(&keys[0].address).listing.points.is_empty()
    });
    assert!(web::visit(stranger.socks_port(), &keys[0].address.to_string()).is_err());
    for install in [&first, &second] {
        assert!(install.run(&["status"]).1.contains("serves both a public and a private service"));
    }
    assert_eq!(member.http.code("/readyz"), 503);

    make_private(&first, "first");
    for key in &keys {
        await_page(&format!("ClientOnionAuthDir {}", client_keys.display()), key);
    }
}
