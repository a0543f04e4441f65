//! Compares a JSON document with what was promised of it. The document may hold more, but not less.
//!
//! In the promise, `"<text>"`, `"<count>"`, `"<number>"` and `"<time>"` stand for any value of that type, and
//! `"<absent>"` for a field that must be left out.

use std::time::{Duration, Instant};

use onionbraid::time::UnixTime;
use serde_json::Value;

#[track_caller]
pub fn assert_kept(name: &str, promised: &Value, found: &Value) {
    let breaches = breaches(name, promised, Some(found));
    assert!(breaches.is_empty(), "a promise is broken:\n{}", breaches.join("\n"));
}

/// Reads the document until it keeps the promise. If it never does, the message says what still differs.
#[track_caller]
pub fn await_kept(name: &str, promised: &Value, mut read: impl FnMut() -> Value) {
    let deadline = Instant::now() + Duration::from_secs(60);
    let last = super::wait_for(name, u64::MAX, || {
        let found = read();
        let is_kept = breaches(name, promised, Some(&found)).is_empty();
        (is_kept || Instant::now() > deadline).then_some(found)
    });
    assert_kept(name, promised, &last);
}

/// One line for each difference, which starts with its path in the document.
fn breaches(path: &str, promised: &Value, found: Option<&Value>) -> Vec<String> {
    let Some(found) = found else {
        if promised == "<absent>" {
            return Vec::new();
        }
        return vec![format!("{path} is gone, and should be {promised}")];
    };
    let mut all = Vec::new();
    match (promised, found) {
        (Value::Object(fields), Value::Object(found)) => {
            for (name, field) in fields {
                all.extend(breaches(&format!("{path}.{name}"), field, found.get(name)));
            }
        }
        (Value::Array(items), Value::Array(found)) if items.len() == found.len() => {
            for (index, item) in items.iter().enumerate() {
                all.extend(breaches(&format!("{path}[{index}]"), item, found.get(index)));
            }
        }
        _ if fits(promised, found) => {}
        _ => all.push(format!("{path} is {found}, and should be {promised}")),
    }
    all
}

fn fits(promised: &Value, found: &Value) -> bool {
    match promised.as_str() {
        Some("<text>") => found.is_string(),
        Some("<count>") => found.is_u64(),
        Some("<number>") => found.is_number(),
        Some("<time>") => found.as_str().is_some_and(is_time),
        _ => promised == found,
    }
}

/// `YYYY-MM-DD HH:MM:SS`.
fn is_time(text: &str) -> bool {
    let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
    shape == "0000-00-00 00:00:00" && UnixTime::parse(text.as_bytes()).is_some()
}
