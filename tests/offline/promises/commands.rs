//! What each subcommand does with each of its flags, and the two names that onionbalance's programs have.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use onionbraid::clock;
use onionbraid::crypto::{ClientId, ClientKey, Delegation, FrontendKey};
use serde_json::{Value, json};

use super::rigs::{await_status, succeed};
use crate::support::daemon::{Install, binary};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::run;
use crate::support::promised::{assert_kept, await_kept};
use crate::support::scene::Scene;
use crate::support::synthetic::identity;
use crate::support::wait_until;

/// Scripts search for it.
const PLACEHOLDER: &str = "<Enter the instance onion address here>";

#[track_caller]
fn read(install: &Install, name: &str) -> String {
    fs::read_to_string(install.path(name)).unwrap_or_else(|error| panic!("{name} was not written: {error}"))
}

fn config_in(install: &Install, folder: &str) -> Value {
    serde_yaml::from_str(&read(install, &format!("{folder}/config.yaml"))).unwrap()
}

#[track_caller]
fn assert_has_line(install: &Install, name: &str, line: &str) {
    let text = read(install, name);
    assert!(text.lines().any(|found| found == line), "{name} lacks `{line}`:\n{text}");
}

#[track_caller]
fn assert_private(install: &Install, name: &str) {
    let mode = fs::metadata(install.path(name)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600, "the mode of {name}");
}

fn placeholders(names: &[&str]) -> Value {
    let instances: Vec<_> = names.iter().map(|name| json!({"address": PLACEHOLDER, "name": name})).collect();
    json!({"key": "<text>", "instances": instances})
}

#[test]
fn init_by_default_writes_one_service_with_two_backends() {
    let install = Install::empty();
    succeed(&install, "init --no-interactive");
    let config = config_in(&install, "config");
    assert_kept("init's config", &json!({"services": [placeholders(&["node1", "node2"])]}), &config);

    let key_file = format!("config/{}", config["services"][0]["key"].as_str().unwrap());
    let pem = read(&install, &key_file);
    let address = FrontendKey::from_file_bytes(pem.as_bytes()).unwrap().address();
    assert_eq!(key_file, format!("config/{}.key", address.bare()), "the name of init's key");
    assert_has_line(&install, &key_file, "-----BEGIN PRIVATE KEY-----");
    assert_private(&install, &key_file);
    assert_has_line(&install, "config/backends/node2/ob_config", &format!("MasterOnionAddress {address}"));
    assert_has_line(&install, "config/backends/node2/torrc", "HiddenServicePort 80 127.0.0.1:80");
    assert_has_line(&install, "config/backends/node2/torrc", "HiddenServiceOnionbalanceInstance 1");
}

#[test]
fn init_takes_the_flags_of_onionbalance_config_under_that_name_too() {
    let install = Install::empty();
    symlink(binary(), install.path("onionbalance-config")).unwrap();
    let flags = "--hs-version v3 -s 2 -n 3 -t web --output site --service-virtual-port 443 \
                 --service-target 127.0.0.1:8443 -p unused -v warning";
    let said = run(install.command_for(&install.path("onionbalance-config")).args(flags.split(' ')));
    assert_eq!(said, "", "`-v warning` should print only what goes wrong");
    let service = placeholders(&["web1", "web2", "web3"]);
    assert_kept("init's config", &json!({"services": [service, service]}), &config_in(&install, "site"));
    assert_has_line(&install, "site/backends/service2-web3/torrc", "HiddenServicePort 443 127.0.0.1:8443");
}

#[test]
fn init_adopts_a_key_or_a_hidden_service_dir_and_takes_addresses() {
    let key = KeyFile::new(KeyFormat::Tor);
    let backend = identity(1).address().to_string();
    for source in ["service", "service/hs_ed25519_secret_key"] {
        let install = Install::empty();
        fs::create_dir(install.path("service")).unwrap();
        key.write(&install.path("service/hs_ed25519_secret_key"));
        succeed(&install, &format!("init --key {source} {backend}"));
        let key_file = format!("{}.key", key.address.bare());
        let service = json!({"key": key_file, "instances": [{"address": backend, "name": "node1"}]});
        assert_kept("init's config", &json!({"services": [service]}), &config_in(&install, "config"));
        assert_eq!(fs::read(install.path("config").join(key_file)).unwrap(), key.bytes, "--key {source}");
    }
}

#[test]
fn init_writes_a_join_secret_alone_or_with_a_config_that_discovers() {
    let install = Install::empty();
    succeed(&install, "init --discover web.internal.");
    succeed(&install, "init --join-secret alone");
    let service = json!({
        "key": "<text>", "discover": {"dns": "web.internal.", "secret-file": "join.secret"},
        "health-check": {}, "revision-counter": "tor",
    });
    assert_kept("init's config", &json!({"services": [service]}), &config_in(&install, "config"));
    for name in ["config/join.secret", "alone"] {
        let secret = data_encoding::BASE64.decode(read(&install, name).trim().as_bytes());
        assert_eq!(secret.map(|bytes| bytes.len()), Ok(32), "the bytes in {name}");
        assert_private(&install, name);
    }
}

#[test]
fn init_with_no_arguments_asks_its_questions_in_the_same_order() {
    let install = Install::empty();
    // The folder, the number of services, and for each its key, its number of backends and their tag.
    install.write("answers", "site\n1\n\n3\nweb\n");
    run(install.command().arg("init").stdin(fs::File::open(install.path("answers")).unwrap()));
    let promised = json!({"services": [placeholders(&["web1", "web2", "web3"])]});
    assert_kept("init's config", &promised, &config_in(&install, "site"));
}

#[test]
fn under_the_name_onionbalance_it_is_the_daemon() {
    let scene = Scene::new(1);
    let install = &scene.install;
    symlink(binary(), install.path("onionbalance")).unwrap();
    let mut command = install.command_for(&install.path("onionbalance"));
    let _daemon = install.spawn(command.args(["-p", "0", "-s"]).arg(scene.tor.socket()));
    await_status(install, &json!({"onionbraid": {"ready": true}}));
}

#[test]
fn client_key_writes_a_pair_for_the_configs_service_or_another_address() {
    let key = KeyFile::new(KeyFormat::Pem);
    let other = identity(1).address();
    let install = Install::new(&[(&key, &[])]);
    succeed(&install, "client-key first");
    fs::rename(install.path("config.yaml"), install.path("other.yaml")).unwrap();
    succeed(&install, "client-key second -c other.yaml");
    succeed(&install, &format!("client-key third --address {other} --output keys"));

    for (name, address) in [("first", key.address), ("second", key.address), ("keys/third", other)] {
        let public = read(&install, &format!("{name}.auth"));
        let secret = read(&install, &format!("{name}.auth_private"));
        assert!(public.starts_with("descriptor:x25519:"), "the form of {name}.auth");
        let start = format!("{}:descriptor:x25519:", address.bare());
        assert!(secret.starts_with(&start), "{name}.auth_private should start with {start}");
        let id = ClientKey::from_file_bytes(secret.as_bytes()).unwrap().id();
        assert_eq!(ClientId::from_file_bytes(public.as_bytes()), Ok(id), "the two halves of {name}");
        assert_private(&install, &format!("{name}.auth_private"));
    }
}

#[test]
fn delegate_counts_in_days_or_in_time_periods() {
    struct Case {
        flags: &'static str,
        period_minutes: u64,
        offset_minutes: u64,
        least_minutes: u64,
    }
    let cases = [
        Case { flags: "--days 3", period_minutes: 1440, offset_minutes: 720, least_minutes: 3 * 1440 },
        Case {
            flags: "--periods 5 --period-minutes 8",
            period_minutes: 8,
            offset_minutes: 4,
            least_minutes: 40,
        },
        Case {
            flags: "--periods 2 --period-offset 7",
            period_minutes: 1440,
            offset_minutes: 7,
            least_minutes: 2880,
        },
    ];
    let install = Install::empty();
    let key = KeyFile::new(KeyFormat::Pem);
    key.write(&install.path("key"));
    for Case { flags, period_minutes, offset_minutes, least_minutes } in cases {
        let earliest = clock::wall().0 + 60 * least_minutes;
        succeed(&install, &format!("delegate --key key --output delegation {flags}"));
        let latest = clock::wall().0 + 60 * (least_minutes + period_minutes);

        let delegation = Delegation::from_file_bytes(read(&install, "delegation").as_bytes()).unwrap();
        let end = delegation.runs_out;
        assert_eq!(delegation.address, key.address);
        assert_eq!(delegation.period_minutes, period_minutes, "the length of a time period with {flags}");
        assert_eq!(end.0 / 60 % period_minutes, offset_minutes, "the start of a time period with {flags}");
        assert!((earliest..=latest).contains(&end.0), "with {flags} it runs out at {end}");
        assert_private(&install, "delegation");
    }
}

#[test]
fn status_finds_the_socket_in_the_config_the_variable_or_the_flag() {
    let scene = Scene::new(1);
    let install = &scene.install;
    let _daemon = scene.start();
    let ready = json!({"onionbraid": {"ready": true, "problems": []}});
    await_status(install, &ready);
    install.write("elsewhere.yaml", "status-socket-location: nowhere\nservices: []\n");

    let variable = "ONIONBALANCE_STATUS_SOCKET_LOCATION";
    for (flags, value) in [
        ("--json", None),
        ("--json -c elsewhere.yaml", Some("status")),
        ("--json -c elsewhere.yaml --status-socket status", Some("nowhere")),
    ] {
        let mut command = install.command();
        command.arg("status").args(flags.split(' ')).envs(value.map(|value| (variable, value)));
        assert_kept(&format!("status {flags}"), &ready, &serde_json::from_str(&run(&mut command)).unwrap());
    }

    let watcher = install.spawn(install.command().args(["status", "--watch", "--json"]));
    wait_until("`status --watch` to repeat", 30, || watcher.log().matches("\"services\"").count() >= 2);
}

#[test]
fn drain_undrain_weight_and_withdraw_override_the_config() {
    let scene = Scene::new(2);
    let install = &scene.install;
    install.set("name: shop");
    install.set_on("web1", "weight: 2");
    install.set_on("web2", "drain: true");
    let _daemon = scene.start();
    await_status(install, &json!({"onionbraid": {"ready": true}}));

    let first = |fields: Value| json!({"instances": [fields, {}]});
    let second = |fields: Value| json!({"instances": [{}, fields]});
    let overrides = |drain: Value, weight: Value| json!({"drain": drain, "weight": weight, "drainInFiles": false, "weightInFiles": 2});
    let by_address =
        format!("weight {} 5 --service {}", &scene.addresses()[0].bare()[..8], scene.key.address);
    for (line, service) in [
        (
            "drain web1 --force",
            first(json!({"state": "draining", "overrides": overrides(json!(true), json!(null))})),
        ),
        ("drain web1 --undo --service shop", first(json!({"state": "up", "overrides": "<absent>"}))),
        (&by_address, first(json!({"weight": 5, "overrides": overrides(json!(null), json!(5))}))),
        ("weight web1 --undo", first(json!({"weight": 2}))),
        (
            "undrain web2 --wait",
            second(json!({"state": "up", "overrides": {"drain": false, "drainInFiles": true}})),
        ),
        ("undrain web2 --undo", second(json!({"state": "draining", "overrides": "<absent>"}))),
        ("withdraw shop", json!({"withdrawn": true})),
        ("withdraw shop --undo", json!({"withdrawn": "<absent>"})),
        ("weight web1 0 --force", first(json!({"state": "draining", "configuredWeight": 2}))),
    ] {
        succeed(install, line);
        await_kept(&format!("after `{line}`, status"), &json!({"services": [service]}), || install.status());
    }
    assert!(read(install, "overrides.yaml").contains(&scene.addresses()[0].to_string()));
}

#[test]
fn completions_and_manual_pages_are_written() {
    let install = Install::empty();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(
            succeed(&install, &format!("completions {shell}")).contains("spawn-tor"),
            "completions {shell}"
        );
    }
    succeed(&install, "man pages");
    let later = ["-backend", "-controller", "-drain", "-undrain", "-weight", "-wait", "-withdraw"];
    for page in ["", "-init", "-check", "-status", "-client-key", "-delegate"].into_iter().chain(later) {
        assert!(read(&install, &format!("pages/onionbraid{page}.1")).contains(".TH"));
    }
}
