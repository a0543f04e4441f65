//! `onionbraid check --live`: goes the way of a client, step by step, and changes nothing that visitors fetch.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::check_ob_config;
use super::output::print;
use crate::balancer::{Action, FetchFailure, Input, ObConfigFinding, ObConfigSurvey, Survey, SurveyAnswers};
use crate::clock::{self, Clock};
use crate::config::{AdminState, WantedBackend, WantedService, WantedState};
use crate::control::{Access, Client, Follower, Session, TorEvent};
use crate::crypto::{RelayId, TimePeriod};
use crate::descriptor::{Audience, Descriptor, DescriptorReader, DescriptorSigner, IntroPoint};
use crate::directory::{NetworkKind, NetworkView, Ring};
use crate::report::Printable;
use crate::report::table::{BAD, DOUBTFUL, GOOD};
use crate::report::words::{fetch_cure, ob_config_obstacle_words, wrong_ob_config_words};
use crate::time::{Roughly, UnixTime};

/// tor counts as stuck if its bootstrap makes no progress for this long.
const BOOTSTRAP_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(120);
const CHECK_THE_DAEMON: &str =
    "check that the daemon is running with this config, and look at `onionbraid status`";

pub async fn run(wanted: &WantedState, access: &Access, assumed: NetworkKind) -> Findings {
    let mut findings = Findings::default();
    print("\n");
    if let Err(why) = check_through_tor(wanted, access, assumed, &mut findings).await {
        findings.fail("control port", why);
    }
    print(format_args!("\nFailures: {}, warnings: {}.\n", findings.failures, findings.warnings));
    findings
}

/// The error is what went wrong with the control port.
async fn check_through_tor(
    wanted: &WantedState,
    access: &Access,
    assumed: NetworkKind,
    findings: &mut Findings,
) -> Result<(), String> {
    let login = access.log_in().await.map_err(|error| error.to_string())?;
    findings.ok("control port", format_args!("tor {} at {}", login.version, login.endpoint));
    let (sender, tor_events) = mpsc::channel(64);
    let (session, client) = Session::new(login, sender.clone());
    let mut follower = Follower::new(assumed);
    let mut checker = Checker { client: client.clone(), tor_events, network: None, findings };
    tokio::select! {
        () = checker.check(wanted) => Ok(()),
        Err(error) = session.run() => Err(format!("lost the connection ({error}); look in tor's log")),
        Err(error) = follower.run(&client, &sender) => Err(format!("{error}; look in tor's log")),
    }
}

struct Checker<'a> {
    client: Client,
    tor_events: mpsc::Receiver<TorEvent>,
    /// The newest, since the check can outlast a time period.
    network: Option<Arc<NetworkView>>,
    findings: &'a mut Findings,
}

struct CheckedBackend<'a> {
    wanted: &'a WantedBackend,
    /// Those of its newest descriptor.
    points: Vec<IntroPoint>,
    /// Some HSDir serves one of them for the frontend.
    is_listed: bool,
}

impl Checker<'_> {
    async fn check(&mut self, wanted: &WantedState) {
        let Some(network) = self.await_bootstrap().await else { return };
        self.check_clock(&network).await;
        self.network = Some(network);
        for service in &wanted.services {
            self.check_service(service).await;
        }
    }

    async fn await_bootstrap(&mut self) -> Option<Arc<NetworkView>> {
        let mut earlier_phase = None;
        loop {
            let phase = self.client.info("status/bootstrap-phase").await.ok().flatten().unwrap_or_default();
            if earlier_phase.as_ref() == Some(&phase) {
                let cure = if phase.contains("CLOCK_SKEW") {
                    "set this machine's clock"
                } else {
                    "check that it can reach the network, and look in its log"
                };
                self.findings.fail("bootstrap", format_args!("tor is stuck at `{phase}`; {cure}"));
                return None;
            }
            earlier_phase = Some(phase);
            let deadline = Instant::now() + BOOTSTRAP_TIMEOUT;
            while let Ok(Some(event)) = timeout_at(deadline, self.tor_events.recv()).await {
                if let TorEvent::Input(Input::Network(network)) = event {
                    let hsdirs = network.current_ring().len();
                    self.findings.ok("bootstrap", format_args!("tor knows {hsdirs} HSDirs"));
                    return Some(network);
                }
            }
        }
    }

    async fn check_clock(&mut self, network: &NetworkView) {
        let tors_time = self.client.info("current-time/utc").await.ok().flatten();
        let tors_time = tors_time.and_then(|time| UnixTime::parse(time.replace('T', " ").as_bytes()));
        let now = clock::wall();
        let behind = network.valid_after.since(now);
        let expired = now.since(network.valid_until);
        let from_tors = tors_time.map(|tors| tors.since(now).max(now.since(tors))).unwrap_or_default();
        let finding = if behind > MAX_CLOCK_SKEW {
            format!("it is at least {} behind the consensus", Roughly(behind))
        } else if expired > MAX_CLOCK_SKEW {
            format!("by it, tor's consensus ran out {} ago: it is ahead, or tor is cut off", Roughly(expired))
        } else if from_tors > MAX_CLOCK_SKEW {
            format!("it is {} away from tor's", Roughly(from_tors))
        } else {
            return self.findings.ok("clock", "agrees with the consensus");
        };
        self.findings.fail("clock", format_args!("{finding}; keep it right with NTP"));
    }

    async fn check_service(&mut self, service: &Arc<WantedService>) {
        let clock = Clock::start();
        let Some(network) = self.network.clone() else { return };
        let ring = network.current_ring();
        let period = ring.slot.period;
        let mut survey = Survey::default();
        for backend in &service.backends {
            add_backend(&mut survey, backend, ring, clock);
        }
        let frontend = service.key.address();
        let reader = frontend_reader(service, period);
        let responsible = ring.store_set(reader.blinded());
        let asked_by_clients = ring.fetch_set(reader.blinded());
        survey.add(frontend, reader, responsible, clock.now());
        self.carry_out(&mut survey, clock).await;

        let mut backends = Vec::new();
        for wanted in &service.backends {
            let points = self.judge_backend(wanted, &survey.take_answers(wanted.address));
            backends.push(CheckedBackend { wanted, points, is_listed: false });
        }
        let answers = survey.take_answers(frontend);
        self.judge_frontend(service, &answers, &asked_by_clients, &mut backends);
        backends.retain(|backend| !backend.points.is_empty());
        // The site may be private although the config does not say so.
        let mut service = service.clone();
        if answers.values().any(|answer| answer.as_ref().is_err_and(FetchFailure::is_about_access)) {
            Arc::make_mut(&mut service).audience = Audience::nobody();
        }
        self.check_ob_configs(&service, &backends).await;
    }

    async fn check_ob_configs(&mut self, service: &Arc<WantedService>, backends: &[CheckedBackend<'_>]) {
        let clock = Clock::start();
        let Some(network) = self.network.clone() else { return };
        let mut survey = ObConfigSurvey::new(service.clone(), network, clock.now(), rand::make_rng());
        for backend in backends {
            survey.add(backend.wanted.clone(), backend.points.clone());
        }
        check_ob_config::carry_out(&mut survey, clock, &self.client, &mut self.tor_events).await;
        self.network = Some(survey.network().clone());

        for backend in backends {
            let Some(finding) = survey.finding(backend.wanted.address) else { continue };
            let subject = format!("backend {}", backend.wanted.named());
            match finding {
                ObConfigFinding::Passed => {
                    self.findings.ok(subject, "answers under the service's address");
                }
                ObConfigFinding::Failed if !self.may_have_restarted(backend).await => {
                    self.findings.fail(subject, wrong_ob_config_words(service.key.address()));
                }
                ObConfigFinding::Failed => {
                    self.findings
                        .warn(subject, "its introduction points have changed during the check; run it again");
                }
                ObConfigFinding::Unreachable => self.findings.warn(
                    subject,
                    "it does not answer even at its own address; check that its tor is running",
                ),
                ObConfigFinding::Obstructed(obstacle) => {
                    self.findings.warn(subject, ob_config_obstacle_words(obstacle))
                }
            }
        }
    }

    /// Whether the points that it had at first may be gone.
    async fn may_have_restarted(&mut self, backend: &CheckedBackend<'_>) -> bool {
        let clock = Clock::start();
        let mut survey = Survey::default();
        let Some(network) = self.network.clone() else { return true };
        add_backend(&mut survey, backend.wanted, network.current_ring(), clock);
        self.carry_out(&mut survey, clock).await;
        let answers = survey.take_answers(backend.wanted.address);
        let newest = answers.values().flatten().max_by_key(|descriptor| descriptor.revision);
        newest.is_none_or(|newest| !newest.listing.points.iter().any(|point| backend.points.contains(point)))
    }

    async fn carry_out(&mut self, survey: &mut Survey, clock: Clock) {
        loop {
            while let Some(Action::Fetch { address, hsdir }) = survey.poll(clock.now()) {
                self.client.fetch(address, hsdir);
            }
            let Some(deadline) = survey.deadline() else { return };
            tokio::select! {
                Some(event) = self.tor_events.recv() => match event {
                    TorEvent::Input(Input::Network(network)) => self.network = Some(network),
                    TorEvent::Input(input) => survey.handle(input, clock.now()),
                    TorEvent::Connected(_) => {}
                },
                () = clock.sleep_until(Some(deadline)) => {}
            }
        }
    }

    /// Returns its present points.
    fn judge_backend(&mut self, backend: &WantedBackend, answers: &SurveyAnswers) -> Vec<IntroPoint> {
        let subject = format!("backend {}", backend.named());
        let Some(newest) = answers.values().flatten().max_by_key(|descriptor| descriptor.revision) else {
            let failure = most_telling_failure(answers);
            self.findings.fail(subject, format_args!("{failure}; {}", fetch_cure(failure)));
            return Vec::new();
        };
        let points = &newest.listing.points;
        if points.is_empty() {
            self.findings
                .fail(&subject, "its descriptor has no usable introduction point; look in its tor's log");
        } else {
            let copies = answers.values().flatten().count();
            let text =
                format!("{} introduction points, on {copies} of {} HSDirs", points.len(), answers.len());
            self.findings.ok(&subject, text);
        }
        if newest.wants_pow {
            self.findings.warn(
                subject,
                "proof of work cannot work behind a balancer; turn off HiddenServicePoWDefensesEnabled",
            );
        }
        points.clone()
    }

    fn judge_frontend(
        &mut self,
        service: &WantedService,
        answers: &SurveyAnswers,
        asked_by_clients: &[RelayId],
        backends: &mut [CheckedBackend<'_>],
    ) {
        let mut working = 0;
        for (hsdir, answer) in answers {
            let leads_to_a_backend = self.judge_hsdir(service, *hsdir, answer, backends);
            if leads_to_a_backend && asked_by_clients.contains(hsdir) {
                working += 1;
            }
        }
        let subject = format!("service {}", service.frontend());
        let asked = asked_by_clients.len();
        let finding =
            if service.discover.is_some() { "list introduction points" } else { "lead to a backend" };
        let text = format!("{working} of the {asked} HSDirs that clients ask {finding}");
        if working * 2 <= asked {
            return self.findings.fail(subject, format_args!("{text}; {CHECK_THE_DAEMON}"));
        }
        self.findings.ok(subject, text);
        for backend in backends {
            let should_be_listed = !backend.points.is_empty() && backend.wanted.admin == AdminState::Active;
            if should_be_listed && !backend.is_listed {
                self.findings.warn(
                    format_args!("backend {}", backend.wanted.named()),
                    format_args!("no HSDir lists it; the daemon leaves out a backend that fails its checks; if it passes them, {CHECK_THE_DAEMON}"),
                );
            }
        }
    }

    /// Returns whether its descriptor of the frontend leads to any backend.
    fn judge_hsdir(
        &mut self,
        service: &WantedService,
        hsdir: RelayId,
        answer: &Result<Descriptor, FetchFailure>,
        backends: &mut [CheckedBackend<'_>],
    ) -> bool {
        let subject = format!("  HSDir {hsdir}");
        let descriptor = match answer {
            Ok(descriptor) => descriptor,
            Err(failure) if failure.is_about_access() => {
                let text = format!("it is for other readers than this config's; {CHECK_THE_DAEMON}");
                self.findings.fail(subject, text);
                return false;
            }
            Err(failure) => {
                let cure =
                    if failure.is_silence() { "harmless while the others answer" } else { CHECK_THE_DAEMON };
                self.findings.warn(subject, format_args!("{failure}; {cure}"));
                return false;
            }
        };
        let served = &descriptor.listing.points;
        let mut live_points = 0;
        let mut listed_backends = 0;
        for backend in backends {
            let points = backend.points.iter().filter(|point| served.contains(point)).count();
            if points > 0 {
                backend.is_listed = true;
                listed_backends += 1;
                live_points += points;
            }
        }
        // Only the daemon knows the backends that have joined it, so their points cannot be told from dead ones.
        if service.discover.is_some() {
            let text = format!("revision {}, {} points", descriptor.revision, served.len());
            self.findings.ok(subject, text);
            return !served.is_empty();
        }
        let text =
            format!("revision {}, {live_points} points of {listed_backends} backends", descriptor.revision);
        match served.len().saturating_sub(live_points) {
            0 => self.findings.ok(subject, text),
            others => self.findings.warn(
                subject,
                format_args!(
                    "{text}, and {others} that no backend has now; if that lasts, {CHECK_THE_DAEMON}"
                ),
            ),
        }
        live_points > 0
    }
}

fn add_backend(survey: &mut Survey, backend: &WantedBackend, ring: &Ring, clock: Clock) {
    let reader =
        DescriptorReader::new(&backend.address, ring.slot.period).with_client_key(backend.client_key.clone());
    let hsdirs = ring.fetch_set(reader.blinded());
    survey.add(backend.address, reader, hsdirs, clock.now());
}

/// It reads a descriptor only if that is for the configured clients.
fn frontend_reader(service: &WantedService, period: TimePeriod) -> DescriptorReader {
    let frontend = service.key.address();
    let now = clock::wall();
    match service.key.for_period(period, now, &mut rand::rng()) {
        Some(key) => DescriptorSigner::new(&frontend, key, service.audience.clone(), now).reader(),
        None => DescriptorReader::new(&frontend, period),
    }
}

/// A bad descriptor says more than a missing one, and that says more than silence.
fn most_telling_failure(answers: &SurveyAnswers) -> &FetchFailure {
    let failures = || answers.values().filter_map(|answer| answer.as_ref().err());
    let bad = failures().find(|failure| failure.is_bad_descriptor());
    let missing = failures().find(|failure| !failure.is_silence());
    bad.or(missing).or(failures().next()).unwrap_or(&FetchFailure::Unanswered)
}

/// Prints each as it is found.
#[derive(Default)]
pub struct Findings {
    pub failures: usize,
    pub warnings: usize,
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
