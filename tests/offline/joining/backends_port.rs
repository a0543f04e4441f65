//! Whom the real `onionbraid backend` lets in. Its tor never starts, so it stays `starting`.

use std::fs::{self, Permissions};
use std::io::Read;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::Duration;

use data_encoding::BASE64;
use ed25519_dalek::{Signature, VerifyingKey};
use onionbraid::crypto::OnionAddress;
use serde_json::{Value, json};

use crate::support::daemon::Install;
use crate::support::join_wire::{Dialled, Wire};
use crate::support::joining::{Fleet, Member, new_secret};
use crate::support::scene::Scene;
use crate::support::synthetic::identity;
use crate::support::wait_until;

struct Rig {
    fleet: Fleet,
    member: Member,
}

impl Rig {
    fn new() -> Self {
        Self::serving(identity(1_000).address())
    }

    fn serving(frontend: OnionAddress) -> Self {
        Self::with_flags(frontend, &[])
    }

    fn with_flags(frontend: OnionAddress, flags: &[&str]) -> Self {
        let fleet = Fleet::new(frontend);
        let machine = Install::empty();
        machine.write("bin/tor", "#!/bin/sh\nwhile read -r _; do :; done\n");
        fs::set_permissions(machine.path("bin/tor"), Permissions::from_mode(0o755)).unwrap();
        let mut command = machine.command();
        command.env("PATH", machine.path("bin")).args(["backend", "--port", "80=8080"]).args(flags);
        Self { member: fleet.start_as(machine, command, 1), fleet }
    }

    fn address(&self) -> SocketAddr {
        self.fleet.address(1)
    }

    fn hello(&self) -> Value {
        json!({"version": 1, "frontend": self.fleet.frontend.to_string(), "balancer": 7})
    }

    fn open(&self, secret: &str) -> Option<(Wire, Value)> {
        Dialled::to(self.address()).open(secret, &self.hello())
    }

    /// Returns once the backend has spoken.
    fn join(&self) -> Wire {
        let (mut wire, _) = self.open(&self.fleet.secret).unwrap();
        wire.hear().unwrap();
        wire
    }

    /// A daemon with the backend's secret that looks for it.
    fn scene(&self) -> Scene {
        let scene = Scene::new(0);
        self.fleet.discover(&scene.install, self.member.ip);
        scene
    }
}

#[test]
fn it_proves_its_address_and_keeps_saying_its_state() {
    let rig = Rig::new();
    let mut hello = rig.hello();
    hello["of_a_later_release"] = json!(true);
    let (mut wire, welcome) = Dialled::to(rig.address()).open(&rig.fleet.secret, &hello).unwrap();
    assert_eq!(welcome["version"], 1);
    assert_eq!(welcome["backend"]["address"], rig.member.address.to_string());
    for _ in 0..3 {
        let heard = wire.hear().unwrap();
        assert_eq!(heard, json!({"state": "starting", "uploads": [], "proof": heard["proof"]}));
        let proof = BASE64.decode(heard["proof"].as_str().unwrap().as_bytes()).unwrap();
        let key = VerifyingKey::from_bytes(rig.member.address.as_bytes()).unwrap();
        key.verify_strict(&wire.to_sign, &Signature::from_slice(&proof).unwrap()).unwrap();
        wire.say(&json!({"standing": "pending", "of_a_later_release": true})).unwrap();
    }
    assert_eq!(rig.member.http.request("GET", "/readyz"), (503, "its tor has yet to publish\n".to_owned()));
    assert_eq!(rig.member.http.code("/healthz"), 200);
}

#[test]
fn with_several_frontends_it_says_what_their_balancers_have_told_it() {
    let [first, second] = [1_000, 1_001].map(|number| identity(number).address());
    let rig = Rig::with_flags(first, &["--frontend", &second.to_string()]);
    let open = |frontend: OnionAddress| {
        let hello = json!({"version": 1, "frontend": frontend.to_string(), "balancer": 7});
        Dialled::to(rig.address()).open(&rig.fleet.secret, &hello).unwrap().0
    };
    let tell = |words: &mut [(&mut Wire, Value)], expected: &str| {
        wait_until(expected, 30, || {
            for (wire, private) in words.iter_mut() {
                wire.say(&json!({"standing": "pending", "private": private})).unwrap();
            }
            words[0].0.hear().unwrap()["frontends"] == expected
        });
    };
    let (mut one, mut other, mut replica) = (open(first), open(second), open(second));
    tell(&mut [(&mut one, json!(false)), (&mut other, json!(null)), (&mut replica, json!(null))], "unknown");
    tell(&mut [(&mut one, json!(false)), (&mut other, json!(false)), (&mut replica, json!(null))], "public");
    tell(&mut [(&mut one, json!(false)), (&mut other, json!(true)), (&mut replica, json!(false))], "mixed");
    rig.member.process.await_log("it serves a public and a private frontend", 1, 30);
    replica.close();
    rig.member.process.await_log("has ended", 1, 30);
    other.say(&json!({"standing": "pending", "private": true})).unwrap();
    other.close();
    rig.member.process.await_log("has ended", 2, 30);
    assert_eq!(open(first).hear().unwrap()["frontends"], "mixed", "a balancer that is away still counts");
    tell(&mut [(&mut one, json!(true))], "private");
}

#[test]
fn one_frontend_is_never_mixed_with_itself() {
    let frontend = identity(1_000).address();
    let rig = Rig::with_flags(frontend, &["--frontend", &frontend.to_string()]);
    let mut replicas = [rig.join(), rig.join()];
    for (wire, private) in replicas.iter_mut().zip([true, false]) {
        wire.say(&json!({"standing": "pending", "private": private})).unwrap();
    }
    assert_eq!(replicas[0].hear().unwrap()["frontends"], Value::Null);
}

#[test]
fn a_wrong_secret_is_named_on_both_sides_and_only_once() {
    let rig = Rig::new();
    let scene = rig.scene();
    scene.install.write("join.secret", &new_secret());
    let daemon = scene.start();
    daemon.await_log(&format!("cannot join the backend at {}: the secrets differ", rig.address()), 1, 30);
    for _ in 0..3 {
        assert!(rig.open(&new_secret()).is_none());
    }
    rig.join();
    rig.member.process.await_log("has connected", 1, 30);
    rig.member.process.assert_logged("refused the balancer at 127.0.0.1: the secrets differ", 1);
}

#[test]
fn a_wrong_frontend_is_named_on_both_sides_and_learns_no_address() {
    let rig = Rig::new();
    let scene = rig.scene();
    let daemon = scene.start();
    let complaint =
        format!("the balancer's service is {}, which the backend does not serve", scene.key.address);
    daemon.await_log(&complaint, 1, 30);
    rig.member.process.await_log(&complaint, 1, 30);

    let hello = json!({"version": 1, "frontend": scene.key.address.to_string(), "balancer": 7});
    let (mut wire, welcome) = Dialled::to(rig.address()).open(&rig.fleet.secret, &hello).unwrap();
    assert_eq!(welcome, json!({"version": 1, "backend": null}));
    assert_eq!(wire.hear(), None);
}

#[test]
fn a_later_version_is_told_ours() {
    let rig = Rig::new();
    let (_, welcome) = Dialled::to(rig.address()).open(&rig.fleet.secret, &json!({"version": 2})).unwrap();
    assert_eq!(welcome, json!({"version": 1, "backend": null}));
    rig.member.process.await_log(
        "the balancer speaks version 2 of the join protocol, and the backend version 1",
        1,
        30,
    );
}

#[test]
fn a_recorded_opening_opens_no_other_connection() {
    let rig = Rig::new();
    let first = Dialled::to(rig.address());
    let (noise, opening) = first.opening(&rig.fleet.secret, &rig.hello());
    assert!(Dialled::to(rig.address()).open_with(noise, &opening).is_none());
    rig.member.process.await_log("the secrets differ", 1, 30);
}

#[test]
fn a_repeated_an_oversized_or_a_foreign_message_ends_the_connection() {
    let rig = Rig::new();
    let messages = [
        (json!({"standing": "pending"}), 2),
        (json!({"standing": "pending", "padding": " ".repeat(4096)}), 1),
        (json!(["released", 1]), 1),
    ];
    for (count, (message, times)) in (1..).zip(messages) {
        let mut wire = rig.join();
        let bytes = wire.frame(&message).repeat(times);
        wire.send(&bytes).unwrap();
        rig.member.process.await_log("something that is not in the join protocol", count, 30);
    }
}

#[test]
fn a_balancer_that_says_nothing_is_dropped_and_so_is_a_stranger() {
    let rig = Rig::new();
    let mut stranger = Dialled::to(rig.address());
    let _wire = rig.join();
    assert_eq!(stranger.stream.read(&mut [0]).unwrap(), 0);
    rig.member.process.await_log("has ended: it does not answer", 1, 30);
}

#[test]
fn stalled_strangers_keep_no_balancer_out_and_few_are_kept() {
    let rig = Rig::new();
    let open_files = || fs::read_dir(format!("/proc/{}/fd", rig.member.process.id())).unwrap().count();
    let before = open_files();
    let _strangers: Vec<_> = (0..300).map(|_| Dialled::to(rig.address())).collect();
    rig.join();
    assert!(open_files() < before + 100, "{} after {before}", open_files());
}

#[test]
fn the_65th_balancer_is_refused() {
    let rig = Rig::new();
    let mut wires = Vec::<Wire>::new();
    for _ in 0..64 {
        wires.push(rig.join());
        wires.iter_mut().for_each(|wire| wire.say(&json!({"standing": "pending"})).unwrap());
    }
    assert_eq!(rig.open(&rig.fleet.secret).unwrap().0.hear(), None);
    rig.member.process.await_log("64 are connected already", 1, 30);
}

#[test]
fn a_broken_secret_file_changes_nothing_and_a_removed_secret_ends_its_connections() {
    let rig = Rig::new();
    rig.member.machine.write("join.secret", "changeme\n");
    rig.member.process.await_log("keeping the last good secret", 1, 30);
    let mut wire = rig.join();

    let new = new_secret();
    rig.member.machine.write("join.secret", &new);
    wait_until("the connection to end", 30, || {
        _ = wire.say(&json!({"standing": "pending"}));
        wire.hear().is_none()
    });
    rig.member.process.await_log("no longer in the file", 1, 30);
    assert!(rig.open(&rig.fleet.secret).is_none());
    assert!(rig.open(&new).is_some());
}

#[test]
fn a_secret_is_replaced_in_either_order_and_the_backend_stays_joined() {
    let scene = Scene::new(0);
    let rig = Rig::serving(scene.key.address);
    rig.fleet.discover(&scene.install, rig.member.ip);
    let daemon = scene.start();
    daemon.await_log("backends are starting", 1, 30);

    let mut old = rig.fleet.secret.clone();
    let orders = [[&scene.install, &rig.member.machine], [&rig.member.machine, &scene.install]];
    for (round, sides) in (1..).zip(orders) {
        let new = new_secret();
        for text in [format!("{old}{new}"), new.clone()] {
            for side in sides {
                side.write("join.new", &text);
                fs::rename(side.path("join.new"), side.path("join.secret")).unwrap();
                // Each side is to live with the other's earlier file for a while.
                sleep(Duration::from_secs(3));
            }
        }
        rig.member.process.await_log("has connected", 1 + round, 30);
        old = new;
    }
    assert!(!rig.member.process.log().contains("refused"), "{}", rig.member.process.log());
    assert!(!daemon.log().contains("lost") && !daemon.log().contains("cannot join"), "{}", daemon.log());
}
