//! The setting, the flags and the secret's file, as people write them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::daemon::Install;
use crate::support::joining::new_secret;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::synthetic::identity;

fn check(discover: &str, secret: &[u8]) -> (i32, String) {
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    install.edit("  instances:", &format!("  discover: {discover}"));
    fs::write(install.path("join.secret"), secret).unwrap();
    install.run(&["check"])
}

#[test]
fn a_name_may_have_a_port_and_be_an_address() {
    for (name, shown) in [
        ("web.internal.", "web.internal., port 9037"),
        ("'web:19037'", "web, port 19037"),
        ("10.0.0.7", "10.0.0.7, port 9037"),
        ("'[fd00::7]:9'", "fd00::7, port 9"),
    ] {
        let (code, output) =
            check(&format!("{{dns: {name}, secret-file: join.secret}}"), new_secret().as_bytes());
        assert!(code == 0 && output.contains(&format!("backends join from {shown}")), "{name}: {output}");
    }
}

#[test]
fn a_mistake_in_discover_is_named() {
    for (discover, complaint) in [
        ("web.internal.", "discover"),
        ("{secret-file: join.secret}", "`dns` is missing"),
        ("{dns: web}", "`secret-file` is missing"),
        ("{dns: web, endpoint-slices: a/b, secret-file: join.secret}", "not both"),
        ("{dns: 'http://web/', secret-file: join.secret}", "write it like web.internal."),
        ("{endpoint-slices: backends, secret-file: join.secret}", "lacks a namespace"),
        ("{endpoint-slices: 'a/b,c=d', secret-file: join.secret}", "b,c=d"),
        ("{dns: web, secret-file: other}", "other"),
    ] {
        let (code, output) = check(discover, new_secret().as_bytes());
        assert!(code == 1 && output.contains(complaint), "{discover}: {output}");
    }
}

#[test]
fn a_secret_is_read_as_an_editor_saved_it_and_a_weak_one_is_refused_unquoted() {
    let discover = "{dns: web, secret-file: join.secret}";
    let line = new_secret().replace('\n', "\r\n");
    let utf16: Vec<_> = format!("\u{feff}{line}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{line}").as_bytes(), line.trim().as_bytes(), &utf16] {
        assert_eq!(check(discover, bytes).0, 0);
    }
    let (code, output) = check(discover, b"hunter2\n");
    assert!(code == 1 && output.contains("too weak") && !output.contains("hunter2"), "{output}");
    let (code, output) = check(&format!("{{dns: web, secret-file: '{}'}}", line.trim()), b"");
    assert!(code == 1 && output.contains("has a secret itself") && !output.contains(line.trim()), "{output}");
}

#[test]
fn the_backend_refuses_flags_that_cannot_work() {
    let install = Install::empty();
    install.write("good", &new_secret());
    install.write("weak", &"0".repeat(64));
    let frontend = identity(1).address().to_string();
    for (flags, complaint) in [
        ("--join-listen 127.0.0.1:0", "--join-secret-file"),
        ("--join-secret-file good", "--join-listen"),
        ("--join-listen 9037 --join-secret-file good", "write it like 10.0.0.7:9037"),
        ("--join-listen 127.0.0.1:0 --join-secret-file weak", "could be guessed"),
        ("--join-listen 127.0.0.1:0 --join-secret-file none", "cannot read the join secret none"),
        ("--join-listen 127.0.0.1:0 --join-secret-file good --leave-timeout 10s", "give it 20s or more"),
    ] {
        let mut command = install.command();
        command.env("PATH", "/nonexistent").args(["backend", "--port", "80", "--frontend", &frontend]);
        let output = command.args(flags.split(' ')).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && log.contains(complaint), "{flags}: {log}");
    }
}

#[test]
fn init_writes_a_config_that_passes_and_never_replaces_a_secret() {
    let install = Install::empty();
    let secret = install.path("config/join.secret");
    let (code, output) = install.run(&["init", "--discover", "web.internal.:19037"]);
    assert!(code == 0 && output.contains("--join-listen PRIVATE-IP:19037"), "{output}");
    assert_eq!(fs::metadata(&secret).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(install.run(&["check", "--strict", "-c", "config/config.yaml"]).0, 0);

    let first = fs::read_to_string(&secret).unwrap();
    assert!(!output.contains(first.trim()));
    assert_eq!(install.run(&["init", "--join-secret", "config/join.secret"]).0, 1);
    assert_eq!(fs::read_to_string(&secret).unwrap(), first);
    assert_eq!(install.run(&["init", "--join-secret", "next"]).0, 0);
    let next = fs::read_to_string(install.path("next")).unwrap();
    assert_ne!(next, first);
    fs::write(&secret, first + &next).unwrap();
    assert_eq!(install.run(&["check", "--strict", "-c", "config/config.yaml"]).0, 0);
}
