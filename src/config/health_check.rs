//! The settings under `health-check`.

use std::sync::Arc;

use super::http_check::{Host, HttpCheck, Quoting, StatusSet};
use super::problems::ConfigError;
use super::schema::{self, Statuses};
use super::scope::Scope;
use super::values::{parse_http_path, parse_interval, parse_statuses, parse_switch, parse_via, parse_whole};
use super::wanted::{HealthCheck, Transport, Via};
use super::yaml::{Setting, Single, Text, Value};

const HTTPS_PORT: u16 = 443;
const MAX_EXPECTED_BODY: usize = 1024;

pub(super) fn parse_health_check(
    scope: &Scope<'_>,
    check: &schema::HealthCheck,
    quoting: Quoting,
) -> Result<HealthCheck, ConfigError> {
    let mut default = HealthCheck::new(scope.value("via", &check.via, parse_via)?.unwrap_or(Via::Tor));
    if scope.value("tls", &check.tls, parse_switch)? == Some(true) {
        default.transport = Transport::Tls;
        default.port = HTTPS_PORT;
    }
    Ok(HealthCheck {
        port: scope.value("port", &check.port, parse_whole("port", 1..=u16::MAX))?.unwrap_or(default.port),
        http: parse_http(scope, check, quoting)?,
        interval: scope.value("interval", &check.interval, parse_interval)?.unwrap_or(default.interval),
        timeout: scope.value("timeout", &check.timeout, parse_interval)?.unwrap_or(default.timeout),
        fall: scope.value("fall", &check.fall, parse_whole("fall", 1..=100))?.unwrap_or(default.fall),
        rise: scope.value("rise", &check.rise, parse_whole("rise", 1..=100))?.unwrap_or(default.rise),
        ..default
    })
}

/// Any setting that speaks of HTTP brings a request, so that none is without effect.
fn parse_http(
    scope: &Scope<'_>,
    check: &schema::HealthCheck,
    quoting: Quoting,
) -> Result<Option<HttpCheck>, ConfigError> {
    let path = scope.value("path", &check.path, parse_http_path)?;
    let host = scope.value("host", &check.host, Host::parse)?;
    let statuses = parse_expected_statuses(scope, &check.expect_status)?;
    let body = parse_expected_body(scope, &check.expect_body)?;
    if path.is_none() && host.is_none() && statuses.is_none() && body.is_none() {
        return Ok(None);
    }
    let path = path.unwrap_or_else(|| "/".to_owned());
    Ok(Some(HttpCheck { path, host, statuses: statuses.unwrap_or_default(), body, quoting }))
}

fn parse_expected_statuses(
    scope: &Scope<'_>,
    setting: &Setting<Statuses>,
) -> Result<Option<StatusSet>, ConfigError> {
    let no_codes = || {
        scope.error(setting.line, "`expect-status` names no status; write it like 401, 200-299 or [200, 401]")
    };
    let ranges = match scope.untagged(setting)? {
        Value::Absent | Value::Null => return Ok(None),
        Value::Misshapen => return Err(no_codes()),
        Value::Given(Statuses::Single(single)) => {
            match single.text(setting.as_typed(&scope.document.text)).trim() {
                "" => return Ok(None),
                text => parse_statuses(text).map_err(|why| scope.error(setting.line, why))?,
            }
        }
        Value::Given(Statuses::List(items)) => {
            let mut ranges = Vec::new();
            for item in items {
                if let Value::Misshapen = item.value {
                    return Err(no_codes());
                }
                ranges.extend(scope.value("expect-status", item, parse_statuses)?.unwrap_or_default());
            }
            ranges
        }
    };
    StatusSet::new(ranges).map(Some).ok_or_else(no_codes)
}

fn parse_expected_body(scope: &Scope<'_>, setting: &Setting<Text>) -> Result<Option<Arc<str>>, ConfigError> {
    // YAML takes JSON without quotes for settings of its own.
    if let Value::Misshapen = setting.value {
        let why = r#"`expect-body` takes one piece of text; put it in quotes, like '"status":"ok"'"#;
        return Err(scope.error(setting.line, why));
    }
    scope.value("expect-body", setting, |text| {
        if text.len() > MAX_EXPECTED_BODY {
            return Err(format!(
                "`expect-body` is over {MAX_EXPECTED_BODY} bytes; give a shorter part of it"
            ));
        }
        Ok(text.into())
    })
}
