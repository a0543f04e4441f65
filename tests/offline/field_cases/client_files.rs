//! `.auth` and `.auth_private` files that tor accepts.

use onionbraid::crypto::{ClientId, ClientKey};

use super::files::{assert_says, service};

/// The last character of 52 holds one bit of the key, and four spare ones.
fn with_spare_bits(file: &str) -> Vec<String> {
    let (start, last) = file.trim_end().split_at(file.trim_end().len() - 1);
    let endings = if last == "A" { "BCDEFGHIJKLMNOP" } else { "RSTUVWXYZ234567" };
    endings.chars().map(|ending| format!("{start}{ending}\n")).collect()
}

#[test]
fn spare_bits_are_ignored() {
    let key = ClientKey::generate(&mut rand::rng());
    for text in with_spare_bits(&key.id().file_text()) {
        assert_eq!(ClientId::from_file_bytes(text.as_bytes()), Ok(key.id()));
    }
    for text in with_spare_bits(&key.file_text("address")) {
        assert_eq!(ClientKey::from_file_bytes(text.as_bytes()).as_ref(), Ok(&key));
    }
}

#[test]
fn check_counts_such_a_client() {
    let file = "descriptor:x25519:ZDEO32I2BRJ3RTMA7MELSN7Y3BQU3QF4DM5O6IWLG7QBRVFU4UJB";
    let install = service("instances: []\n  authorized-clients: members", &[("members/a.auth", file)]);
    let (code, said) = install.run(&["check"]);
    assert_says(&said, &["authorized clients: 1"]);
    assert!(code == 0 && !said.contains("warning"), "{said}");
}
