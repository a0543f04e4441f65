//! Taking an address over from Python onionbalance, and handing it back.

use onionbraid::clock;
use onionbraid::crypto::OnionAddress;
use serde_json::Value;

use crate::availability::Fleet;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::{wait_for, wait_until};

pub fn from_onionbalance_and_back_with_a_new_key(network: &Network) {
    take_turns(network, &Install::empty(), &["init", "-n", "3", "--output", "."]);
}

/// A config of its own, since onionbalance signs wrongly when one mixes the two formats.
pub fn from_onionbalance_and_back_with_a_key_of_tors(network: &Network) {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Tor).write(&install.path("old.key"));
    take_turns(network, &install, &["init", "-n", "3", "--key", "old.key", "--output", "."]);
}

/// Python onionbalance and onionbraid take turns on one unchanged config, and no upload is refused. Then onionbraid
/// takes over with its default counter.
fn take_turns(network: &Network, install: &Install, init: &[&str]) {
    let frontend: OnionAddress = install.run(init).1.split_whitespace().nth(1).unwrap().parse().unwrap();
    let fleet = Fleet::start(network, 2, &[frontend]);
    let client = network.client();

    // What init wrote, filled in, with onionbalance's counter and no health check. The third backend does not exist.
    let backends = [fleet.addresses(), vec![KeyFile::new(KeyFormat::Pem).address]].concat();
    for address in backends {
        install.edit("<Enter the instance onion address here>", &address.to_string());
    }
    install.edit("revision-counter: tor", "revision-counter: onionbalance");
    install.edit("health-check:\n    port: 80\n  ", "");
    install.edit("services:", "status-socket-location: status\nservices:");

    let mut watcher = fleet.tor.controller();
    watcher.command("SETEVENTS HS_DESC");
    let mut events =
        || std::iter::from_fn(|| watcher.event(3)).map(|event| event.line).take(2000).collect::<Vec<_>>();
    let mut statuses = Vec::new();
    for program in ["onionbalance".into(), crate::support::daemon::binary(), "onionbalance".into()] {
        let mut command = install.command_for(&program);
        let mut daemon = install
            .spawn(command.args(["--is-testnet", "-v", "info", "-p", "0", "-s"]).arg(fleet.tor.socket()));
        statuses.push(wait_for("both descriptors to be sent", 300, || {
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
        // onionbalance may hang on SIGTERM.
        daemon.kill();

        let events = events();
        let count = |word| events.iter().filter(|event| event.contains(word)).count();
        assert!(count(" UPLOADED ") >= 8 && count("UPLOAD_REJECTED") == 0, "{program:?}: {events:#?}");
        if statuses.len() == 2 {
            client.reach_all(&frontend, &fleet.sites);
        }
        let stopped = clock::wall();
        wait_until("the next second, and so the next revision", 5, || clock::wall() > stopped);
    }
    assert_covers(&statuses[1], &statuses[0], "");

    install.edit("  revision-counter: onionbalance\n", "");
    let _daemon = install.start(&fleet.tor.socket());
    install.await_confirmed(|_| true);
    network.client().reach_all(&frontend, &fleet.sites);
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
            for (ours, theirs) in ours.iter().zip(theirs) {
                assert_covers(ours, theirs, path);
            }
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
