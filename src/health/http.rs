//! The HTTP request of a health check. It follows no redirect, and reads a body only to look for text in it.

use std::error::Error;
use std::io;
use std::pin::pin;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, USER_AGENT,
};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;

use super::own_faults::is_out_of_resources;
use super::timer::Timer;
use super::tls;
use super::write_first::{Connection, WriteFirst};
use crate::balancer::{BodyEnd, MissingText, NotHttp, Obstacle, ProbeFailure};
use crate::config::HttpCheck;
use crate::crypto::OnionAddress;

const MAX_HEAD: usize = 32 << 10;
const MAX_HEADERS: usize = 256;
const MAX_BODY: usize = 64 << 10;

pub(super) async fn ask(
    connection: &mut dyn Connection,
    check: &HttpCheck,
    frontend: OnionAddress,
    timer: &Timer,
) -> Result<(), ProbeFailure> {
    let request = request(check, frontend).map_err(|_| ProbeFailure::NotMade(Obstacle::BadPath))?;
    // What a browser forgives does not make a site unhealthy.
    let handshake = http1::Builder::new()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD)
        .handshake(TokioIo::new(WriteFirst::new(connection)));
    let (mut sender, transfer) = handshake.await.map_err(failure_of)?;
    let mut verdict = pin!(async {
        let response = timer.run(sender.send_request(request)).await?.map_err(failure_of)?;
        judge(response, check, timer).await
    });
    tokio::select! {
        biased;
        verdict = &mut verdict => verdict,
        _ = transfer => verdict.await,
    }
}

fn request(check: &HttpCheck, frontend: OnionAddress) -> hyper::http::Result<Request<String>> {
    let host = check.host.as_ref().map_or_else(|| frontend.to_string(), |host| host.header.clone());
    let mut request = Request::get(&check.path)
        .header(HOST, host)
        .header(USER_AGENT, "onionbraid")
        .header(CONNECTION, "close");
    if check.body.is_some() {
        request = request.header(ACCEPT_ENCODING, "identity");
    }
    request.body(String::new())
}

async fn judge(response: Response<Incoming>, check: &HttpCheck, timer: &Timer) -> Result<(), ProbeFailure> {
    let status = response.status().as_u16();
    if !check.statuses.contains(status) {
        return Err(ProbeFailure::Status { expected: check.statuses.clone(), got: status });
    }
    let Some(text) = &check.body else { return Ok(()) };

    let (head, body) = response.into_parts();
    let mut received = Vec::new();
    let end = match timer.run(search(body, text, &mut received)).await {
        Ok(Ok(None)) => return Ok(()),
        Ok(Ok(Some(end))) => end,
        Ok(Err(error)) => match failure_of(error) {
            ours @ ProbeFailure::NotMade(_) => return Err(ours),
            // Many servers end such a body without TLS's `close_notify`.
            _ if ends_with_connection(&head.headers) => BodyEnd::Complete,
            _ => BodyEnd::Broken,
        },
        Err(ProbeFailure::Timeout) => BodyEnd::OutOfTime,
        Err(ours) => return Err(ours),
    };
    if is_compressed(&head.headers) {
        return Err(ProbeFailure::Compressed);
    }
    Err(ProbeFailure::Body(Box::new(MissingText::new(text, &received, end, check.quoting))))
}

/// Reads until `text` has come, and then gives `None`.
async fn search(mut body: Incoming, text: &str, received: &mut Vec<u8>) -> hyper::Result<Option<BodyEnd>> {
    let finder = memchr::memmem::Finder::new(text);
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame?.into_data() else { continue };
        // The text may have begun in an earlier frame.
        let searched = received.len().saturating_sub(text.len());
        received.extend(data.iter().take(MAX_BODY - received.len()));
        if finder.find(&received[searched..]).is_some() {
            return Ok(None);
        }
        if received.len() == MAX_BODY {
            return Ok(Some(BodyEnd::Limit));
        }
    }
    Ok(Some(BodyEnd::Complete))
}

fn ends_with_connection(headers: &HeaderMap) -> bool {
    !headers.contains_key(CONTENT_LENGTH) && !headers.contains_key(TRANSFER_ENCODING)
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let Some(coding) = headers.get(CONTENT_ENCODING) else { return false };
    ["gzip", "deflate", "br", "zstd"]
        .iter()
        .any(|known| coding.as_bytes().eq_ignore_ascii_case(known.as_bytes()))
}

fn failure_of(error: hyper::Error) -> ProbeFailure {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(is_out_of_resources) {
        return ProbeFailure::NotMade(Obstacle::OutOfResources);
    }
    if let Some(failure) = cause.and_then(tls::failure_in) {
        return failure;
    }
    ProbeFailure::NotHttp(if error.is_parse_too_large() {
        NotHttp::HeadTooLarge
    } else if error.is_parse() {
        NotHttp::OtherProtocol
    } else {
        NotHttp::Closed
    })
}
