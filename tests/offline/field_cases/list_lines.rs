//! The lines of a plain list, as people and spreadsheets write them.

use onionbraid::config::AdminState::{Active, Drained};
use onionbraid::crypto::ClientKey;

use super::files::{assert_says, read, read_list, service};

#[test]
fn settings_after_the_address_are_obeyed() {
    for (rest, name, weight, admin) in [
        (" web1 weight=5", "web1", 5, Active),
        (" drain=true", "", 1, Drained),
        ("\tWeight=\"7\"\tweb one\tDRAIN=yes # note", "web one", 7, Drained),
        (",\"web, one\",\"weight=2\",,", "web, one", 2, Active),
        (";web1;weight=0", "web1", 0, Drained),
        (" name=backup drain=false", "backup", 1, Active),
        (" rack=7 web1", "rack=7 web1", 1, Active),
    ] {
        let found = read_list(&format!("$1{rest}\n")).unwrap();
        assert_eq!(
            (found.names()[0], found.backends[0].weight, found.backends[0].admin),
            (name, weight, admin)
        );
        assert_eq!(found.warnings, [""; 0], "{rest}");
    }
}

#[test]
fn a_line_may_name_a_check_address_and_a_client_key() {
    let key = ClientKey::generate(&mut rand::rng());
    let line = "$1 check-address=10.0.0.5:8080 client-key=a.auth_private";
    let files = [("lists/a", line), ("lists/a.auth_private", &key.file_text("address"))];
    let backend = &read(&service("instances-from: lists", &files)).unwrap().backends[0];
    assert_eq!(
        backend.check_address.as_ref().map(|to| (&to.host[..], to.port)),
        Some(("10.0.0.5", Some(8080)))
    );
    assert_eq!(backend.client_key.as_deref(), Some(&key));
}

#[test]
fn what_only_looks_like_a_setting_stays_a_name_with_a_warning() {
    for (rest, spelling) in [
        ("web1 drain", "drain=true"),
        ("web1 Drained", "drain=true"),
        ("backup", "backup=true"),
        ("web1 weight 5", "weight=5"),
        ("web1 weight = 5", "weight=5"),
        ("web1 weight: 5", "weight=5"),
        ("web1 wieght=5", "weight=5"),
    ] {
        let found = read_list(&format!("# first\n$1 {rest}\n")).unwrap();
        assert_eq!((found.names()[0], found.backends[0].effective_weight()), (rest, 1));
        assert_eq!(found.warnings.len(), 1, "{rest}");
        assert_says(&found.warnings[0], &["list, line 2", spelling]);
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_line() {
    for (rest, cure) in [
        ("weight=heavy", "from 0 to 1000"),
        ("weight=1001", "from 0 to 1000"),
        ("drain=", "drain=true"),
        ("weight=1 weight=2", "given twice"),
    ] {
        assert_says(&read_list(&format!("$1\n$2 {rest}\n")).err().unwrap(), &["list, line 2", cure]);
    }
}

#[test]
fn a_spreadsheets_empty_rows_and_heading_are_skipped() {
    for list in [
        ",\n$1,a\n,\n$2,\n,,\n",
        "$1;a\r\n;;\r\n\"\";\"\"\r\n\t\r\n$2\r\n",
        "Address,Name\n$1,a\n$2\n",
        "\"address\";\"name\";\n;\n;$1;a\n;$2\n",
    ] {
        assert_eq!(read_list(list).unwrap().names(), ["a", ""], "{list}");
    }
    let refusal = read_list("address,name,weight\n$1,a,5\n").err().unwrap();
    assert_says(&refusal, &["list, line 1", "weight=5"]);
}
