//! Visits by real tor clients while something is done to a site.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::crypto::OnionAddress;
use onionbraid::time::UnixTime;

use super::network::Tor;
use super::web;

/// tor's own limit, `SocksTimeout`, so that a slow visit is measured and not cut off.
pub const PATIENCE: u64 = 120;
pub const SLOWEST_VISIT: Duration = Duration::from_secs(20);

pub struct Visit {
    pub began: UnixTime,
    pub took: Duration,
    pub page: Result<String, String>,
}

/// It has a circuit of its own, and only one try.
pub fn visit(client: &Tor, address: OnionAddress) -> Visit {
    client.await_steady_period(SLOWEST_VISIT);
    let port = client.socks_port();
    let began = clock::wall();
    let timer = Instant::now();
    let page = web::visit_within(PATIENCE, port, &address.to_string());
    Visit { began, took: timer.elapsed(), page: page.map_err(|error| error.to_string()) }
}

/// Has each visitor come again a second after its last visit, from before `change` until after it.
pub fn visits_during<const N: usize>(
    visitors: [&(dyn Fn() -> Visit + Sync); N],
    change: impl FnOnce() + Send,
) -> [Vec<Visit>; N] {
    let is_over = AtomicBool::new(false);
    let keep_visiting = |visitor: &dyn Fn() -> Visit| {
        let mut visits = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            visits.push(visitor());
            sleep(Duration::from_secs(1));
        }
        // This one finds every backend gone that the change has removed.
        visits.push(visitor());
        visits
    };
    scope(|threads| {
        let visiting = visitors.map(|visitor| threads.spawn(|| keep_visiting(visitor)));
        let changed = threads.spawn(change).join();
        is_over.store(true, Ordering::Relaxed);
        changed.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        visiting.map(|thread| thread.join().unwrap())
    })
}

/// Prints the figures, and returns the time of the slowest visit.
#[track_caller]
pub fn assert_none_failed(who: &str, visits: &[Visit]) -> Duration {
    let slowest = visits.iter().map(|visit| visit.took).max().unwrap();
    println!("{who}: {} visits, the slowest in {slowest:.1?}", visits.len());
    let failures: Vec<_> = visits.iter().filter_map(|visit| visit.page.as_ref().err()).collect();
    assert!(failures.is_empty(), "{who}: {failures:?}");
    slowest
}
