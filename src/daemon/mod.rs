//! The one loop that feeds the balancer events and performs its actions.

mod changes;
mod endpoints;
mod signing;
mod systemd;

use std::error::Error;
use std::io;
use std::time::Duration;

pub use endpoints::{Layered, Places};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{error, info, warn};

use self::endpoints::Endpoints;
use self::signing::Signing;
use self::systemd::Systemd;
use crate::balancer::{Action, Balancer};
use crate::clock::Clock;
use crate::config::WantedState;
use crate::control::{self, Access, Client, OwnTor, Supervisor, TorEvent};
use crate::directory::NetworkKind;
use crate::discovery::{Feed, Update};
use crate::health::Prober;
use crate::report::log::{self, Printable};
use crate::report::metrics::Metrics;
use crate::report::{Happening, Observer, Question, Report, Reporter};

pub struct Options {
    pub tor: Tor,
    pub assumed_network: NetworkKind,
    pub places: Places,
    pub observer: Option<Observer>,
}

pub enum Tor {
    Running(Access),
    Own(OwnTor),
}

/// Take these before any slow work, since until then each of the signals kills the process.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    pub fn take() -> io::Result<Self> {
        let [terminate, interrupt, hangup] =
            [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        Ok(Self { terminate: terminate?, interrupt: interrupt?, hangup: hangup? })
    }
}

/// Returns `Ok` when asked to stop.
pub async fn run(options: Options, feed: Feed, mut signals: Signals) -> Result<(), Box<dyn Error>> {
    let (access, mut own_tor) = match options.tor {
        Tor::Running(access) => (access, None),
        Tor::Own(tor) => tor.start().await.map(|supervisor| (tor.access(), Some(supervisor)))?,
    };
    let (tor_event_sender, tor_events) = mpsc::channel(64);
    let mut link = tokio::spawn(control::maintain(access, options.assumed_network, tor_event_sender));
    let result = tokio::select! {
        _ = signals.terminate.recv() => Ok(()),
        _ = signals.interrupt.recv() => Ok(()),
        gave_up = &mut link => Err(gave_up?.into()),
        Some(never) = async { Some(own_tor.as_mut()?.run().await) } => match never {},
        error = serve(options.places, options.observer, feed, tor_events, signals.hangup) => Err(error.into()),
    };
    link.abort();
    Systemd::new().stopping();
    if let Some(stopping) = own_tor.map(Supervisor::stop) {
        stopping.await;
    }
    result.inspect(|()| info!("stopped; published descriptors stay valid for up to three hours"))
}

/// Returns only if it cannot start.
async fn serve(
    places: Places,
    observer: Option<Observer>,
    mut feed: Feed,
    mut tor_events: mpsc::Receiver<TorEvent>,
    mut hangup: Signal,
) -> String {
    let (clock, metrics, (reporter, mut requests)) = (Clock::start(), Metrics::default(), Reporter::new());
    let settings = WantedState::new(Vec::new());
    let (happenings, heard) = mpsc::channel(256);
    match observer {
        Some(start) => start(reporter.clone(), heard),
        None => drop(heard),
    }
    let (probe_sender, mut probe_results) = mpsc::channel(64);
    let prober = Prober::new(probe_sender);
    let mut daemon = Daemon {
        happenings,
        balancer: Balancer::new(&settings, clock.now(), rand::make_rng()),
        endpoints: Endpoints::new(places, reporter, metrics.clone()),
        systemd: Systemd::new(),
        signing: Signing::new(),
        prober,
        clock,
        metrics,
        tor: None,
        settings,
        problem: None,
        warnings: Vec::new(),
    };
    if let Err(error) = daemon.endpoints.apply(feed.first.settings.as_ref().unwrap_or(&daemon.settings)).await
    {
        return error;
    }
    daemon.apply(feed.first);
    let mut last_yield = clock.now().moment;
    loop {
        let more = daemon.work();
        // While events keep coming, nothing below gives the connections and the HTTP port a turn.
        if clock.now().moment >= last_yield + TURN {
            tokio::task::yield_now().await;
            last_yield = clock.now().moment;
        }
        tokio::select! {
            Some(event) = tor_events.recv() => daemon.hear(event),
            Some(result) = probe_results.recv() => daemon.balancer.handle(result, clock.now()),
            Some(update) = feed.updates.recv() => daemon.reload(update).await,
            Some(question) = requests.recv() => match question {
                Question::Report(reply) => drop(reply.send(daemon.report())),
                Question::Alive(reply) => _ = reply.send(()),
            },
            _ = hangup.recv() => {
                info!("SIGHUP: reading the settings again");
                daemon.systemd.reloading();
                feed.reread.notify_one();
            }
            () = daemon.systemd.feed_watchdog() => {}
            () = std::future::ready(()), if more => {}
            () = clock.sleep_until(daemon.balancer.deadline()), if !more => {}
        }
    }
}

struct Daemon {
    balancer: Balancer,
    clock: Clock,
    tor: Option<Client>,
    signing: Signing,
    prober: Prober,
    endpoints: Endpoints,
    metrics: Metrics,
    systemd: Systemd,
    happenings: mpsc::Sender<Happening>,
    settings: WantedState,
    /// Those of the last update, so that the log has each only once.
    problem: Option<String>,
    warnings: Vec<String>,
}

impl Daemon {
    /// Does a few milliseconds' worth at most, and returns whether there may be more.
    fn work(&mut self) -> bool {
        let mut now = self.clock.now();
        let end = now.moment + TURN;
        while now.moment < end {
            match (self.balancer.poll(now), &self.tor) {
                (None, _) if self.balancer.deadline().is_none_or(|deadline| deadline > now.moment) => {
                    return false;
                }
                (Some(Action::Report(notice)), _) => {
                    log::notice(&notice);
                    self.metrics.count(&notice);
                    if !notice.is_routine() {
                        _ = self.happenings.try_send(Happening::Notice(notice));
                    }
                }
                (Some(Action::Fetch { address, hsdir }), Some(tor)) => tor.fetch(address, hsdir),
                (Some(Action::Upload(order)), Some(tor)) => self.signing.sign_and_upload(order, tor.clone()),
                (Some(Action::Probe(probe)), _) => self.prober.start(probe),
                _ => {}
            }
            now = self.clock.now();
        }
        true
    }

    fn hear(&mut self, event: TorEvent) {
        match event {
            TorEvent::Connected(client) => {
                self.prober.use_tor(client.clone());
                self.tor = Some(client);
            }
            TorEvent::Input(input) => self.balancer.handle(input, self.clock.now()),
        }
    }

    async fn reload(&mut self, mut update: Update) {
        if let Err(problem) = self.endpoints.apply(update.settings.as_ref().unwrap_or(&self.settings)).await {
            update.problem.get_or_insert(problem);
        }
        self.metrics.count_reload(update.problem.as_deref());
        self.apply(update);
    }

    fn apply(&mut self, Update { settings, problem, warnings }: Update) {
        warnings
            .iter()
            .filter(|warning| !self.warnings.contains(warning))
            .for_each(|warning| warn!("{warning}"));
        match &problem {
            _ if problem == self.problem => {}
            Some(problem) => error!("keeping the last good settings: {problem}"),
            None => info!("the settings are good again, and in force"),
        }
        if let Some(settings) = settings {
            changes::describe(&self.settings, &settings).iter().for_each(|change| info!("{change}"));
            self.balancer.configure(&settings, self.clock.now());
            (self.settings, self.warnings) = (settings, warnings);
            _ = self.happenings.try_send(Happening::Reconfigured);
        }
        self.systemd.ready(&match &problem {
            Some(problem) => format!("Keeping the last good settings: {}", Printable(problem)),
            None => format!("Services: {}", self.settings.services.len()),
        });
        self.problem = problem;
    }

    fn report(&self) -> Report {
        Report { balancer: self.balancer.snapshot(self.clock.now()), config_problem: self.problem.clone() }
    }
}

const TURN: Duration = Duration::from_millis(2);
