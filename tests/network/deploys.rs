//! What visitors get while an operator deploys, falls back on a backup, or withdraws a service.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, Site, Tor, await_listed};
use crate::support::visits::{PATIENCE, assert_none_failed, visit, visits_during};
use crate::support::{wait_until, web};

/// A client that has been acknowledged in vain tries again after three of these. A real one learns about 2 s.
const VISITOR: &str = "CircuitBuildTimeout 10";
/// Leaves each step to the test, and waits until that has done it.
const HOOK: &str = "#!/bin/sh\nprintf '%s %s' \"$1\" \"$2\" >step.new && mv step.new step\n\
    while [ -e step ]; do sleep 0.1; done\n";

pub fn the_rolling_deploy_script_loses_no_new_and_no_returning_visitor(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2"].map(|name| network.site(name, &[key.address]));
    let mut hosts = sites.each_ref().map(|site| network.host(std::slice::from_ref(site)));
    let tor = network.start("balancer", "");
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let _daemon = install.start(&tor.socket());
    wait_until("both backends to be up", 400, || install.states() == "up up");
    assert_eq!(install.run(&["wait"]).0, 0);

    let regulars = [(); 2].map(|()| network.client_with(VISITOR));
    for regular in &regulars {
        visit(regular, key.address).page.unwrap();
    }

    let mut steps = Vec::new();
    let [new, first, second] = visits_during(
        [
            &|| visit(&network.client_with(VISITOR), key.address),
            &|| visit(&regulars[0], key.address),
            &|| visit(&regulars[1], key.address),
        ],
        || steps = deploy(&install, &sites, &mut hosts),
    );

    assert_eq!(steps, ["close web1", "stop web1", "start web1", "close web2", "stop web2", "start web2"]);
    assert_none_failed("rolling deploy, new visitors", &new);
    assert_none_failed("rolling deploy, one returning visitor", &first);
    assert_none_failed("rolling deploy, the other returning visitor", &second);
}

/// Runs the script, and returns the steps that it has asked for.
fn deploy(install: &Install, sites: &[Site], hosts: &mut [Tor]) -> Vec<String> {
    install.write("hook", HOOK);
    fs::set_permissions(install.path("hook"), fs::Permissions::from_mode(0o700)).unwrap();
    let mut command = install.rolling_deploy();
    command.args(["./hook", "web1", "web2"]).env("GRACE", "15").env("FINISH", "5");
    let mut script = install.spawn(&mut command);

    let mut steps = Vec::new();
    loop {
        wait_until("the script's next step", 700, || install.path("step").exists() || !script.is_running());
        let Ok(step) = fs::read_to_string(install.path("step")) else {
            assert!(script.exit_status().success(), "{}", script.log());
            return steps;
        };
        let (action, name) = step.split_once(' ').unwrap();
        let index = sites.iter().position(|site| site.name == name).unwrap();
        perform(action, &sites[index], &mut hosts[index]);
        fs::remove_file(install.path("step")).unwrap();
        steps.push(step);
    }
}

/// What the hook in the docs does.
fn perform(action: &str, site: &Site, host: &mut Tor) {
    let torrc = host.dir.join("torrc");
    let set_instance = |old: u8, new: u8| {
        let [old, new] = [old, new].map(|value| format!("HiddenServiceOnionbalanceInstance {value}"));
        fs::write(&torrc, fs::read_to_string(&torrc).unwrap().replace(&old, &new)).unwrap();
    };
    match action {
        "close" => {
            set_instance(1, 0);
            host.process.signal(Signal::HUP);
        }
        "stop" => {
            host.process.signal(Signal::TERM);
            host.process.exit_status();
            site.app.stop();
        }
        _ => {
            set_instance(0, 1);
            site.app.start();
            host.restart();
        }
    }
}

pub fn a_backup_steps_in_and_a_withdrawn_service_fails_at_once(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2"].map(|name| network.site(name, &[key.address]));
    let _host = network.host(&sites);
    let tor = network.start("balancer", "");
    let observer = network.client();
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    install.set_on("web2", "backup: true");
    let _daemon = install.start(&tor.socket());
    let pages_of_a_new_visitor = || {
        let client = network.client();
        let visit = || web::visit_within(PATIENCE, client.socks_port(), &key.address.to_string()).ok();
        BTreeSet::from_iter((0..4).map(|_| visit()))
    };
    let only = |page: &str| BTreeSet::from([Some(page.to_owned())]);
    let succeed = |args: &[&str]| {
        let (code, output) = install.run(args);
        assert_eq!(code, 0, "{output}");
    };

    wait_until("both backends to be up", 400, || install.states() == "up up");
    succeed(&["wait"]);
    assert_eq!(pages_of_a_new_visitor(), only("web1"));

    sites[0].app.stop();
    await_listed(&observer, &key.address, &sites[1..]);
    succeed(&["wait"]);
    assert_eq!(pages_of_a_new_visitor(), only("web2"));
    sites[0].app.start();
    await_listed(&observer, &key.address, &sites[..1]);

    succeed(&["withdraw", &key.address.to_string(), "--wait"]);
    assert_eq!(observer.descriptor(&key.address).listing.points, []);
    let visitor = network.client();
    let error = web::visit_within(PATIENCE / 4, visitor.socks_port(), &key.address.to_string()).unwrap_err();
    assert_eq!(
        error.kind(),
        std::io::ErrorKind::Other,
        "tor must refuse, and not keep the visitor waiting: {error}"
    );

    succeed(&["withdraw", &key.address.to_string(), "--undo", "--wait"]);
    assert_eq!(pages_of_a_new_visitor(), only("web1"));
}
