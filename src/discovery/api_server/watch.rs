//! Lists and watches objects, whatever the API server does.
//!
//! kube's watcher pages the list and resumes the watch. This adds what it lacks: deadlines, pauses, and a new list now
//! and then. A watch can go silent without failing, as after a restore of etcd, so only that bounds how stale a view is.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use hyper::header::RETRY_AFTER;
use hyper::{Request, Response};
use kube::client::Body;
use kube::core::Status;
use kube::core::response::StatusDetails;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::objects::{Objects, Unread};
use super::{ApiError, DEADLINE, WATCH};
use crate::time::{Backoff, Jitter};

/// A page is in memory whole, and one object can have over a megabyte.
const PAGE: u32 = 20;
/// How long the server may take to refuse a watch.
const SETTLING: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };
/// kube reopens a watch at once, however soon the server has ended it.
const BETWEEN_WATCHES: Duration = Duration::from_secs(1);

pub enum News {
    Event(Box<Event<Unread>>),
    /// Why the view may be out of date, and the server's code if it has answered.
    Trouble(String, Option<u16>),
    Current,
}

pub struct Watch<'a> {
    /// What follows "cannot follow".
    pub subject: &'a str,
    pub namespace: &'a str,
    pub selectors: Config,
    pub relist: Duration,
}

type Listener<'a> = &'a mut (dyn FnMut(News) + Send);

impl Watch<'_> {
    /// It never returns.
    pub async fn follow<K: k8s_openapi::Resource>(self, client: Client, hear: Listener<'_>) {
        let api = Objects::<K>::new(&considerate(client), self.namespace).api;
        self.keep_trying(api, hear).await
    }

    async fn keep_trying(self, api: Api<Unread>, hear: Listener<'_>) {
        let mut failures = 0_u32;
        let mut was_refused = false;
        loop {
            let began = Instant::now();
            let mut least = Duration::ZERO;
            if let Err(error) = self.list_and_watch(api.clone(), &mut was_refused, hear).await {
                least = error.retry_after();
                hear(News::Trouble(format!("cannot follow {}: {error}", self.subject), error.code()));
            }
            failures = if began.elapsed() > RETRY.longest { 1 } else { failures.saturating_add(1) };
            let wait = RETRY.after(failures, Jitter::draw(&mut rand::rng()));
            sleep(wait.max(least)).await;
        }
    }

    /// Returns `Ok` when a new list is due, or would settle what has gone wrong.
    async fn list_and_watch(
        &self,
        api: Api<Unread>,
        was_refused: &mut bool,
        hear: Listener<'_>,
    ) -> Result<(), ApiError> {
        let config = self.selectors.clone().page_size(PAGE).timeout(WATCH.as_secs() as u32);
        let mut events = pin!(watcher(api, config));
        let mut is_listed = false;
        while !is_listed {
            let Ok(Some(event)) = timeout(DEADLINE, events.next()).await else {
                return Err(ApiError::Silent);
            };
            let event = event.map_err(cause_of)?;
            is_listed = matches!(event, Event::InitDone);
            hear(News::Event(event.into()));
        }
        // A list does not show that the right to watch has been given.
        if !*was_refused {
            hear(News::Current);
        }
        let relist = Instant::now() + self.relist;
        let mut deadline = Instant::now() + SETTLING;
        while Instant::now() < relist {
            match timeout_at(deadline, events.next()).await {
                Ok(Some(Ok(event))) => hear(News::Event(event.into())),
                Ok(Some(Err(error))) => {
                    let has_begun = !matches!(error, Error::WatchStartFailed(_));
                    let error = cause_of(error);
                    *was_refused = match error.code() {
                        Some(403 | 429) => true,
                        // The version has expired, or the server is going away.
                        Some(410) | None => false,
                        Some(_) => !has_begun,
                    };
                    return if *was_refused { Err(error) } else { Ok(()) };
                }
                Ok(None) => break,
                Err(_) => deadline = relist,
            }
            *was_refused = false;
            hear(News::Current);
        }
        Ok(())
    }
}

fn cause_of(error: Error) -> ApiError {
    ApiError::Failed(match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => cause,
        Error::WatchError(status) => kube::Error::Api(status),
        Error::NoResourceVersion => kube::Error::Service(error.into()),
    })
}

/// A client that spaces its watches, and whose errors keep the header `Retry-After`.
fn considerate(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let mut next_watch = Instant::now();
    let service = tower::service_fn(move |request: Request<Body>| {
        let mut start = Instant::now();
        if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
            start = start.max(next_watch);
            next_watch = start + BETWEEN_WATCHES;
        }
        let client = client.clone();
        async move {
            sleep_until(start).await;
            let response = client.send(request).await?;
            plea_to_wait(&response).map_or(Ok(response), |status| Err(kube::Error::Api(status.boxed())))
        }
    });
    Client::new(service, namespace)
}

/// A server that sheds load answers in plain text, and gives the time only in the header.
fn plea_to_wait(response: &Response<Body>) -> Option<Status> {
    let code = Some(response.status()).filter(|code| matches!(code.as_u16(), 429 | 503))?;
    let details = StatusDetails {
        retry_after_seconds: response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?,
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
    };
    Some(Status::failure(code.canonical_reason()?, "").with_code(code.as_u16()).with_details(details))
}
