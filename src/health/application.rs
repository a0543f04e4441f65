//! What a probe asks of the application once it has a connection: a TLS handshake, an HTTP answer, both or neither.

use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::timer::Timer;
use super::write_first::Connection;
use super::{http, tls};
use crate::balancer::{NotHttp, ProbeFailure};
use crate::config::{HealthCheck, Transport};
use crate::control::Stream;
use crate::crypto::OnionAddress;

/// All that is read from a connection. It also ends what has no limit of its own: interim answers, the framing of
/// chunks, and TLS records that carry nothing.
const MAX_READ: u64 = 256 << 10;

/// The application is asked for what visitors of `frontend` ask for.
pub(super) async fn ask(
    stream: Stream,
    rule: &HealthCheck,
    frontend: OnionAddress,
    timer: &Timer,
) -> Result<(), ProbeFailure> {
    let timer = timer.shorten_to(rule.timeout);
    let (input, output) = tokio::io::split(stream);
    let mut bounded = tokio::io::join(input.take(MAX_READ), output);
    let result = match (rule.transport, &rule.http) {
        (Transport::Plain, None) => Ok(()),
        (Transport::Plain, Some(check)) => http::ask(&mut bounded, check, frontend, &timer).await,
        // In a box, so that probes without TLS do not carry its state.
        (Transport::Tls, _) => Box::pin(ask_in_tls(&mut bounded, rule, frontend, &timer)).await,
    };
    // To the layers above, the limit looks like the end of the connection.
    match result {
        Err(ProbeFailure::NotHttp(NotHttp::Closed) | ProbeFailure::Tls(_) | ProbeFailure::Body(_))
            if bounded.reader().limit() == 0 =>
        {
            Err(ProbeFailure::TooLong { limit: MAX_READ })
        }
        result => result,
    }
}

async fn ask_in_tls(
    connection: &mut dyn Connection,
    rule: &HealthCheck,
    frontend: OnionAddress,
    timer: &Timer,
) -> Result<(), ProbeFailure> {
    let name = match rule.http.as_ref().and_then(|check| check.host.as_ref()) {
        Some(host) => host.server_name.clone(),
        None => ServerName::try_from(frontend.to_string()).expect("an onion address is a DNS name"),
    };
    let mut secured = timer.run(tls::connect(connection, name)).await??;
    if let Some(check) = &rule.http {
        return http::ask(&mut secured, check, frontend, timer).await;
    }
    // Servers log an error for a peer that leaves without a word.
    _ = timer.run(secured.shutdown()).await;
    Ok(())
}
