//! Real tor clients who fetch the page while something is done to the site.

use std::time::{Duration, Instant};

use onionbraid::crypto::OnionAddress;

use crate::namespace::PAGE;
use crate::support::network::{Network, Tor};
use crate::support::visits::{SLOWEST_VISIT, Visit, visit, visits_during};
use crate::support::{wait_until, web};

pub struct Visitors<'a> {
    network: &'a Network,
    address: OnionAddress,
    /// It keeps the descriptor that it has, for as long as tor does.
    returning: Tor,
    misses: Vec<String>,
}

impl<'a> Visitors<'a> {
    /// The first visit must succeed too.
    pub fn arrive(network: &'a Network, address: OnionAddress) -> Self {
        Self::arrive_with(network, address, "")
    }

    /// `torrc` is for the returning visitor.
    pub fn arrive_with(network: &'a Network, address: OnionAddress, torrc: &str) -> Self {
        let log = format!("/var/log/visitor-{}.log", address.bare());
        let returning = network.client_with(&format!(
            "SafeLogging 0\nLogTimeGranularity 1\nLog [rend,app,circ]info file {log}\n{torrc}"
        ));
        let visitors = Self { network, address, returning, misses: Vec::new() };
        assert_eq!(visitors.visit(&visitors.returning).page.err(), None, "the first visit");
        visitors
    }

    /// Gives the returning visitor the descriptor of this moment, and so the points of the newest backends.
    pub fn refresh(&self) {
        self.returning.await_descriptor(&self.address);
    }

    /// Keeps visiting from before `change` until after it, and notes each visit that fails or is too slow.
    pub fn during(&mut self, what: &str, change: impl FnOnce() + Send) {
        let began = Instant::now();
        let [new, returning] =
            visits_during([&|| self.visit(&self.network.client()), &|| self.visit(&self.returning)], change);
        println!("{what} took {:.0?}", began.elapsed());
        self.judge(what, "new visitors", &new);
        self.judge(what, "the returning visitor", &returning);
    }

    fn judge(&mut self, what: &str, who: &str, visits: &[Visit]) {
        let failed = visits.iter().filter(|visit| visit.page.is_err()).count();
        let slowest = visits.iter().map(|visit| visit.took).max().unwrap();
        println!("  {who}: {} visits, {failed} failed, the slowest in {slowest:.1?}", visits.len());
        for Visit { began, took, page } in visits {
            if page.is_err() || *took > SLOWEST_VISIT {
                let outcome = page.as_ref().err().map_or("the page", String::as_str);
                let miss = format!("{what}, {who}, at {began}: after {took:.1?}, {outcome}");
                println!("    {miss}");
                self.misses.push(miss);
            }
        }
    }

    /// Times the outage from the end of `repair` until ten visits in a row get the page, which no one backend of
    /// several is likely to serve.
    pub fn outage_after(&self, what: &str, repair: impl FnOnce()) -> Duration {
        repair();
        let repaired = Instant::now();
        let port = self.returning.socks_port();
        let mut outage = Duration::ZERO;
        let mut in_a_row = 0;
        wait_until("ten visits in a row to get the page", 180, || {
            // A backend that forwards to a dead address keeps its visitor waiting, which is not the outage's length.
            let got_page =
                web::visit_within(3, port, &self.address.to_string()).is_ok_and(|page| page == PAGE);
            in_a_row = if got_page { in_a_row + 1 } else { 0 };
            if in_a_row == 1 {
                outage = repaired.elapsed();
            }
            in_a_row == 10
        });
        println!("{what}: visitors got through again after {outage:.1?}");
        outage
    }

    /// A miss does not end the scenario, so that one run measures every step.
    pub fn assert_all_served(self) {
        assert!(self.misses.is_empty(), "visitors were let down:\n{}", self.misses.join("\n"));
    }

    /// Any other page counts as a failure.
    fn visit(&self, client: &Tor) -> Visit {
        let mut visit = visit(client, self.address);
        if let Ok(page) = &visit.page
            && page != PAGE
        {
            visit.page = Err(format!("another page: {page:?}"));
        }
        visit
    }
}
