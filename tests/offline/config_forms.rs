//! Configs and lists as people really save and type them.

use std::fs;

use onionbraid::config::{AdminState, status_socket_in};
use onionbraid::crypto::{ClientKey, OnionAddress};
use onionbraid::discovery::files::load;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::synthetic::identity;

fn address(number: u64) -> OnionAddress {
    identity(number).address()
}

/// Fills in `$1`, `$2` and so on with addresses.
fn fill(text: &str) -> String {
    (1..=6).fold(text.to_owned(), |text, number| {
        let bare = address(number).bare();
        text.replace(&format!("${number}"), &bare).replace(&format!("%{number}"), &bare.to_uppercase())
    })
}

fn install() -> Install {
    let install = Install::empty();
    fs::create_dir(install.path("etc")).unwrap();
    KeyFile::new(KeyFormat::Tor).write(&install.path("etc/k"));
    install
}

/// The backends as `number:name` words, and the warnings.
fn read(install: &Install, config: &[u8]) -> Result<(String, String), String> {
    fs::write(install.path("etc/any.ext"), config).unwrap();
    let loaded = load(&install.path("etc/any.ext")).map_err(|error| error.0)?;
    let words = loaded.wanted.services[0].backends.iter().map(|backend| {
        let number = (1..=6).find(|number| address(*number) == backend.address).unwrap();
        format!("{number}:{}", backend.name.as_deref().unwrap_or_default())
    });
    Ok((words.collect::<Vec<_>>().join(" "), loaded.warnings.join("\n")))
}

const CLEAN: &str =
    "services:\n- key: k\n  instances:\n  - address: $1.onion\n    name: a\n  - address: $2.onion\n";

#[test]
fn every_way_of_saving_gives_the_same_result() {
    let install = install();
    let clean = fill(CLEAN);
    let utf16 =
        |unit: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(unit));
    let json = "{\n\t\"services\": [{\"key\": \"k\", \"instances\": [\n\t\t{\"address\": \"$1\", \"name\": \"a\"}, {\"address\":\"$2\"}]}]\n}";
    let merged = "x-a: &a {name: a, address: $3}\n.b: &b {name: b}\nx-k: &k {key: k}\n\
        services:\n- <<: *k\n  instances:\n  - {<<: [*a, *b], address: $1}\n  - $2\n";
    for bytes in [
        clean.clone().into_bytes(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.replace(' ', "\u{a0}").into(),
        format!("---\n{}  \n...\n", clean.trim_end()).into(),
        [b"# caf\xe9\n", clean.as_bytes(), b"\x1a"].concat(),
        clean.replace('\n', "\u{2028}").into(),
        utf16(u16::to_le_bytes),
        [utf16(u16::to_le_bytes), b"\n".to_vec()].concat(),
        utf16(u16::to_be_bytes),
        fill(json).into(),
        fill(&json.replace("\n\t", "\n\u{feff}\t")).into(),
        fill(merged).into(),
    ] {
        assert_eq!(
            read(&install, &bytes),
            Ok(("1:a 2:".to_owned(), String::new())),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn every_way_of_pasting_an_address_gives_the_same_result() {
    let install = install();
    for form in [
        "$2",
        "%2.ONION",
        "http://$2.onion/",
        "https://www.$2.onion:8443/a?b#c",
        "$2.onion:80",
        "\" $2.onion\\n\"",
        "|\n      $2.onion",
    ] {
        let config = fill(&CLEAN.replace("$2.onion", form));
        assert_eq!(read(&install, config.as_bytes()), Ok(("1:a 2:".to_owned(), String::new())), "{form}");
    }
    let two_in_one = fill(&CLEAN.replace("$2.onion", "http://$2.onion/ http://$3.onion/"));
    assert!(read(&install, two_in_one.as_bytes()).unwrap_err().contains("line 6"));
}

#[test]
fn names_stay_as_they_are_spelled() {
    let install = install();
    for (name, expected) in [
        ("1", "1"),
        ("007", "007"),
        ("1.10", "1.10"),
        ("0x1F", "0x1F"),
        ("no", "no"),
        ("", ""),
        ("~", ""),
        ("\"a\\nb\"", "a b"),
    ] {
        let config = fill(&CLEAN.replace("name: a", &format!("name: {name}")));
        assert_eq!(read(&install, config.as_bytes()).unwrap().0, format!("1:{expected} 2:"));
    }
}

#[test]
fn what_is_odd_but_harmless_gets_a_warning_with_its_line() {
    let install = install();
    for (extra, warning) in [
        ("  - address: %1\n", "line 7: service 1, instance 3: $1.onion is listed twice"),
        (
            "    nmae: b\n",
            "line 7: service 1, instance 2: unknown key `nmae` is ignored; did you mean `name`?",
        ),
        ("  instances_from: x\n", "did you mean `instances-from`?"),
        ("colour: blue\n", "line 7: unknown key `colour` is ignored; the keys here are services,"),
        ("REFRESH_INTERVAL: nonsense\n", "`REFRESH_INTERVAL` has no effect"),
        ("    address: $2\n", "line 7: service 1, instance 2: `address` is given twice"),
    ] {
        let (backends, warnings) = read(&install, fill(&format!("{CLEAN}{extra}")).as_bytes()).unwrap();
        assert!(
            backends == "1:a 2:" && warnings.contains(&fill(warning)) && warnings.lines().count() == 1,
            "{warnings}"
        );
    }
}

#[test]
fn an_empty_or_null_list_is_valid() {
    for list in ["", "[]", "null"] {
        assert_eq!(
            read(&install(), format!("services:\n- key: k\n  instances: {list}\n").as_bytes()).unwrap().0,
            ""
        );
    }
}

#[test]
fn a_list_file_may_be_in_any_form() {
    let install = install();
    let with = |list: &str| {
        install.write("etc/list", &fill(list));
        read(&install, b"services:\n- {key: k, instances-from: list}\n").map(|(backends, _)| backends)
    };
    for list in [
        "$1.onion a\n$2.onion\n",
        "\u{feff}# backends: two\r\n\r\n  http://%1.onion/,a  # first\r\n\"$2\";\r\n$1\r\n",
        "- {address: $1, name: a}\n- $2\n",
        "# list\ninstances:\n- address: $1\n  name: a\n- address: $2\n",
        "[{\"address\": \"$1\", \"name\": \"a\"}, \"$2\"]",
        "{\"instances\": [{\"address\": \"$1\", \"name\": \"a\"}, \"$2\"]}",
    ] {
        assert_eq!(with(list), Ok("1:a 2:".to_owned()), "{list}");
    }
    assert_eq!(with("# none yet\n"), Ok(String::new()));
    for (list, error) in [
        ("$1\n$2x\n", "list, line 2"),
        ("$1, $2\n", "more than one address"),
        ("backends:\n- $1\n", "`instances` is missing"),
    ] {
        assert!(with(list).unwrap_err().contains(error), "{list}");
    }
}

#[test]
fn a_folder_may_mix_lists_and_hostname_files() {
    let install = install();
    for (name, text) in [
        ("a.yaml", "- $2\n- $1\n"),
        ("b.hostname", "$3.onion\n"),
        ("c/hostname", "$4.onion\n"),
        ("c/hs_ed25519_public_key", "binary"),
        ("d.json", "{\"address\": \"$5\", \"name\": \"five\"}"),
        ("e/not-started-yet", ""),
        ("a.yaml~", "$6"),
        (".a.yaml.swp", "$6"),
        ("README", "words"),
    ] {
        install.write(&format!("etc/lists/{name}"), &fill(text));
    }
    let config =
        |from: &str| fill(&format!("services:\n- {{key: k, instances: [$1], instances-from: {from}}}\n"));
    assert_eq!(read(&install, config("lists").as_bytes()).unwrap().0, "1: 2: 3:b 4:c 5:five");
    assert_eq!(read(&install, config("lists/c").as_bytes()).unwrap().0, "1: 4:c");
    assert!(read(&install, config("nowhere").as_bytes()).unwrap_err().contains("does not exist"));
}

#[test]
fn json_may_spell_a_character_as_two_escapes() {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Pem).write(&install.path("k"));
    install.write(
        "config.yaml",
        r#"{"services": [{"key": "k", "name": "\u00e9\ud83e\uddc5\uD83E\uDDC5!", "instances": []}]}"#,
    );
    assert!(install.run(&["check"]).1.contains("service é🧅🧅! ("));
}

#[test]
fn text_that_looks_like_a_number_stays_as_it_was_typed() {
    for typed in ["2025.10", "0x10", "0o17", "1e3", "007", "+1", "1.0", "1_000", "TRUE", "0.50", "1e999"] {
        let install = Install::empty();
        fs::create_dir(install.path("key")).unwrap();
        KeyFile::new(KeyFormat::Tor).write(&install.path(&format!("key/{typed}")));
        install.write(&format!("list/{typed}"), &fill("$1"));
        fs::create_dir_all(install.path(&format!("clients/{typed}"))).unwrap();
        let secret = ClientKey::generate(&mut rand::rng()).file_text(&address(1).bare());
        install.write(&format!("client-key/{typed}"), &secret);
        let frontend = format!("key: '../key/{typed}'");
        for (folder, service) in [
            ("key", format!("key: {typed}, instances: []")),
            ("list", format!("{frontend}, instances-from: {typed}")),
            ("clients", format!("{frontend}, instances: [], authorized-clients: {typed}")),
            ("client-key", format!("{frontend}, instances: [{{address: $1, client-key: {typed}}}]")),
        ] {
            let config = format!("{folder}/config");
            install.write(&config, &fill(&format!("services: [{{{service}}}]")));
            let (code, said) = install.run(&["check", "-c", &config]);
            assert_eq!(code, 0, "{service}: {said}");
        }

        let host = typed.replace('+', "");
        let config = format!(
            "# é\nstatus-socket-location: &typed {typed}\nservices:\n- key: key/{typed}\n  name: *typed\n  \
             instances: [{{address: $1, check-address: {host}}}]\n"
        );
        install.write("config", &fill(&config));
        let wanted = load(&install.path("config")).unwrap().wanted;
        assert_eq!(wanted.status_socket, Some(typed.into()));
        assert_eq!(status_socket_in(&install.path("config")), Some(typed.into()));
        assert_eq!(wanted.services[0].name.as_deref(), Some(typed));
        assert_eq!(wanted.services[0].backends[0].check_address.as_ref().unwrap().host, host.to_lowercase());
    }
}

#[test]
fn a_number_or_a_switch_may_be_spelled_in_any_way() {
    let install = install();
    let backend = |setting: &str| {
        install.write("etc/config", &fill(&format!("{CLEAN}    {setting}\n")));
        load(&install.path("etc/config")).unwrap().wanted.services[0].backends[1].clone()
    };
    for ten in ["10", "'10'", "+10", "010", "0xA", "0o12", "10.0", "1e1", "!!int 10", "!!str 10"] {
        assert_eq!(backend(&format!("weight: {ten}")).weight, 10, "{ten}");
    }
    for on in ["true", "True", "yes", "ON", "1", "!!bool true"] {
        assert_eq!(backend(&format!("drain: {on}")).admin, AdminState::Drained, "{on}");
    }
    for off in ["false", "no", "Off", "0", "", "~", "' '"] {
        assert_eq!(backend(&format!("drain: {off}")).admin, AdminState::Active, "{off}");
    }
}

/// As onionbalance's YAML library has it.
#[test]
fn of_keys_that_collide_the_mappings_own_and_the_later_one_win() {
    let install = install();
    let anchors = "x-a: &a {name: a}\nx-b: &b {name: b}\nx-c: &c {name: first, name: c}\nx-d: &d {<<: *a}\n";
    for (keys, name) in [
        ("<<: *a, <<: *b", "b"),
        ("<<: [*a, *b]", "a"),
        ("name: own, <<: *a", "own"),
        ("<<: *a, name: ~", ""),
        ("<<: *c", "c"),
        ("<<: [*d, *b]", "a"),
        ("name: [wrong], weight: 1, name: second, weight: 2, name: third", "third"),
    ] {
        let config = fill(&format!("{anchors}services: [{{key: k, instances: [{{{keys}, address: $1}}]}}]"));
        assert_eq!(read(&install, config.as_bytes()).unwrap().0, format!("1:{name}"), "{keys}");
    }
}

/// serde_yaml rewrites each config as plain JSON, with no anchors, tags or folded text left.
#[test]
fn another_yaml_library_reads_the_same_settings() {
    let install = install();
    let wanted = |text: &str| {
        install.write("etc/config", text);
        load(&install.path("etc/config")).unwrap_or_else(|error| panic!("{error} in {text}")).wanted
    };
    let headers = ["", "---\n", "%YAML 1.1\n---\n", "%TAG !y! tag:yaml.org,2002:\n--- # note\n"];
    let names = [
        "plain words # note",
        "a#b:c, [d]",
        "'it''s'",
        r#""\t\x41\u00e9\/\ ""#,
        "two\n      lines",
        "\"two\\\n  lines\"",
        ">-\n      folded\n      text",
        "|\n      literal",
        "!!str 12",
        "!!python/unicode 'old'",
        "&unused -dash",
        "*word",
        "null",
        "'tight'# note",
        "!!timestamp 2025-10-01",
        "!<tag:yaml.org,2002:timestamp> 2025-10-01",
    ];
    let layouts = [
        "services:\n- key: k\n  instances: [\n\t$1,\n\t{address: $2, name: -}\n\t]# note\n  name: NAME\n",
        "services:\n- key: k\n  instances:\n  - address: $1\n    name: NAME\n  - $2\n",
        "services: !!seq\n-\n  <<: *service\n  instances:\n  - <<: [*heavy, *light]\n    name: NAME\n    ? address\n    : $1\n...\n",
        "'services':\n- instances:\n  - \"name\"  : NAME\n    address: $1\t\n  - {\naddress: $2,\n  drain: true, }\n  key: k",
    ];
    let anchors = "x-word: &word a word\n.service: &service {key: k, health-check: {port: 0x50, interval: 5s}}\n\
        x-weights: [&heavy {weight: !!int 0x9}, &light {weight: 2, check-address: '[::1]:80'}]\n";
    for header in headers {
        for layout in layouts {
            for name in names {
                let text = fill(&format!("{header}{anchors}{}", layout.replace("NAME", name)));
                let mut judged: serde_yaml::Value = serde_yaml::from_str(&text).unwrap();
                judged.apply_merge().unwrap();
                assert_eq!(wanted(&text), wanted(&serde_json::to_string(&judged).unwrap()), "{text}");
            }
        }
    }
}
