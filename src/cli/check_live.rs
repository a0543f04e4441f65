//! `onionbraid check --live`: goes the way of a client, step by step, and uploads nothing.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::print;
use crate::balancer::{FetchFailure, Input};
use crate::clock;
use crate::config::{WantedBackend, WantedService, WantedState};
use crate::control::{Access, Client, Follower, Session, TorEvent};
use crate::crypto::{OnionAddress, RelayId, TimePeriod};
use crate::descriptor::{Descriptor, DescriptorReader, DescriptorSigner, IntroPoint};
use crate::directory::{NetworkKind, NetworkView};
use crate::report::log::Printable;
use crate::report::table::{BAD, DOUBTFUL, GOOD};
use crate::report::words::fetch_cure;
use crate::time::{Roughly, UnixTime};

pub async fn run(settings: &WantedState, access: &Access, assumed: NetworkKind) -> ExitCode {
    let mut findings = Findings::default();
    print("\n");
    match access.log_in().await {
        Err(error) => findings.fail("control port", error),
        Ok(login) => {
            findings.ok("control port", format_args!("tor {} at {}", login.version, login.endpoint));
            let (sender, tor_events) = mpsc::channel(64);
            let ((session, client), mut follower) =
                (Session::new(login, sender.clone()), Follower::new(assumed));
            let mut checker = Checker { client: client.clone(), tor_events, findings: &mut findings };
            tokio::select! {
                () = checker.check(settings) => {}
                Err(error) = session.run() => findings.fail("control port", format_args!("lost the connection ({error}); look in tor's log")),
                Err(error) = follower.run(&client, &sender) => findings.fail("control port", format_args!("{error}; look in tor's log")),
            }
        }
    }
    print(format_args!("\nFailures: {}, warnings: {}.\n", findings.failures, findings.warnings));
    u8::from(findings.failures > 0).into()
}

struct Checker<'a> {
    client: Client,
    tor_events: mpsc::Receiver<TorEvent>,
    findings: &'a mut Findings,
}

type Answers = BTreeMap<(OnionAddress, RelayId), Result<Descriptor, FetchFailure>>;

type Readers = BTreeMap<OnionAddress, DescriptorReader>;

/// For the frontend and each backend. The frontend's reads a descriptor only if it is for the configured audience.
fn readers(service: &WantedService, period: TimePeriod) -> Readers {
    let (frontend, now) = (service.key.address(), clock::wall());
    let own = match service.key.for_period(period, now, &mut rand::rng()) {
        Some(key) => DescriptorSigner::new(&frontend, key, service.audience.clone(), now).reader(),
        None => DescriptorReader::new(&frontend, period),
    };
    let of_backend = |backend: &WantedBackend| {
        (
            backend.address,
            DescriptorReader::new(&backend.address, period).with_client_key(backend.client_key.clone()),
        )
    };
    service.backends.iter().map(of_backend).chain([(frontend, own)]).collect()
}

impl Checker<'_> {
    async fn check(&mut self, settings: &WantedState) {
        let Some(network) = self.bootstrap().await else { return };
        self.clock(&network).await;
        for service in &settings.services {
            let ring = network.current_ring();
            let blinded = |address: &OnionAddress| address.blind(ring.slot.period);
            let frontend = service.key.address();
            let (stores, asked) = (ring.store_set(&blinded(&frontend)), ring.fetch_set(&blinded(&frontend)));
            let of_backend = |backend: &WantedBackend| {
                let address = backend.address;
                ring.fetch_set(&blinded(&address)).into_iter().map(move |hsdir| (address, hsdir))
            };
            let requests = service
                .backends
                .iter()
                .flat_map(of_backend)
                .chain(stores.iter().map(|hsdir| (frontend, *hsdir)));
            let answers = self.fetch(requests.collect(), &readers(service, ring.slot.period)).await;
            let points: Vec<_> =
                service.backends.iter().map(|backend| self.backend(backend, &answers)).collect();
            self.frontend(service, &points, &asked, &answers);
        }
    }

    async fn bootstrap(&mut self) -> Option<Arc<NetworkView>> {
        // Wait for as long as it makes progress.
        let mut phase = None;
        loop {
            let now = self.client.info("status/bootstrap-phase").await.ok().flatten().unwrap_or_default();
            if phase.replace(now.clone()) == Some(now.clone()) {
                let cure = match now.contains("CLOCK_SKEW") {
                    true => "set this machine's clock",
                    false => "check that it can reach the network, and look in its log",
                };
                self.findings.fail("bootstrap", format_args!("tor is stuck at `{now}`; {cure}"));
                return None;
            }
            let deadline = Instant::now() + BOOTSTRAP_PATIENCE;
            while let Ok(Some(event)) = timeout_at(deadline, self.tor_events.recv()).await {
                if let TorEvent::Input(Input::Network(network)) = event {
                    self.findings
                        .ok("bootstrap", format_args!("tor knows {} HSDirs", network.current_ring().len()));
                    return Some(network);
                }
            }
        }
    }

    async fn clock(&mut self, network: &NetworkView) {
        let tors = self.client.info("current-time/utc").await.ok().flatten();
        let (tors, now) =
            (tors.and_then(|time| UnixTime::parse(time.replace('T', " ").as_bytes())), clock::wall());
        let apart = tors.map(|tors| tors.since(now).max(now.since(tors))).unwrap_or_default();
        let (behind, expired) = (network.valid_after.since(now), now.since(network.valid_until));
        let finding = if behind > SKEW {
            format!("it is at least {} behind the consensus", Roughly(behind))
        } else if expired > SKEW {
            format!("by it, tor's consensus ran out {} ago: it is ahead, or tor is cut off", Roughly(expired))
        } else if apart > SKEW {
            format!("it is {} away from tor's", Roughly(apart))
        } else {
            return self.findings.ok("clock", "agrees with the consensus");
        };
        self.findings.fail("clock", format_args!("{finding}; keep it right with NTP"));
    }

    async fn fetch(&mut self, mut requests: Vec<(OnionAddress, RelayId)>, readers: &Readers) -> Answers {
        let (mut answers, mut open) = (Answers::new(), Vec::new());
        loop {
            while open.len() < IN_FLIGHT
                && let Some((address, hsdir)) = requests.pop()
            {
                self.client.fetch(address, hsdir);
                answers.insert((address, hsdir), Err(FetchFailure::Unanswered));
                open.push((address, hsdir, Instant::now() + FETCH_PATIENCE));
            }
            let Some(&(.., deadline)) = open.first() else { return answers };
            match timeout_at(deadline, self.tor_events.recv()).await {
                Ok(Some(TorEvent::Input(Input::Fetched { address, hsdir, result, .. }))) => {
                    let Some(index) =
                        open.iter().position(|ours| (ours.0.as_bytes(), ours.1) == (&address, hsdir))
                    else {
                        continue;
                    };
                    let (address, ..) = open.remove(index);
                    let verified = result.and_then(|text| {
                        readers[&address].verify(&text, clock::wall()).map_err(FetchFailure::Invalid)
                    });
                    answers.insert((address, hsdir), verified);
                }
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => _ = open.remove(0),
            }
        }
    }

    /// Returns its present points.
    fn backend<'a>(&mut self, backend: &WantedBackend, answers: &'a Answers) -> &'a [IntroPoint] {
        let subject = format!("backend {}", backend.named());
        let own = || {
            answers.iter().filter(|((address, _), _)| *address == backend.address).map(|(_, answer)| answer)
        };
        let Some(newest) = own().flatten().max_by_key(|descriptor| descriptor.revision) else {
            let telling =
                |failure: &&FetchFailure| (!failure.is_silence(), **failure != FetchFailure::NotFound);
            let failure = own()
                .filter_map(|answer| answer.as_ref().err())
                .max_by_key(telling)
                .unwrap_or(&FetchFailure::Unanswered);
            self.findings.fail(subject, format_args!("{failure}; {}", fetch_cure(failure)));
            return &[];
        };
        let (points, copies, asked) = (&newest.listing.points, own().flatten().count(), own().count());
        match points.len() {
            0 => self
                .findings
                .fail(&subject, "its descriptor has no usable introduction point; look in its tor's log"),
            count => self
                .findings
                .ok(&subject, format_args!("{count} introduction points, on {copies} of {asked} HSDirs")),
        }
        if newest.wants_pow {
            self.findings.warn(
                subject,
                "proof of work cannot work behind a balancer; turn off HiddenServicePoWDefensesEnabled",
            );
        }
        points
    }

    /// `points` has those of each backend, and `asked` the HSDirs that clients ask.
    fn frontend(
        &mut self,
        service: &WantedService,
        points: &[&[IntroPoint]],
        asked: &[RelayId],
        answers: &Answers,
    ) {
        const CURE: &str =
            "check that the daemon is running with this config, and look at `onionbraid status`";
        let (mut reachable, mut listed) = (0, vec![false; points.len()]);
        for ((_, hsdir), answer) in
            answers.iter().filter(|((address, _), _)| *address == service.key.address())
        {
            let subject = format!("  HSDir {hsdir}");
            let descriptor = match answer {
                Ok(descriptor) => descriptor,
                Err(FetchFailure::Invalid(error)) if error.is_about_access() => {
                    self.findings
                        .fail(subject, format_args!("it is for other readers than this config's; {CURE}"));
                    continue;
                }
                Err(failure) => {
                    let cure = if failure.is_silence() { "harmless while the others answer" } else { CURE };
                    self.findings.warn(subject, format_args!("{failure}; {cure}"));
                    continue;
                }
            };
            let served = &descriptor.listing.points;
            let per_backend =
                || points.iter().map(|points| points.iter().filter(|point| served.contains(point)).count());
            let (live, backends) =
                (per_backend().sum::<usize>(), per_backend().filter(|count| *count > 0).count());
            listed.iter_mut().zip(per_backend()).for_each(|(listed, count)| *listed |= count > 0);
            reachable += usize::from(live > 0 && asked.contains(hsdir));
            let text = format!("revision {}, {} points of {backends} backends", descriptor.revision, live);
            match served.len().saturating_sub(live) {
                0 => self.findings.ok(subject, text),
                others => self.findings.warn(
                    subject,
                    format_args!("{text}, and {others} that no backend has now; if that lasts, {CURE}"),
                ),
            }
        }
        let subject = format!("service {}", service.frontend());
        let text = format!("{reachable} of the {} HSDirs that clients ask lead to a backend", asked.len());
        if reachable * 2 <= asked.len() {
            return self.findings.fail(subject, format_args!("{text}; {CURE}"));
        }
        self.findings.ok(subject, text);
        for ((backend, points), _) in
            service.backends.iter().zip(points).zip(listed).filter(|(_, listed)| !listed)
        {
            if !points.is_empty() && backend.effective_weight() > 0 {
                self.findings.warn(
                    format_args!("backend {}", backend.named()),
                    format_args!("no HSDir lists it; if that lasts, {CURE}"),
                );
            }
        }
    }
}

/// Prints each as it is found.
#[derive(Default)]
struct Findings {
    failures: usize,
    warnings: usize,
}

impl Findings {
    fn ok(&self, subject: impl Display, text: impl Display) {
        Self::show(GOOD, "ok", subject, text);
    }

    fn warn(&mut self, subject: impl Display, text: impl Display) {
        self.warnings += 1;
        Self::show(DOUBTFUL, "warn", subject, text);
    }

    fn fail(&mut self, subject: impl Display, text: impl Display) {
        self.failures += 1;
        Self::show(BAD, "FAIL", subject, text);
    }

    fn show(style: anstyle::Style, mark: &str, subject: impl Display, text: impl Display) {
        print(format_args!("{style}{mark:4}{style:#}  {}: {}\n", Printable(subject), Printable(text)));
    }
}

const BOOTSTRAP_PATIENCE: Duration = Duration::from_secs(20);
const FETCH_PATIENCE: Duration = Duration::from_secs(30);
const IN_FLIGHT: usize = 32;
const SKEW: Duration = Duration::from_secs(120);
