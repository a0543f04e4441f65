//! A real name server on loopback, and a way to run a program that asks only that.

use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;
use std::process::Command;

use super::daemon::{Install, binary};
use super::process::{Process, Signal};

/// Its only name.
pub const NAME: &str = "backends.test.";

const NAMESPACE: [&str; 2] = ["--map-root-user", "--mount"];
const WITH_OWN_RESOLVER: &str = r#"mount --bind "$0/resolv.conf" /etc/resolv.conf &&
    mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && exec "$@""#;

pub struct NameServer {
    pub process: Process,
    files: Install,
}

impl NameServer {
    /// `None` if this user may not have port 53, which is the only one that a resolver asks, or a mount namespace.
    pub fn start() -> Option<Self> {
        let ip = Ipv4Addr::new(127, 53, rand::random(), rand::random_range(1..255));
        let may_unshare =
            Command::new("unshare").args(NAMESPACE).arg("true").status().is_ok_and(|it| it.success());
        if !may_unshare || UdpSocket::bind((ip, 53)).is_err() {
            super::skip("a name server needs port 53 and a mount namespace");
            return None;
        }
        let files = Install::empty();
        files.write("resolv.conf", &format!("nameserver {ip}\noptions timeout:1 attempts:1\n"));
        files.write("nsswitch.conf", "hosts: dns\n");
        files.write("hosts", "");
        let mut command = Command::new("dnsmasq");
        command.args("--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/".split(' '));
        command.arg("--bind-interfaces").arg(format!("--listen-address={ip}"));
        command.arg(format!("--addn-hosts={}", files.path("hosts").display()));
        let process = files.spawn(&mut command);
        process.await_log("/hosts", 1, 30);
        Some(Self { process, files })
    }

    pub fn set(&self, addresses: impl IntoIterator<Item = Ipv4Addr>) {
        let lines = addresses.into_iter().map(|ip| format!("{ip} {}\n", NAME.trim_end_matches('.')));
        self.files.write("hosts", &lines.collect::<String>());
        let readings = self.process.log().matches("/hosts").count();
        self.process.signal(Signal::HUP);
        self.process.await_log("/hosts", readings + 1, 30);
    }

    /// The daemon, which knows no other name server.
    pub fn daemon(&self, install: &Install, socket: &Path) -> Command {
        let mut command = install.command_for(Path::new("unshare"));
        command.args(NAMESPACE).args(["sh", "-c", WITH_OWN_RESOLVER]).arg(self.files.path("")).arg(binary());
        command.arg("-s").arg(socket).args(["-p", "0"]);
        command
    }
}
