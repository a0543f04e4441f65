//! Annotations and labels of a Kubernetes object that look meant for us, and have no effect.

use super::annotation::Annotation;
use super::yaml::{RESTRICTION, is_near};

const PREFIX: &str = "onionbraid";
const MOST_STRAYS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    /// It quotes only names, in which Kubernetes allows no character that could disturb a log.
    pub message: String,
    /// It may have been meant to keep visitors out, so to ignore it could make a private site public.
    pub may_restrict: bool,
}

/// Takes names with their values, and the annotations that have an effect. Those that may restrict come first.
pub fn find_strays<'a>(
    annotations: impl Iterator<Item = (&'a str, &'a str)>,
    labels: impl Iterator<Item = (&'a str, &'a str)>,
    known: &[&str],
) -> Vec<Stray> {
    let ours = known.join(", ");
    let mut strays = Vec::new();
    for (name, value) in labels {
        let may_restrict = may_restrict(name, value);
        // Labels that name us are also a way to group objects.
        let resembles_ours = known.iter().any(|known| is_near(last_part(name), last_part(known)));
        if (names_us(name) && (resembles_ours || may_restrict)) || is_near(last_part(name), RESTRICTION) {
            let message =
                format!("{name} is a label here, and only these annotations have an effect: {ours}");
            strays.push(Stray { message, may_restrict });
        }
    }
    for (name, value) in annotations.filter(|(name, _)| !known.contains(name)) {
        if names_us(name) || is_near(last_part(name), RESTRICTION) || has_our_restriction(value) {
            let message = format!("the annotation {name} is unknown, and ours are {ours}");
            strays.push(Stray { message, may_restrict: may_restrict(name, value) });
        }
    }
    strays.sort_by_key(|stray| !stray.may_restrict);
    strays.truncate(MOST_STRAYS);
    strays.shrink_to_fit();
    strays
}

fn names_us(name: &str) -> bool {
    name.to_lowercase().contains(PREFIX) || name.split(['/', '.']).any(|part| is_near(part, PREFIX))
}

fn last_part(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, last)| last)
}

/// Only a key at the top counts. Tools keep copies of a whole object, with its annotations, in one of their own.
fn has_our_restriction(value: &str) -> bool {
    let mut keys =
        value.lines().filter(|line| !line.starts_with(' ')).filter_map(|line| line.split_once(':'));
    keys.any(|(key, _)| is_near(key.trim_matches(['{', '"', '\'']), RESTRICTION))
}

fn may_restrict(name: &str, value: &str) -> bool {
    let name = last_part(name);
    is_near(name, RESTRICTION)
        || ["auth", "client"].iter().any(|word| name.to_lowercase().contains(word))
        || Annotation::may_restrict(&format!("{name}: {value}"))
}

#[cfg(test)]
mod tests {
    use std::iter::{empty, once};

    use super::*;
    use crate::config::ANNOTATION;

    /// `None` if it is no stray, and otherwise whether it may restrict.
    fn annotation(name: &str, value: &str) -> Option<bool> {
        find_strays(once((name, value)), empty(), &[ANNOTATION]).pop().map(|stray| stray.may_restrict)
    }

    fn label(name: &str, value: &str) -> Option<bool> {
        find_strays(empty(), once((name, value)), &[ANNOTATION]).pop().map(|stray| stray.may_restrict)
    }

    #[test]
    fn a_restriction_is_found_under_any_name() {
        for name in
            ["onionbraid.io/config", "onionbraid/Config", "onion-braid/conf", "tor.example/x", "config"]
        {
            for value in
                ["authorized-clients: .", "name: a\nauthorised_clients: .", r#"{"authorized-clients": "."}"#]
            {
                assert_eq!(annotation(name, value), Some(true), "{name}: {value}");
            }
        }
        for (name, value) in [
            ("onionbraid/clients", "descriptor:x25519:KEY"),
            ("onionbriad/private", "true"),
            ("OnionBraid.config", "public: false"),
            ("onionbraid/public", "false"),
            ("example.com/authorized-clients", "editor"),
        ] {
            assert_eq!(annotation(name, value), Some(true), "{name}");
        }
        assert_eq!(
            [label(ANNOTATION, "authorized-clients"), label("onionbraid/private", "")],
            [Some(true); 2]
        );
    }

    #[test]
    fn other_slips_are_only_strays_and_what_is_not_ours_is_none() {
        assert_eq!(
            [annotation("onionbraid.io/config", "name: shop"), label(ANNOTATION, "x")],
            [Some(false); 2]
        );
        for (name, value) in [
            (ANNOTATION, "authorized-clients: ."),
            (
                "kubectl.kubernetes.io/last-applied-configuration",
                r#"{"metadata":{"a":"authorized-clients: ."}}"#,
            ),
            ("example.com/original", "annotations:\n  a: |\n    authorized-clients: ."),
            ("onionbalance/note", "for clients"),
            ("nginx.example/client-auth", "on"),
        ] {
            assert_eq!(annotation(name, value), None, "{name}");
        }
        assert_eq!([label("onionbraid/team", "web"), label("app.kubernetes.io/name", PREFIX)], [None; 2]);
    }

    #[test]
    fn harmless_strays_cannot_crowd_out_a_restriction() {
        let harmless = std::iter::repeat_n(("onionbraid/a", ""), 9);
        let strays = find_strays(harmless.chain([("onionbraid/clients", "")]), empty(), &[]);
        assert_eq!((strays.len(), strays[0].may_restrict), (MOST_STRAYS, true));
    }
}
