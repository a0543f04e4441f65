//! The guards that one tor has sampled, as the `Guard` lines of its `state` file.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::crypto::RelayId;

/// tor samples up to 60, and has a second sample for when its options rule out most relays.
const MOST_GUARDS: usize = 120;

/// It has only the fields that say which guards tor uses and until when, each with a value of the right form. So
/// text from a backend or a store cannot put anything else into a `state` file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Guards(String);

impl Guards {
    /// In bytes. A message of the join protocol must have room for it.
    pub const LONGEST: usize = MOST_GUARDS * 320;

    /// Leaves out every line that is not a sound `Guard` line.
    pub fn among(text: &str) -> Self {
        let mut seen = BTreeSet::new();
        let lines = text.lines().filter_map(Line::parse);
        let distinct = lines.filter(|line| seen.insert(line.identity()));
        Self(distinct.take(MOST_GUARDS).map(|line| line.text()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Whether both are, at different times perhaps, the guards of one tor. tor writes the one it prefers first.
    pub fn begin_alike(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|guards| guards.0.lines().next().and_then(Line::parse));
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours.identity() == theirs.identity())
    }
}

impl From<String> for Guards {
    fn from(text: String) -> Self {
        Self::among(&text)
    }
}

/// A field's name, and whether a value has its form.
type Field = (&'static str, fn(&str) -> bool);

/// Every line has the first two.
const FIELDS: [Field; 10] = [
    ("in", |value| ["default", "restricted", "bridges"].contains(&value)),
    ("rsa_id", |value| RelayId::from_hex(value.as_bytes()).is_some()),
    ("bridge_addr", |value| value.len() <= 47 && value.parse::<SocketAddr>().is_ok()),
    ("sampled_on", is_time),
    ("sampled_idx", is_index),
    ("sampled_by", is_version),
    ("unlisted_since", is_time),
    ("listed", |value| ["0", "1"].contains(&value)),
    ("confirmed_on", is_time),
    ("confirmed_idx", is_index),
];

fn is_time(value: &str) -> bool {
    value.replace(|c: char| c.is_ascii_digit(), "0") == "0000-00-00T00:00:00"
}

fn is_index(value: &str) -> bool {
    (1..=4).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_version(value: &str) -> bool {
    (1..=24).contains(&value.len())
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
}

/// The value of each of [`FIELDS`].
struct Line<'a>([Option<&'a str>; FIELDS.len()]);

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let pairs = line.strip_prefix("Guard ")?.split(' ').filter_map(|word| word.split_once('='));
        let values = FIELDS.map(|(name, has_form)| {
            pairs
                .clone()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value)
                .filter(|value| has_form(value))
        });
        values[..2].iter().all(Option::is_some).then_some(Self(values))
    }

    /// The sample, the relay, and the address if it is a bridge.
    fn identity(&self) -> Vec<Option<String>> {
        self.0[..3].iter().map(|value| value.map(str::to_ascii_uppercase)).collect()
    }

    fn text(&self) -> String {
        let fields =
            FIELDS.iter().zip(self.0).filter_map(|((name, _), value)| Some(format!(" {name}={}", value?)));
        format!("Guard{}\n", fields.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "2026-07-01T12:00:00";

    #[test]
    fn only_what_decides_on_guards_is_carried() {
        let id = "AB".repeat(20);
        let kept =
            format!("sampled_on={TIME} sampled_idx=0 sampled_by=0.4.9.11 listed=1 confirmed_on={TIME}");
        let state = format!(
            "# Tor state file\nDormant 1\nHidServRevCounter x 7\n\
             Guard in=default rsa_id={id} nickname=relay {kept} confirmed_idx=0 pb_use_attempts=9.000000\n"
        );
        let guards = Guards::among(&state);
        assert_eq!(guards.text(), format!("Guard in=default rsa_id={id} {kept} confirmed_idx=0\n"));
        assert_eq!(Guards::among(guards.text()), guards);
    }

    #[test]
    fn a_value_of_another_form_never_reaches_tor() {
        let sound = format!("Guard in=default rsa_id={}", "AB".repeat(20));
        for field in FIELDS[2..].iter().map(|(name, _)| name) {
            for value in
                ["", "1\\", "1#", "\"1\"", "1\rDormant", "1\0", "2026-07-01\t12:00:00", &"1".repeat(99)]
            {
                assert_eq!(Guards::among(&format!("{sound} {field}={value}")).text(), format!("{sound}\n"));
            }
        }
        for line in [sound.replace("default", "other"), sound.replace("=AB", "=A"), "Guard ".to_owned()] {
            assert!(Guards::among(&line).is_empty(), "{line}");
        }
        assert_eq!(
            Guards::among(&format!("{sound}\n{}", sound.replace("AB", "ab"))).text().lines().count(),
            1
        );
    }

    #[test]
    fn the_text_is_bounded() {
        let longest = |number: u32| {
            format!(
                "Guard in=restricted rsa_id={number:040} bridge_addr=[{}]:65535 sampled_on={TIME} sampled_idx=9999 \
                 sampled_by={} unlisted_since={TIME} listed=0 confirmed_on={TIME} confirmed_idx=9999\n",
                ["ffff"; 8].join(":"),
                "1".repeat(24)
            )
        };
        let guards = Guards::among(&(0..500).map(longest).collect::<String>());
        assert_eq!(guards.text(), (0..120).map(longest).collect::<String>());
        assert!(serde_json::to_string(&guards).unwrap().len() <= Guards::LONGEST);
    }
}
