//! `--spawn-tor`: the daemon with a tor of its own.

use std::fs;
use std::path::Path;

use onionbraid::crypto::OnionAddress;
use rustix::process::{Pid, kill_process};

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, Site, await_listed};
use crate::support::process::{Process, Signal};
use crate::support::{wait_for, wait_until};

/// The tor that a daemon has spawned.
pub fn child_of(daemon: &Process) -> u32 {
    let children = format!("/proc/{0}/task/{0}/children", daemon.id());
    wait_for("the daemon's tor", 60, || fs::read_to_string(&children).ok()?.trim().parse().ok())
}

pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The way of the tutorial.
pub fn from_init_to_live_changes_with_a_tor_of_its_own(network: &Network) {
    let install = Install::empty();
    let sites = ["node1", "node2", "node3"].map(|name| network.site(name, &[]));
    let target = sites[0].app.port.to_string();
    let (code, output) = install.run(&[
        "init",
        "--service-target",
        &target,
        &sites[0].address.bare(),
        &sites[1].address.bare(),
    ]);
    assert_eq!(code, 0);
    let frontend: OnionAddress = output.split_whitespace().nth(1).unwrap().parse().unwrap();

    // Each backend gets the `ob_config` that init wrote, and the first its torrc lines as well.
    let written = |name: &str| fs::read_to_string(install.path("config/backends/node1").join(name)).unwrap();
    let sites = sites.map(|site| {
        fs::write(site.dir.join("ob_config"), written("ob_config")).unwrap();
        let torrc = if site.name == "node1" {
            let suggested_dir = format!("/var/lib/tor/backend-{}", &frontend.bare()[..8]);
            written("torrc").replace(&suggested_dir, site.dir.to_str().unwrap())
        } else {
            format!("{}HiddenServiceOnionbalanceInstance 1\n", site.torrc)
        };
        Site { torrc, ..site }
    });
    let _host = network.host(&sites);
    let client = network.client();

    install.write("torrc", &network.torrc());
    let own_tor = ["-c", "config/config.yaml", "--spawn-tor", "--torrc", "torrc"];
    let daemon = install.spawn(install.command().args(own_tor));
    let status = || install.run(&["status", "-c", "config/config.yaml"]);
    wait_until("a healthy status", 240, || status().0 == 0);
    daemon.await_log("waiting for tor to bootstrap", 1, 30);
    client.reach_all(&frontend, &sites[..2]);
    wait_until("a clean live check", 120, || {
        install.run(&[&["check", "--live"], &own_tor[..]].concat()).0 == 0
    });

    // A broken file changes nothing. Then node1 goes, and node3 comes by its `hostname` file.
    let config = fs::read_to_string(install.path("config/config.yaml")).unwrap();
    install.write("config/config.yaml", &config[..60]);
    wait_until("the fault to show", 30, || status().1.contains("last good settings"));
    install.write(
        "config/config.yaml",
        &format!(
            "services:\n- key: {}.key\n  instances: [{}]\n  instances-from: {}\n",
            frontend.bare(),
            sites[1].address,
            sites[2].dir.display()
        ),
    );
    await_listed(&client, &frontend, &sites[1..]);
    network.client().reach_all(&frontend, &sites[1..]);
    daemon.assert_logged("connected to tor", 1);

    let tor = child_of(&daemon);
    kill_process(Pid::from_raw(tor as i32).unwrap(), Signal::KILL).unwrap();
    daemon.await_log("connected to tor", 2, 60);
    wait_until("a healthy status", 120, || status().0 == 0);
    assert_ne!(child_of(&daemon), tor);
}

pub fn its_own_tor_never_outlives_it(network: &Network) {
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    install.write("torrc", &network.torrc());
    install.write("bad-torrc", &format!("{}NoSuchOption 1\n", network.torrc()));
    let too_deep_for_a_socket = format!("{}/with \"odd\" ü name", "d".repeat(100));
    let start = |torrc: &str, data: &str| {
        install.spawn(install.command().args(["--spawn-tor", "--torrc", torrc, "--tor-data", data]))
    };
    for (signal, data) in
        [(Signal::KILL, "data"), (Signal::TERM, "data"), (Signal::INT, &too_deep_for_a_socket)]
    {
        let mut daemon = start("torrc", data);
        daemon.await_log("connected to tor", 1, 60);
        let tor = child_of(&daemon);
        let mut second = start("torrc", data);
        assert!(!second.exit_status().success() && second.log().contains("another onionbraid"));
        daemon.signal(signal);
        assert_eq!(daemon.exit_status().success(), signal != Signal::KILL);
        // Well under the 15 s at which tor would notice by polling.
        wait_until("tor to end", 10, || !is_running(tor));
        assert!(install.path(data).join("state").exists());
    }
    let mut daemon = start("bad-torrc", "data");
    assert!(!daemon.exit_status().success() && daemon.log().lines().last().unwrap().contains("NoSuchOption"));
    let mut daemon = install.spawn(
        install.command().args(["--spawn-tor", "--torrc", "torrc"]).env("PATH", Path::new("/nonexistent")),
    );
    assert!(!daemon.exit_status().success() && daemon.log().contains("install the package `tor`"));
}
