//! `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::conditions::Report;
use super::metrics::Metrics;
use super::reporter::Reporter;
use super::server::{CutShort, Permit, Server};
use crate::listen::listen;

/// Also returns the address bound, which differs from `address` if that has port 0.
pub async fn open(
    address: SocketAddr,
    reporter: Reporter,
    metrics: Metrics,
) -> io::Result<(Server, SocketAddr)> {
    serve(address, Routes::Daemon { reporter, metrics }).await
}

/// Serves only `/healthz` and `/readyz`, for a backend.
pub async fn open_probes(
    address: SocketAddr,
    why_not_ready: impl Fn() -> Option<String> + Send + Sync + 'static,
) -> io::Result<(Server, SocketAddr)> {
    serve(address, Routes::Backend { why_not_ready: Arc::new(why_not_ready) }).await
}

#[derive(Clone)]
enum Routes {
    Daemon { reporter: Reporter, metrics: Metrics },
    Backend { why_not_ready: Arc<dyn Fn() -> Option<String> + Send + Sync> },
}

async fn serve(address: SocketAddr, routes: Routes) -> io::Result<(Server, SocketAddr)> {
    let listener = Arc::new(listen(address).await?);
    let bound = listener.local_addr()?;
    let accept = move || {
        let listener = listener.clone();
        async move { Ok(listener.accept().await?.0) }
    };
    let serve = move |stream, permit| converse(stream, permit, routes.clone());
    Ok((Server::spawn("the HTTP port", accept, serve), bound))
}

async fn converse(mut stream: TcpStream, permit: Permit, routes: Routes) {
    let is_answered = AtomicBool::new(false);
    let service = service_fn(|request| async {
        let response = respond(request, &routes).await;
        permit.count_unread(response.body().capacity());
        is_answered.store(true, Ordering::Relaxed);
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(&mut stream), service);
    if let Err(why) = permit.run(connection).await
        && !is_answered.load(Ordering::Relaxed)
    {
        // hyper answers only a whole request.
        let status = if why == CutShort::TimedOut {
            StatusCode::REQUEST_TIMEOUT
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        let refusal = format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{why}\n");
        _ = stream.into_std().and_then(|mut stream| stream.write(refusal.as_bytes()));
    }
}

async fn respond<B>(request: Request<B>, routes: &Routes) -> Response<String> {
    let path = request.uri().path();
    match (routes, path) {
        (_, "/healthz" | "/readyz") | (Routes::Daemon { .. }, "/metrics") => {}
        (Routes::Daemon { .. }, _) => {
            return plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz");
        }
        (Routes::Backend { .. }, _) => return plain(StatusCode::NOT_FOUND, "try /healthz or /readyz"),
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match routes {
        Routes::Daemon { reporter, metrics } => respond_for_daemon(request.uri(), reporter, metrics).await,
        Routes::Backend { why_not_ready } => match why_not_ready() {
            Some(why) if path == "/readyz" => plain(StatusCode::SERVICE_UNAVAILABLE, &why),
            _ => plain(StatusCode::OK, "ok"),
        },
    }
}

async fn respond_for_daemon(uri: &Uri, reporter: &Reporter, metrics: &Metrics) -> Response<String> {
    let response = match (uri.path(), uri.query()) {
        ("/healthz", Some("tor")) => reporter.tor_answers().await.map(health_of_tor),
        ("/healthz", _) => reporter.alive().await.map(|()| plain(StatusCode::OK, "ok")),
        ("/readyz", Some("or-idle")) => reporter.report().await.map(|report| readiness_or_idleness(&report)),
        ("/readyz", _) => reporter.report().await.map(|report| readiness(&report)),
        _ => {
            let metrics = metrics.clone();
            reporter.render(move |report| typed(StatusCode::OK, OPEN_METRICS, metrics.render(report))).await
        }
    };
    response.unwrap_or_else(|| plain(StatusCode::SERVICE_UNAVAILABLE, "the main loop does not answer"))
}

fn health_of_tor(answers: bool) -> Response<String> {
    if answers {
        plain(StatusCode::OK, "ok")
    } else {
        plain(StatusCode::SERVICE_UNAVAILABLE, "tor does not answer on its control port")
    }
}

/// A daemon is idle if it could publish, and has been given no backends.
fn readiness_or_idleness(report: &Report) -> Response<String> {
    let has_no_backends = report.balancer.services.iter().all(|service| service.backends.is_empty());
    if has_no_backends && report.conditions().is_empty() {
        plain(StatusCode::OK, "there are no backends to publish")
    } else {
        readiness(report)
    }
}

fn readiness(report: &Report) -> Response<String> {
    if report.is_ready() {
        plain(StatusCode::OK, "ok")
    } else {
        plain(StatusCode::SERVICE_UNAVAILABLE, "clients cannot find a current descriptor")
    }
}

fn plain(status: StatusCode, text: &str) -> Response<String> {
    typed(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_REQUEST: usize = 16 << 10;
