//! Text that YAML could take for something else.

use onionbraid::crypto::ClientKey;

use super::files::{assert_says, read, service};

#[test]
fn of_two_folders_that_are_one_number_the_one_that_was_typed_is_read() {
    let client = ClientKey::generate(&mut rand::rng()).id().file_text();
    let files =
        [("2025.10/a.auth", &client[..]), ("2025.1/.keep", ""), ("1.10", "$1 typed"), ("1.1", "$2 other")];
    let install = service("authorized-clients: 2025.10\n  instances-from: 1.10", &files);
    assert_says(&install.run(&["check"]).1, &["authorized clients: 1", "backend typed ($1)"]);
}

#[test]
fn a_name_that_is_no_single_value_is_ignored_with_a_warning() {
    for name in ["[web, 2]", "{site: web}"] {
        for settings in [
            format!("instances: [{{address: $1, name: {name}}}]"),
            format!("name: {name}\n  instances: [$1]"),
        ] {
            let found = read(&service(&settings, &[])).unwrap();
            assert_eq!(found.names(), [""]);
            assert_eq!(found.warnings.len(), 1);
            assert_says(&found.warnings[0], &["config.yaml, line 3", "`name` is ignored", "quotes"]);
        }
    }
}
