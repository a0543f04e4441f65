//! Drives the balancer, in the order that [`Balancer`] describes, and answers for it. Nothing here may block.

use std::convert::Infallible;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::changes;
use super::endpoints::{Endpoints, Places};
use super::status_line::{StatusSchedule, status_line};
use super::systemd::{Systemd, Watchdog};
use crate::balancer::{Action, Balancer, Event, Input, ServiceEvent};
use crate::clock::Clock;
use crate::config::{Digest, Generation, Standing, WantedState};
use crate::control::{Client, TorEvent};
use crate::crypto::OnionAddress;
use crate::discovery::{Feed, Standings, Update};
use crate::health::{Loopback, Prober};
use crate::report::metrics::Metrics;
use crate::report::{Change, ControllerState, Observer, OpenFiles, Question, Report, Reporter, log};

/// How long the loop works before the control connection and the HTTP port get a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// Where the loop hears from.
pub(super) struct Sources {
    pub feed: Feed,
    pub tor_events: mpsc::Receiver<TorEvent>,
    pub hangup: Signal,
    pub controller: Option<watch::Receiver<ControllerState>>,
}

/// Returns only if it cannot start.
pub(super) async fn run(
    places: Places,
    observer: Option<Observer>,
    loopback: Loopback,
    systemd: &Systemd,
    Sources { mut feed, mut tor_events, mut hangup, controller }: Sources,
) -> Result<Infallible, String> {
    let clock = Clock::start();
    let metrics = Metrics::default();
    let (reporter, mut questions) = Reporter::new();
    let (probe_sender, mut probe_results) = mpsc::channel(64);
    let mut watchdog = Watchdog::new();
    let nothing_yet = WantedState { generation: Generation(0), ..WantedState::new(Vec::new()) };
    let mut daemon = Daemon {
        balancer: Balancer::new(&nothing_yet, clock.now(), rand::make_rng()),
        clock,
        tor: None,
        prober: Prober::new(probe_sender, loopback),
        observer: observer.map(|start| {
            let (sender, changes) = mpsc::channel(256);
            start(reporter.clone(), changes);
            sender
        }),
        standings: feed.standings,
        controller,
        endpoints: Endpoints::new(places, reporter, metrics.clone()),
        metrics,
        systemd,
        status_schedule: StatusSchedule::new(),
        digest: Digest::of(&nothing_yet),
        wanted: nothing_yet,
        settings_problem: None,
        join_problem: None,
        warnings: Vec::new(),
    };
    daemon.balancer.limit_open_probes(OpenFiles::raise_limit().for_probes());
    daemon.endpoints.open(feed.first.settings.as_ref().unwrap_or(&daemon.wanted)).await?;
    daemon.apply(feed.first);

    let mut last_yield = clock.now().moment;
    loop {
        let has_work_left = daemon.perform_actions();
        // While inputs keep coming, nothing below gives other tasks a turn.
        if clock.now().moment >= last_yield + TIME_SLICE {
            tokio::task::yield_now().await;
            last_yield = clock.now().moment;
        }
        tokio::select! {
            Some(event) = tor_events.recv() => daemon.handle_tor_event(event),
            Some(result) = probe_results.recv() => daemon.balancer.handle(result, clock.now()),
            Some(update) = feed.updates.recv() => daemon.reload(update).await,
            Some(question) = questions.recv() => daemon.answer(question),
            _ = hangup.recv() => {
                info!("SIGHUP: reading the settings again");
                systemd.reloading();
                feed.reread.notify_one();
            }
            () = daemon.endpoints.retry_is_due() => daemon.retry_endpoints().await,
            // Fed from here, so that a stuck loop gets the process restarted.
            () = watchdog.is_due() => {
                systemd.alive();
                // Some conditions begin or end with no event, and the loop is awake anyway.
                daemon.status_schedule.outdate();
            }
            () = daemon.status_schedule.is_due(), if systemd.is_listening() => daemon.renew_status_line(),
            () = std::future::ready(()), if has_work_left => {}
            () = clock.sleep_until(daemon.balancer.deadline()), if !has_work_left => {}
        }
    }
}

struct Daemon<'a> {
    balancer: Balancer,
    clock: Clock,
    tor: Option<Client>,
    prober: Prober,
    observer: Option<mpsc::Sender<Change>>,
    standings: watch::Sender<Standings>,
    controller: Option<watch::Receiver<ControllerState>>,
    endpoints: Endpoints,
    metrics: Metrics,
    systemd: &'a Systemd,
    status_schedule: StatusSchedule,
    wanted: WantedState,
    digest: Digest,
    // These two are from the last update, so that the log has each only once.
    settings_problem: Option<String>,
    join_problem: Option<String>,
    warnings: Vec<String>,
}

impl Daemon<'_> {
    /// Starts actions for one time slice at most, and returns whether there may be more to do.
    fn perform_actions(&mut self) -> bool {
        let mut now = self.clock.now();
        let end = now.moment + TIME_SLICE;
        while now.moment < end {
            match self.balancer.poll(now) {
                Some(action) => self.perform(action),
                None if self.balancer.deadline().is_none_or(|deadline| deadline > now.moment) => {
                    return false;
                }
                None => {}
            }
            now = self.clock.now();
        }
        true
    }

    fn perform(&mut self, action: Action) {
        match (action, &self.tor) {
            (Action::Report(event), _) => {
                if let Event::Service(frontend, event) = &event {
                    self.tell_backends(frontend.address, event);
                }
                log::event(&event);
                self.metrics.count(&event);
                if !event.is_routine() {
                    self.status_schedule.outdate();
                    self.tell_observer(Change::Event(event));
                }
            }
            (Action::Probe(probe), _) => self.prober.start(probe),
            (Action::Visit(visit), _) => self.prober.visit(visit),
            (Action::AddClientKey { address, key, site }, _) => {
                self.prober.add_client_key(address, key, site)
            }
            (Action::RemoveClientKey { address, key }, _) => self.prober.remove_client_key(address, key),
            (Action::Fetch { address, hsdir }, Some(tor)) => tor.fetch(address, hsdir),
            // Handing this to another thread costs a tenth more CPU. It fits in a time slice, except that a restricted
            // service's first descriptor of a period also takes a key exchange for each client.
            (Action::Upload(upload), Some(tor)) => tor.upload(&upload.sign()),
            // The balancer makes no request before there has been a connection.
            (Action::Fetch { .. } | Action::Upload(_), None) => {}
        }
    }

    fn tell_backends(&self, frontend: OnionAddress, event: &ServiceEvent) {
        match *event {
            ServiceEvent::Standing { ref backend, standing } => {
                self.standings.send_modify(|all| match standing {
                    Standing::Pending => _ = all.of_backends.remove(&(frontend, backend.address)),
                    _ => _ = all.of_backends.insert((frontend, backend.address), standing),
                })
            }
            ServiceEvent::Privacy { is_private } => {
                self.standings.send_modify(|all| _ = all.privacy.insert(frontend, is_private));
            }
            _ => {}
        }
    }

    fn tell_observer(&self, change: Change) {
        if let Some(observer) = &self.observer {
            _ = observer.try_send(change);
        }
    }

    fn handle_tor_event(&mut self, event: TorEvent) {
        match event {
            TorEvent::Connected(client) => {
                self.prober.use_tor(client.clone());
                self.tor = Some(client);
            }
            TorEvent::Input(input) => {
                if matches!(input, Input::Network(_) | Input::Disconnected) {
                    self.status_schedule.outdate();
                }
                self.balancer.handle(input, self.clock.now());
            }
        }
    }

    /// An HTTP port that cannot be had holds nothing else back: the same update may take out a dead backend, or a
    /// client who must no longer get in.
    async fn reload(&mut self, update: Update) {
        self.endpoints.follow(update.settings.as_ref().unwrap_or(&self.wanted)).await;
        self.metrics.count_reload(update.problem.as_deref().or(self.endpoints.listen_problem()));
        self.apply(update);
    }

    async fn retry_endpoints(&mut self) {
        self.endpoints.follow(&self.wanted).await;
        self.status_schedule.outdate();
    }

    fn apply(&mut self, Update { settings, problem, join_problem, warnings }: Update) {
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("{warning}");
        }
        if problem != self.settings_problem {
            match &problem {
                Some(problem) => error!("keeping the last good settings: {problem}"),
                None => info!("the settings are good again, and in force"),
            }
            self.settings_problem = problem;
        }
        if join_problem != self.join_problem {
            if let Some(problem) = &join_problem {
                warn!("{problem}");
            }
            self.join_problem = join_problem;
        }
        if let Some(wanted) = settings {
            changes::log(&self.wanted, &wanted);
            self.balancer.configure(&wanted, self.clock.now());
            self.standings.send_modify(|standings| {
                let is_wanted =
                    |frontend| wanted.services.iter().any(|service| service.key.address() == frontend);
                standings.of_backends.retain(|(frontend, _), _| is_wanted(*frontend));
                standings.privacy.retain(|frontend, _| is_wanted(*frontend));
            });
            self.digest = Digest::of(&wanted);
            self.wanted = wanted;
            self.warnings = warnings;
            self.tell_observer(Change::NewWantedState);
        }
        self.systemd.ready();
        self.status_schedule.outdate();
    }

    fn renew_status_line(&mut self) {
        let began = Instant::now();
        self.systemd.status(status_line(&self.report()));
        self.status_schedule.renewed(began);
    }

    fn answer(&self, question: Question) {
        match question {
            Question::Alive(reply) => _ = reply.send(()),
            Question::TorAnswers(reply) => {
                _ = reply.send(self.tor.as_ref().is_some_and(Client::is_connected))
            }
            Question::Report(reply) => _ = reply.send(self.report()),
        }
    }

    fn report(&self) -> Report {
        Report {
            balancer: self.balancer.snapshot(self.clock.now()),
            digest: self.digest,
            overrides_file: self.wanted.overrides_file.clone(),
            settings_problem: self.settings_problem.clone(),
            join_problem: self.join_problem.clone(),
            listen_problem: self.endpoints.listen_problem().map(str::to_owned),
            controller: self.controller.as_ref().map(|state| state.borrow().clone()),
        }
    }
}
