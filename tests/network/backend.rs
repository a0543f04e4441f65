//! `onionbraid backend`, as visitors find it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use onionbraid::crypto::OnionAddress;
use rustix::process::{Pid, kill_process};

use crate::spawned_tor::{child_of, is_running};
use crate::support::controller::Controller;
use crate::support::daemon::{Install, binary};
use crate::support::delay::delaying_proxy;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, Tor};
use crate::support::process::{Process, Signal, free_port};
use crate::support::{wait_for, wait_until, web};

/// A backend's machine.
struct Machine {
    install: Install,
    frontend: KeyFile,
}

impl Machine {
    fn new(network: &Network) -> Self {
        let install = Install::empty();
        install.write("torrc", &format!("{}HiddenServiceNumIntroductionPoints 4\n", network.torrc()));
        Self { install, frontend: KeyFile::new(KeyFormat::Pem) }
    }

    fn start(&self, mut command: Command, args: &[&str]) -> Process {
        command.args(["backend", "--torrc", "torrc", "--frontend", &self.frontend.address.to_string()]);
        self.install.spawn(command.args(args))
    }

    /// Returns once the frontend lists `backend`.
    fn balance(&self, network: &Network, backend: OnionAddress) -> (Process, Tor, Install) {
        let tor = network.start("balancer", "");
        let install = Install::new(&[(&self.frontend, &[backend])]);
        let daemon = install.start(&tor.socket());
        wait_until("the backend to be up", 400, || install.states() == "up");
        install.await_confirmed(|_| true);
        (daemon, tor, install)
    }

    fn page(&self, client: &Tor, port: u16) -> Option<String> {
        let host = self.frontend.address.to_string();
        let stream = web::connect_to(10, client.socks_port(), &host, port).ok()?;
        Some(web::exchange(stream, "GET", &host, "/").ok()?.1)
    }

    #[track_caller]
    fn await_page(&self, client: &Tor, port: u16, page: &str) {
        wait_until(&format!("{page:?} on port {port}"), 180, || {
            self.page(client, port).as_deref() == Some(page)
        });
    }
}

fn printed_address(backend: &Process) -> OnionAddress {
    wait_for("the backend's address", 60, || backend.log().lines().find_map(|line| line.parse().ok()))
}

/// The ids of a tor's circuits to its introduction points.
fn introduction_circuits(controller: &mut Controller) -> BTreeSet<String> {
    let circuits = controller.info("circuit-status").unwrap();
    let established = circuits.lines().filter(|line| line.contains("HSSI_ESTABLISHED"));
    established.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

fn serve<S: Read + Write>(page: &'static str, mut accept: impl FnMut() -> S + Send + 'static) {
    std::thread::spawn(move || {
        loop {
            let mut stream = accept();
            web::read_head(&mut stream);
            _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\n{page}");
        }
    });
}

fn serve_at(ip: &str, port: u16, page: &'static str) {
    let listener = TcpListener::bind((ip, port)).unwrap();
    serve(page, move || listener.accept().unwrap().0);
}

pub fn every_kind_of_target_is_served_under_the_frontends_address(network: &Network) {
    let machine = Machine::new(network);
    let [by_address, by_name] = ["by address", "by name"].map(web::App::new);
    let odd_path = machine.install.path("a \"b\" #c\\d\nSocksPort 1 ü");
    let socket = UnixListener::bind(&odd_path).unwrap();
    serve("by socket", move || socket.accept().unwrap().0);

    let ports = [
        format!("--port=80=127.0.0.1:{}", by_address.port),
        format!("--port=81=localhost:{}", by_name.port),
        format!("--port=82=unix:{}", odd_path.display()),
        "--tor-data=odd #1 \"data\"".to_owned(),
    ];
    let backend = machine.start(machine.install.command(), &ports.each_ref().map(String::as_str));
    let address = printed_address(&backend);
    let _balancer = machine.balance(network, address);
    let client = network.client();
    for (port, page) in [(80, "by address"), (81, "by name"), (82, "by socket")] {
        machine.await_page(&client, port, page);
    }
    assert_eq!(client.descriptor(&address).listing.points.len(), 4, "--torrc applies to the service");
}

/// A command that has a hosts file of its own, in a mount namespace, and asks no name server.
fn with_own_hosts(install: &Install) -> Option<Command> {
    const NAMESPACE: [&str; 2] = ["--map-root-user", "--mount"];
    const WITH_OWN_HOSTS: &str =
        r#"mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@""#;
    if !Command::new("unshare").args(NAMESPACE).arg("true").status().is_ok_and(|status| status.success()) {
        crate::support::skip("this user may not make a mount namespace");
        return None;
    }
    install.write("nsswitch.conf", "hosts: files\n");
    install.write("hosts", "");
    let mut command = install.command_for(Path::new("unshare"));
    command.env("RESOLV_MULTI", "on").args(NAMESPACE).args(["sh", "-c", WITH_OWN_HOSTS, "sh"]).arg(binary());
    Some(command)
}

pub fn an_address_that_has_lost_its_name_and_its_application_is_not_forwarded_to(network: &Network) {
    let machine = Machine::new(network);
    let Some(command) = with_own_hosts(&machine.install) else { return };
    let app = web::App::new("page");
    machine.install.write("hosts", "127.0.0.1 app\n");
    let backend = machine.start(command, &["--port", &format!("80=app:{}", app.port)]);
    let address = printed_address(&backend).to_string();
    let client = network.client();
    let is_served = || web::visit(client.socks_port(), &address).is_ok();
    backend.await_log("is ready", 1, 400);
    wait_until("the page", 180, is_served);

    machine.install.write("hosts", "");
    app.stop();
    backend.await_log("forwarding port 80", 2, 60);
    // It stands for whatever is next given that address.
    app.start();
    wait_until("tor to have reloaded", 30, || !is_served());
    machine.install.write("hosts", "127.0.0.1 app\n");
    wait_until("the page", 180, is_served);
}

pub fn a_name_is_waited_for_and_then_followed_with_the_same_points(network: &Network) {
    let machine = Machine::new(network);
    let install = &machine.install;
    let Some(command) = with_own_hosts(install) else { return };
    let port = free_port();
    serve_at("127.0.0.2", port, "first");
    serve_at("127.0.0.4", port, "second");
    let backend = machine.start(command, &["--port", &format!("80=app:{port}")]);

    let address = printed_address(&backend);
    backend.await_log("cannot resolve app", 1, 60);
    assert!(!install.path("tor-data/lock").exists(), "tor has been started");
    install.write("hosts", "127.0.0.2 app\n");
    let _balancer = machine.balance(network, address);
    let regular = network.client();
    machine.await_page(&regular, 80, "first");
    let tor = child_of(&backend);
    let cookie = fs::read(install.path("tor-data/control_auth_cookie")).unwrap();
    let mut controller = Controller::with_cookie(&install.path("tor-data/control"), &cookie).unwrap();
    let points_before = introduction_circuits(&mut controller);

    install.write("hosts", "");
    backend.await_log("still forwarding to 127.0.0.2", 1, 60);
    machine.await_page(&regular, 80, "first");

    // A reload must not meet this. Nothing listens at the first of the two addresses.
    install.write("torrc", "NoSuchOption 1\n");
    install.write("hosts", "127.0.0.3 app\n127.0.0.4 app\n");
    let moved = Instant::now();
    machine.await_page(&regular, 80, "second");
    eprintln!("a visitor reached the new address after {:.1?}", moved.elapsed());
    machine.await_page(&network.client(), 80, "second");
    assert_eq!(child_of(&backend), tor);
    // A new time period may have ended the points of one of tor's two descriptors.
    let kept = introduction_circuits(&mut controller).intersection(&points_before).count();
    assert!(kept >= 4, "{kept} of {points_before:?}");
    backend.assert_logged("forwarding port 80", 2);
}

pub fn the_address_outlasts_restarts_and_its_tor_does_not(network: &Network) {
    let machine = Machine::new(network);
    let install = &machine.install;
    let start = |machine: &Machine| machine.start(install.command(), &["--port", "80"]);
    let mut addresses = Vec::new();
    for signal in [Signal::KILL, Signal::TERM, Signal::INT] {
        let mut backend = start(&machine);
        let address = printed_address(&backend);
        addresses.push(address);
        backend.await_log("Bootstrapped 100%", 1, 180);
        let by_tor = fs::read_to_string(install.path("tor-data/hostname")).unwrap();
        assert_eq!(by_tor.trim(), address.to_string());

        let ob_config = || fs::read_to_string(install.path("tor-data/ob_config")).unwrap();
        let ours = ob_config();
        let of_another_frontend = Machine::new(network);
        let mut intruder = start(&of_another_frontend);
        assert!(!intruder.exit_status().success() && intruder.log().contains("another onionbraid"));
        assert_eq!(ob_config(), ours);

        backend.signal(Signal::HUP);
        backend.await_log("SIGHUP changes nothing", 1, 30);
        let killed = child_of(&backend);
        kill_process(Pid::from_raw(killed as i32).unwrap(), Signal::KILL).unwrap();
        backend.await_log("Bootstrapped 100%", 2, 180);
        let tor = child_of(&backend);
        assert_ne!(tor, killed);

        backend.signal(signal);
        assert_eq!(backend.exit_status().success(), signal != Signal::KILL);
        wait_until("tor to end", 10, || !is_running(tor));
    }
    assert_eq!(addresses, [addresses[0]; 3]);
}

pub fn a_graceful_stop_on_a_slow_link_costs_no_guard(network: &Network) {
    let machine = Machine::new(network);
    let install = &machine.install;
    let link = format!("HTTPSProxy 127.0.0.1:{}", delaying_proxy(Duration::from_millis(25)));
    install.write("torrc", &format!("{}{link}\nLog [guard,circ]info file tor.log\n", network.torrc()));
    let count = |words| fs::read_to_string(install.path("tor.log")).unwrap().matches(words).count();
    let costs = || [count("Recorded failure for"), count("as a confirmed guard")];
    for _ in 0..3 {
        let mut backend = machine.start(install.command(), &["--port", "80"]);
        backend.await_log("is ready", 1, 400);
        let before = costs();
        backend.signal(Signal::TERM);
        assert!(backend.exit_status().success());
        println!("backend: guard failures and confirmations {before:?}, then {:?}", costs());
        assert!(before[1] > 0, "tor's log tells of its guards");
        assert_eq!(costs()[0], before[0], "tor has counted a guard as failed");
    }
}
