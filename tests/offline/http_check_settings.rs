//! How the settings of a health check for HTTP and TLS are read.

use std::sync::Arc;

use onionbraid::balancer::{BodyEnd, MissingText};
use onionbraid::config::{HealthCheck, Transport};

use crate::support::annotation;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};

fn install_with(settings: &str) -> Install {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Pem).write(&install.path("key"));
    install.write(
        "config.yaml",
        &format!("services:\n- key: key\n  instances: []\n  health-check: {{{settings}}}\n"),
    );
    install
}

fn in_config(settings: &str) -> Arc<HealthCheck> {
    let loaded = onionbraid::discovery::files::load(&install_with(settings).path("config.yaml")).unwrap();
    loaded.wanted.services[0].health_check.clone().unwrap()
}

#[test]
fn statuses_can_be_written_as_for_haproxy_or_as_a_list() {
    for (written, meant) in [
        ("401", "401"),
        ("'401'", "401"),
        ("200-299", "200-299"),
        ("100-499", "100-499"),
        ("2XX", "200-299"),
        ("'200 - 204,401, 301'", "200-204, 301 or 401"),
        ("[4xx, 200, '401', 201-202, 3xx]", "200-202 or 300-499"),
        ("'', path: /", "200-399"),
    ] {
        let check = in_config(&format!("expect-status: {written}"));
        assert_eq!(check.http.as_ref().unwrap().statuses.to_string(), meant, "{written}");
    }
}

#[test]
fn tls_moves_the_default_port_and_only_settings_of_http_bring_a_request() {
    for (settings, transport, port, path) in [
        ("tls: true", Transport::Tls, 443, None),
        ("tls: yes, port: 8443, path: /up", Transport::Tls, 8443, Some("/up")),
        ("tls: false", Transport::Plain, 80, None),
        ("port: 443", Transport::Plain, 443, None),
        ("host: shop_1.example", Transport::Plain, 80, Some("/")),
        ("expect-status: 200", Transport::Plain, 80, Some("/")),
        ("expect-body: ok", Transport::Plain, 80, Some("/")),
    ] {
        let check = in_config(settings);
        assert_eq!((check.transport, check.port), (transport, port), "{settings}");
        assert_eq!(check.http.as_ref().map(|http| http.path.as_str()), path, "{settings}");
    }
    assert_eq!(in_config("expect-body: 1.10").http.as_ref().unwrap().body.as_deref(), Some("1.10"));
}

#[test]
fn a_bad_value_is_refused_with_its_line_and_a_cure() {
    let too_long = "x".repeat(1025);
    let bad_hosts = [
        r#""a.example\r\nX-Admin: 1""#,
        "'a.example b'",
        "'https://a.example'",
        "a.example/up",
        "'a.example:0'",
        "'a.example:+1'",
        "'me@a.example'",
        "'::1'",
        "bücher.example",
    ];
    let refusals: [(&str, &[&str], &str); 6] = [
        (
            "expect-status",
            &["ok", "99", "600", "101", "1xx", "20xx", "299-200", "200-", "'200,'", "[200, x]"],
            "200 to 599",
        ),
        ("expect-status", &["[]", "[[200]]", "{is: 200}"], "write it like 401"),
        ("expect-body", &[r#"{"status": "ok"}"#, "[ok]"], "put it in quotes"),
        ("expect-body", &[&too_long], "give a shorter part"),
        ("host", &bad_hosts, "write it like shop.example"),
        ("tls", &["verify"], "neither true nor false"),
    ];
    for (key, values, cure) in refusals {
        for value in values {
            let (code, said) = install_with(&format!("{key}: {value}")).run(&["check"]);
            assert!(code != 0 && said.contains("line 4") && said.contains(cure), "{key}: {value}: {said}");
        }
    }
}

#[test]
fn the_annotation_takes_the_same_settings_but_its_failures_quote_no_body() {
    let settings =
        "via: direct, tls: true, host: shop.example, expect-status: [200, 401], expect-body: ready";
    let service = annotation::service_with(&format!("health-check: {{{settings}}}"));
    let annotated = service.health_check.as_deref().unwrap();

    let quoting = annotated.http.as_ref().unwrap().quoting;
    let failure = MissingText::new("ready", b"secret", BodyEnd::Complete, quoting);
    assert_eq!(failure.to_string(), r#"expected "ready" in the body, but got 6 bytes without it"#);

    let mut configured = HealthCheck::clone(&in_config(settings));
    configured.http.as_mut().unwrap().quoting = quoting;
    assert_eq!(*annotated, configured);
}
