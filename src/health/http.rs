//! The HTTP request of a health check.

use std::error::Error;

use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;

use super::own_faults::is_out_of_resources;
use crate::balancer::{Obstacle, ProbeFailure};
use crate::control::Stream;
use crate::crypto::OnionAddress;

/// Wants a 2xx or 3xx. It follows no redirect and waits for no body.
pub(super) async fn expect_success(
    stream: Stream,
    host: &OnionAddress,
    path: &str,
) -> Result<(), ProbeFailure> {
    let request = hyper::Request::get(path)
        .header(HOST, host.to_string())
        .header(USER_AGENT, "onionbraid")
        .header(CONNECTION, "close")
        .body(String::new())
        .map_err(|_| ProbeFailure::NotMade(Obstacle::BadPath))?;
    let (input, output) = tokio::io::split(stream);
    let bounded = TokioIo::new(tokio::io::join(input.take(MAX_ANSWER), output));
    let (mut sender, connection) = http1::handshake(bounded).await.map_err(failure_of)?;
    let mut answer = std::pin::pin!(sender.send_request(request));
    let answer = tokio::select! {
        answer = &mut answer => answer,
        _ = connection => answer.await,
    };
    match answer.map_err(failure_of)?.status().as_u16() {
        200..400 => Ok(()),
        status => Err(ProbeFailure::Status(status)),
    }
}

fn failure_of(error: hyper::Error) -> ProbeFailure {
    if error.source().and_then(|cause| cause.downcast_ref()).is_some_and(is_out_of_resources) {
        return ProbeFailure::NotMade(Obstacle::OutOfResources);
    }
    ProbeFailure::NotHttp
}

const MAX_ANSWER: u64 = 32 << 10;
