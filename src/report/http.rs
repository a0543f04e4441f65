//! `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use super::metrics::Metrics;
use super::{Report, Reporter, Server};

/// Also returns the address bound, which differs from `address` if that has port 0.
pub async fn open(
    address: SocketAddr,
    reporter: Reporter,
    metrics: Metrics,
) -> io::Result<(Server, SocketAddr)> {
    let listener = Arc::new(TcpListener::bind(address).await?);
    let bound = listener.local_addr()?;
    let server = Server::spawn(move || {
        let (listener, reporter, metrics) = (listener.clone(), reporter.clone(), metrics.clone());
        async move { Ok(converse(listener.accept().await?.0, reporter, metrics)) }
    });
    Ok((server, bound))
}

async fn converse(stream: TcpStream, reporter: Reporter, metrics: Metrics) {
    let (reporter, metrics) = (&reporter, &metrics);
    let service =
        service_fn(|request| async move { Ok::<_, Infallible>(respond(request, reporter, metrics).await) });
    _ = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn respond<B>(request: Request<B>, reporter: &Reporter, metrics: &Metrics) -> Response<String> {
    let path = request.uri().path();
    if !matches!(path, "/metrics" | "/healthz" | "/readyz") {
        return plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz");
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let (ok, metrics) = (|| plain(StatusCode::OK, "ok"), metrics.clone());
    let response = match path {
        "/healthz" => reporter.alive().await.map(|()| ok()),
        "/readyz" => reporter.render(Report::is_ready).await.map(|ready| match ready {
            true => ok(),
            false => plain(StatusCode::SERVICE_UNAVAILABLE, "clients cannot find a current descriptor"),
        }),
        _ => reporter.render(move |report| typed(StatusCode::OK, OPEN_METRICS, metrics.render(report))).await,
    };
    response.unwrap_or_else(|| plain(StatusCode::SERVICE_UNAVAILABLE, "the main loop does not answer"))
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
