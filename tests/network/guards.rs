//! How many guards get to see a site whose backends are replaced again and again, each with an empty folder.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::controller::Controller;
use crate::support::daemon::{Install, binary};
use crate::support::guards::relays_in;
use crate::support::joining::{Fleet, Member};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::{Process, Signal};
use crate::support::visits::visit;
use crate::support::{wait_for, web};

const KEPT: &str = "guards are kept for its successor";

/// The relays that a backend's tor has sampled, in its order of preference, once it has a circuit through the first.
/// This network is so small that every tor samples nearly all of it, and so it is the order that tells tors apart.
fn guards_in_use(machine: &Install) -> Vec<String> {
    let mut tor = wait_for("the backend's tor", 120, || {
        let cookie = fs::read(machine.path("tor-data/control_auth_cookie")).ok()?;
        Controller::with_cookie(&machine.path("tor-data/control"), &cookie)
    });
    wait_for("a circuit through the first guard", 240, || {
        let lines = tor.info("entry-guards")?;
        let guards: Vec<_> = lines.split('$').skip(1).map(|line| line[..40].to_owned()).collect();
        let first_hop = format!(" BUILT ${}", guards.first()?);
        tor.info("circuit-status")?.contains(&first_hop).then_some(guards)
    })
}

/// Replaces each of `size` backends ten times, as a Deployment does: one more starts, and then the oldest ends.
fn roll_ten_times<B>(
    size: u8,
    mut start: impl FnMut(u8) -> (B, Vec<String>),
    mut end: impl FnMut(u8, B),
) -> VecDeque<(u8, B, Vec<String>)> {
    let mut running = VecDeque::new();
    let mut first_guards = BTreeSet::new();
    let mut after_one = 0;
    for number in 1..=size * 11 {
        let (backend, guards) = start(number);
        assert!(running.iter().all(|(_, _, other)| *other != guards), "two backends share {guards:?}");
        first_guards.insert(guards[0].clone());
        running.push_back((number, backend, guards));
        if number > size {
            let (number, oldest, _) = running.pop_front().unwrap();
            end(number, oldest);
        }
        if number == size * 2 {
            after_one = first_guards.len();
        }
    }
    println!(
        "guards: {after_one} first guards after one rollout of {size}, {} after ten",
        first_guards.len()
    );
    assert_eq!(first_guards.len(), after_one);
    assert!(after_one <= usize::from(size) + 1);
    running
}

pub fn ten_rollouts_over_a_shared_folder_use_the_guards_of_the_first(network: &Network) {
    let frontend = KeyFile::new(KeyFormat::Pem).address.to_string();
    let volume = network.folder("guards");
    let start = |_| {
        let machine = Install::empty();
        machine.write("torrc", &network.torrc());
        let mut command = machine.command();
        command.args(["backend", "--torrc", "torrc", "--port", "80=1", "--frontend", &frontend]);
        let process = machine.spawn(command.arg("--keep-guards").arg(&volume));
        let guards = guards_in_use(&machine);
        ((process, machine), guards)
    };
    let end = |number, (mut process, _machine): (Process, Install)| {
        // Those before end too soon for tor to have saved its state of its own accord.
        if number % 4 == 0 {
            process.await_log(KEPT, 1, 120);
            process.kill();
        } else {
            process.signal(Signal::TERM);
            assert!(process.exit_status().success());
        }
    };
    drop(roll_ten_times(2, start, end));

    let sound = fs::read_to_string(volume.join("0")).unwrap();
    let lines: Vec<_> = sound.lines().collect();
    let stranger = format!("rsa_id={}", "AB".repeat(20));
    let senseless = format!(
        "Dormant \"\\\nGuard in=bridges {stranger}\nGuard in=restricted {stranger} bridge_addr=127.0.0.1:0\n\
         Guard in=default {stranger} sampled_on=9999-99-99T99:99:99 sampled_idx=9999 confirmed_idx=0"
    );
    fs::write(volume.join("0"), format!("{}\n{senseless}\n{}", lines[..3].join("\n"), &lines[3][..30]))
        .unwrap();
    let ((process, _machine), guards) = start(0);
    process.await_log("is damaged", 1, 30);
    assert_eq!(guards[..3], relays_in(&sound)[..3]);
}

/// A backend's pod is known by its host name.
fn with_host_name(machine: &Install, name: &str) -> Command {
    let mut command = machine.command_for(Path::new("unshare"));
    command
        .args(["--map-root-user", "--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, name])
        .arg(binary());
    command
}

pub fn ten_rollouts_of_pods_use_the_guards_of_the_first(network: &Network) {
    if !with_host_name(&Install::empty(), "pod").arg("--version").output().is_ok_and(|it| it.status.success())
    {
        return crate::support::skip("a pod's host name needs a UTS namespace");
    }
    let cluster = Cluster::launch();
    let tenant = cluster.namespace();
    let key = KeyFile::new(KeyFormat::Pem);
    let fleet = Fleet::new(key.address);
    let app = web::App::new("page");
    let endpoints: Vec<_> = (1..=11).map(|number| json!({"addresses": [Fleet::ip(number)]})).collect();
    tenant.create(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "FQDN",
        "metadata": {"name": "all", "labels": {"kubernetes.io/service-name": "backends"}},
        "ports": [{"name": "join", "port": fleet.port}], "endpoints": endpoints,
    }));
    let tor = network.start("balancer", "");
    let start_balancer = || {
        let install = Install::new(&[(&key, &[])]);
        install.write("join.secret", &fleet.secret);
        let service = format!("{}/backends", tenant.namespace);
        install.set(&format!("discover: {{endpoint-slices: {service}, secret-file: join.secret}}"));
        (install.spawn(install.daemon(&tor.socket()).env("KUBECONFIG", cluster.kubeconfig())), install)
    };

    // Two replicas answer each backend, and one of them is replaced along with it.
    let mut balancers = VecDeque::from([start_balancer(), start_balancer()]);
    let start = |number| {
        let name = format!("pod-{number}");
        tenant.run_pod(&name, Fleet::ip(number));
        let machine = Install::empty();
        machine.write("torrc", &network.torrc());
        let mut command = with_host_name(&machine, &name);
        command.args([
            "backend",
            "--torrc",
            "torrc",
            "--borrow-guards",
            "--port",
            &format!("80={}", app.port),
        ]);
        command.args(["--leave-grace", "1s", "--leave-timeout", "6s"]);
        let member = fleet.start_as(machine, command, number);
        balancers.pop_front();
        balancers.push_back(start_balancer());
        let guards = guards_in_use(&member.machine);
        (member, guards)
    };
    let end = |number, mut member: Member| {
        if number % 4 == 0 {
            member.process.await_log(KEPT, 1, 120);
            member.process.kill();
        } else {
            member.process.signal(Signal::TERM);
            member.await_clean_exit(60);
        }
        tenant.remove_pod(&format!("pod-{number}"));
    };
    let running = roll_ten_times(1, start, end);
    assert_eq!(tenant.places("backends-guards").len(), 2);
    running[0].1.await_ready();
    assert_eq!(visit(&network.client(), key.address).page.unwrap(), "page");
}

pub fn a_backend_that_is_lent_none_says_so_and_serves_in_the_end(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let fleet = Fleet::new(key.address);
    let app = web::App::new("page");
    let member = fleet.start(network, 1, app.port, &["--borrow-guards"]);
    let tor = network.start("balancer", "");
    let install = Install::new(&[(&key, &[])]);
    fleet.discover(&install, member.ip);
    let _daemon = install.start(&tor.socket());
    member.process.await_log("has connected", 1, 60);
    member.process.await_log("started a tor", 1, 300);
    let log = member.process.log();
    assert!(log.split("started a tor").next().unwrap().contains("WARN tor draws new guards"), "{log}");
    member.await_ready();
}
