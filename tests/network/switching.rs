use std::fs;

use onionbraid::clock;
use onionbraid::crypto::OnionAddress;
use serde_json::Value;

use crate::balancing::Fleet;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::Signal;
use crate::support::{wait_for, wait_until};

/// Python onionbalance and onionbraid take turns on one unchanged config, with a key of each format.
pub fn from_onionbalance_and_back_no_upload_is_refused(network: &Network) {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Tor).write(&install.path("old.key"));
    let init = |args: &[&str]| -> OnionAddress {
        install.run(args).1.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let frontends = [
        init(&["init", "-n", "3", "--output", "."]),
        init(&["init", "--key", "old.key", "--output", "adopted"]),
    ];
    let (fleet, client) = (Fleet::start(network, 2, &frontends), network.client());

    // What init wrote, filled in. The third backend does not exist.
    let backends = [fleet.addresses(), vec![KeyFile::new(KeyFormat::Pem).address]].concat();
    let filled = |name: &str| {
        let text = fs::read_to_string(install.path(name)).unwrap();
        backends.iter().fold(text, |text, address| {
            text.replacen("<Enter the instance onion address here>", &address.to_string(), 1)
        })
    };
    let second = filled("adopted/config.yaml").replace("services:\n", "").replace("key: ", "key: adopted/");
    install
        .write("config.yaml", &format!("status-socket-location: status\n{}{second}", filled("config.yaml")));

    let mut watcher = fleet.tor.controller();
    watcher.command("SETEVENTS HS_DESC");
    let mut events =
        || std::iter::from_fn(|| watcher.event(3)).map(|event| event.line).take(2000).collect::<Vec<_>>();
    let mut statuses = Vec::new();
    for program in ["onionbalance".into(), crate::support::daemon::binary(), "onionbalance".into()] {
        let mut command = install.command_for(&program);
        let mut daemon = install
            .spawn(command.args(["--is-testnet", "-v", "info", "-p", "0", "-s"]).arg(fleet.tor.socket()));
        statuses.push(wait_for("both descriptors of both services to be sent", 300, || {
            let status = install.status();
            let sent = |service: &Value| {
                service["publishAttemptFirstDescriptor"].is_string()
                    && service["publishAttemptSecondDescriptor"].is_string()
            };
            let fetched =
                |service: &Value| (0..2).all(|index| service["instances"][index]["introPointsNum"].is_u64());
            status["services"]
                .as_array()?
                .iter()
                .all(|service| sent(service) && fetched(service))
                .then_some(status)
        }));
        daemon.signal(Signal::TERM);
        daemon.exit_status();

        let events = events();
        let count = |word| events.iter().filter(|event| event.contains(word)).count();
        assert!(count(" UPLOADED ") >= 8 && count("UPLOAD_REJECTED") == 0, "{program:?}: {events:#?}");
        if statuses.len() == 2 {
            frontends.iter().for_each(|frontend| _ = client.reach_all(frontend, &fleet.sites));
        }
        let stopped = clock::wall();
        wait_until("the next second, and so the next revision", 5, || clock::wall() > stopped);
    }
    assert_covers(&statuses[1], &statuses[0], "");
}

/// Every field of onionbalance's is in ours, with the same value or, for a time, the same form.
fn assert_covers(ours: &Value, theirs: &Value, path: &str) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (name, value) in theirs {
                assert_covers(
                    ours.get(name).unwrap_or_else(|| panic!("no {path}/{name}")),
                    value,
                    &format!("{path}/{name}"),
                );
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_covers(ours, theirs, path));
        }
        (Value::String(ours), Value::String(theirs)) if !path.ends_with("onionAddress") => {
            let [ours, theirs] =
                [ours, theirs].map(|text| onionbraid::time::UnixTime::parse(text.as_bytes()).unwrap().0);
            assert!(ours.abs_diff(theirs) < 900, "{path}");
        }
        // A backend may gain or lose a point between the two runs.
        (Value::Number(_), Value::Number(_)) => {}
        _ => assert_eq!(ours, theirs, "{path}"),
    }
}
