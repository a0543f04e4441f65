//! Single values, as people type them. Each error says how to write one.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::wanted::{CheckAddress, Via};
use crate::crypto::CounterKind;
use crate::encoding::is_disruptive;

/// A name that is fit for a log line.
pub fn clean_name(text: &str) -> Arc<str> {
    text.chars().take(MAX_NAME).map(|c| if is_disruptive(c) { ' ' } else { c }).collect::<String>().into()
}

/// Takes `IP:PORT`, `localhost:PORT`, a bare port (loopback) or `:PORT` (every interface).
pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
    let host = match host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        "" => Some(Ipv4Addr::UNSPECIFIED.into()),
        host => host.trim_matches(['[', ']']).parse::<IpAddr>().ok(),
    };
    let address = host.zip(port.parse().ok()).map(SocketAddr::from);
    address.ok_or_else(|| format!("{text:?} is not an address to listen on; write it like 127.0.0.1:9036"))
}

/// Takes `90`, `90s`, `5 min`, `1m30s` and the like.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    let span = seconds.or_else(|| text.to_lowercase().parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    span.filter(|span| (Duration::from_secs(1)..=Duration::from_hours(1)).contains(span))
        .ok_or_else(|| format!("{text:?} is not a time from 1s to 1h; write it like 60s or 5m"))
}

pub(super) fn parse_whole<T: FromStr + PartialOrd + Display>(
    key: &str,
    range: RangeInclusive<T>,
) -> impl FnOnce(&str) -> Result<T, String> {
    move |text| {
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            format!("`{key}` is {text:?}; give a whole number from {} to {}", range.start(), range.end())
        })
    }
}

pub(super) fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub(super) fn parse_via(text: &str) -> Result<Via, String> {
    match text.to_lowercase().as_str() {
        "tor" => Ok(Via::Tor),
        "direct" => Ok(Via::Direct),
        _ => Err(format!("`via` is {text:?}; give `tor` or `direct`")),
    }
}

pub(super) fn parse_counter_kind(text: &str) -> Result<CounterKind, String> {
    match text.to_lowercase().as_str() {
        "tor" => Ok(CounterKind::Tor),
        "onionbalance" => Ok(CounterKind::Onionbalance),
        _ => Err(format!("`revision-counter` is {text:?}; give `tor` or `onionbalance`")),
    }
}

pub(super) fn parse_http_path(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@/?%".contains(c);
    if !text.starts_with('/') || text.len() > 1024 || !text.chars().all(plain) {
        return Err(format!(
            "{text:?} is not a path; write it like /healthz, with %-escapes for odd characters"
        ));
    }
    Ok(text.to_owned())
}

/// Takes `401`, `200-299` and `2xx`, or several of them with commas between.
pub(super) fn parse_statuses(text: &str) -> Result<Vec<RangeInclusive<u16>>, String> {
    text.split(',').map(|part| parse_status_range(part.trim())).collect()
}

fn parse_status_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let code = |digits: &str| digits.trim().parse().ok().filter(|code| (100..=599).contains(code));
    let ends = match text.to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => code(&format!("{class}00")).map(|first: u16| (first, first + 99)),
        None => {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            code(first).zip(code(last))
        }
    };
    match ends {
        Some((first, last)) if first <= last && last >= 200 => Ok(first..=last),
        _ => Err(format!(
            "`expect-status` has {text:?}; give codes from 200 to 599, like 401, 200-299 or [200, 401]"
        )),
    }
}

/// Takes a name or an IP address, with or without a port.
pub(super) fn parse_check_address(text: &str) -> Result<Arc<CheckAddress>, String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    // A resolver must not learn a backend's address.
    if host.trim_end_matches('.').ends_with(".onion") {
        return Err("`check-address` is reached without tor; for an onion address, use `via: tor`".to_owned());
    }
    let is_name = (1..=253).contains(&host.len())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match port.map(str::parse).transpose() {
        Ok(port) if port != Some(0) && (is_name || host.parse::<IpAddr>().is_ok()) => {
            Ok(Arc::new(CheckAddress { host, port }))
        }
        _ => Err(format!(
            "{text:?} is not an address to check; write it like 10.0.0.5:8080 or web1.internal:80"
        )),
    }
}

/// The name of a Kubernetes object. It goes into URLs and selectors, so nothing else may pass.
pub fn parse_object_name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(plain) && label.ends_with(plain) && label.chars().all(|c| plain(c) || c == '-')
    };
    if text.len() > 253 || !text.split('.').all(is_label) {
        return Err(format!(
            "{text:?} is not a Kubernetes name; use lower-case letters, digits, `-` and `.`"
        ));
    }
    Ok(text.to_owned())
}

const MAX_NAME: usize = 100;
