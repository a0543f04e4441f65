//! What `scripts/test-image` runs. Its argument is the folder of a release.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::net::UdpSocket;
use std::process::Command;
use std::time::Instant;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use support::cluster::{Cluster, mount_secret};
use support::daemon::Install;
use support::keys::{KeyFile, KeyFormat};
use support::network::{Network, Site, Tor, await_listed};
use support::process::{Process, Signal, free_port, run, status_field};
use support::wait_for;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DNS: &str = "127.0.53.1";

fn main() {
    let release = std::env::args().nth(1).expect("run scripts/test-image");
    let files = Install::empty();
    files.write("policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
    // Apart from `files`, whose owner is changed below.
    let store = Install::empty();
    let buildah = |args: &str| {
        let mut command = Command::new("buildah");
        command.arg("--root").arg(store.path("images")).arg("--runroot").arg(store.path("runs"));
        command.args(["--storage-driver", "vfs"]).args(args.split(' ')).current_dir(&release);
        command
    };
    let policy = format!("--signature-policy {}", files.path("policy.json").display());
    for tag in [VERSION, &format!("{VERSION}-tor")] {
        run(&mut buildah(&format!("pull {policy} docker-archive:onionbraid_{tag}_amd64.image.tar")));
    }
    let name = format!("localhost/onionbraid:{VERSION}");
    let image: Value =
        serde_json::from_str(&run(&mut buildah(&format!("inspect --type image {name}")))).unwrap();
    assert_eq!(image["OCIv1"]["config"]["Entrypoint"], json!(["/usr/bin/onionbraid"]));
    let size = fs::metadata(format!("{release}/onionbraid_{VERSION}_amd64.static")).unwrap().len();
    println!("The image loads, and its binary has {:.1} MB.", size as f64 / 1e6);
    assert!(size < 20_000_000);
    // A mounted resolv.conf would not do, since buildah takes the host's in its place about half the time.
    run(&mut buildah(&format!("from {policy} --dns {DNS} --pull-never --name pod {name}")));
    run(&mut buildah(&format!("from {policy} --pull-never --name with-tor {name}-tor")));

    let network = Network::launch();
    let key = KeyFile::new(KeyFormat::Tor);
    let port = free_port();
    network.await_ready(|_| {});
    let sites: Vec<_> = (1..=8).map(|number| network.site(&format!("web{number}"), &[key.address])).collect();
    let _host = network.host(&sites);
    let tor = network.start("balancer", &format!("ControlPort 127.0.0.1:{port}"));
    let cluster = Cluster::launch();
    let client = network.client();
    tor.await_bootstrap();
    for site in &sites {
        client.await_descriptor(&site.address);
    }
    let tenant = cluster.tenant(8);
    tenant.set_backends(sites.iter().map(|site| site.address));

    // What the kubelet would mount and set.
    mount_secret(&files, &key, &[]);
    files.write("account/token", &tenant.token("shop-tor-sa"));
    files.write("account/namespace", &tenant.namespace);
    files.write("account/ca.crt", &fs::read_to_string(cluster.ca()).unwrap());
    fs::create_dir_all(files.path("run/key")).unwrap();
    // The static binary must ask no module that a machine names here.
    files.write("nsswitch.conf", "hosts: module [UNAVAIL=return] dns\n");
    run(Command::new("chown").args(["-R", "1001"]).arg(files.path("")));
    let mounts = [
        ("nsswitch.conf", "/etc/nsswitch.conf:ro"),
        ("run", "/run/onionbalance"),
        ("key", "/run/onionbalance/key:ro"),
        ("account", "/var/run/secrets/kubernetes.io/serviceaccount:ro"),
    ];
    let mounts = mounts.map(|(from, to)| format!("-v {}:{to}", files.path(from).display())).join(" ");
    let in_pod = |args: &str| {
        let api = format!("-e KUBERNETES_SERVICE_HOST=127.0.0.1 -e KUBERNETES_SERVICE_PORT={}", cluster.port);
        buildah(&format!("run --isolation chroot {mounts} {api} pod -- onionbraid {args}"))
    };
    answer_dns();
    let operator = format!("-name shop -namespace {}", tenant.namespace);
    let flags = format!("{operator} -s /none -i tor.test -p {port} --listen 127.0.0.1:0");
    let mut pod = Container(files.spawn(&mut in_pod(&flags)));
    tenant.await_event("Published", "backends: 8", 2);
    client.reach_all(&key.address, &sites);
    println!("It found tor by a DNS name, spoke TLS to the API server, and a client reached all 8 backends.");
    println!("{}", run(&mut in_pod("status")));

    let daemon = pod.daemon_id();
    let status = fs::read_to_string(format!("/proc/{daemon}/status")).unwrap();
    assert!(status.starts_with("Name:\tonionbraid\n") && status_field(&status, "Uid") == 1001.0, "{status}");
    println!("It runs as uid 1001, and peaked at {} KiB resident.", status_field(&status, "VmHWM"));
    let asked = Instant::now();
    pod.signal_daemon(Signal::TERM).unwrap();
    wait_for("the daemon to stop", 5, || fs::metadata(format!("/proc/{daemon}")).err());
    println!("SIGTERM stopped it within {:.0?}.", asked.elapsed());
    assert!(pod.0.exit_status().success());

    let mounts = format!(
        "-v {}:/etc/onionbraid:ro -v {}:/var/lib/onionbraid",
        files.path("etc").display(),
        files.path("lib").display()
    );
    let in_container =
        |args: &str| buildah(&format!("run --isolation chroot {mounts} pod -- onionbraid {args}"));
    operate_from_a_config(&files, in_container, port, &client, &sites[..2]);

    let mount = format!("-v {}:/etc/onionbraid:ro", files.path("own-tor").display());
    let with_tor = |args: &str| buildah(&format!("run --isolation chroot {mount} with-tor -- {args}"));
    run_with_its_own_tor(&files, with_tor, &network, &client);
}

/// The daemon keeps the files of the image's tor where the image has room for them.
fn run_with_its_own_tor(
    files: &Install,
    in_container: impl Fn(&str) -> Command,
    network: &Network,
    client: &Tor,
) {
    let key = KeyFile::new(KeyFormat::Tor);
    let site = network.site("behind the image", &[key.address]);
    let _host = network.host(std::slice::from_ref(&site));
    files.write("own-tor/torrc", &network.torrc());
    files.write("own-tor/config.yaml", &format!("services: [{{key: key, instances: [{}]}}]", site.address));
    key.write(&files.path("own-tor/key"));
    run(Command::new("chown").args(["-R", "1001"]).arg(files.path("own-tor")));
    run(&mut in_container("test -w /var/lib/onionbraid -a -w /var/lib/onionbraid-guards"));
    // Compose starts it through a shell.
    let mut command = in_container("sh -c");
    command.arg("exec onionbraid --spawn-tor --torrc /etc/onionbraid/torrc");
    let mut container = Container(files.spawn(&mut command));
    client.reach_all(&key.address, &[site]);
    println!("The image with tor published a site through its own tor.");
    container.signal_daemon(Signal::TERM).unwrap();
    assert!(container.0.exit_status().success());
}

/// Runs the commands of a deploy as in the Compose file, where the config's folder is read-only.
fn operate_from_a_config(
    files: &Install,
    in_container: impl Fn(&str) -> Command,
    control_port: u16,
    client: &Tor,
    both: &[Site],
) {
    let (only_web1, only_web2) = both.split_at(1);
    let [web1, web2] = [both[0].address, both[1].address];
    let key = KeyFile::new(KeyFormat::Tor);
    let config = format!(
        "overrides: /var/lib/onionbraid/overrides.yaml
status-socket-location: /var/lib/onionbraid/status
services:
- name: shop
  key: shop.key
  instances:
  - {{name: web1, address: {web1}}}
  - {{name: web2, address: {web2}}}
"
    );
    files.write("etc/config.yaml", &config);
    key.write(&files.path("etc/shop.key"));
    fs::create_dir(files.path("lib")).unwrap();
    run(Command::new("chown").args(["-R", "1001"]).arg(files.path("etc")).arg(files.path("lib")));
    let flags = format!("-s /none -i 127.0.0.1 -p {control_port}");
    let mut container = Container(files.spawn(&mut in_container(&flags)));

    // Each step is a command, the number of introduction points that a client then finds, and whose they are.
    let steps = [
        ("wait", 4, both),
        ("drain web1 --wait", 3, only_web2),
        ("undrain web1 --wait", 4, both),
        ("weight web2 0 --wait", 3, only_web1),
        ("withdraw shop --wait", 0, &[]),
        ("withdraw shop --undo --wait", 3, only_web1),
    ];
    for (command, expected, listed) in steps {
        run(&mut in_container(&format!("{command} --timeout 3m")));
        assert_eq!(client.descriptor(&key.address).listing.points.len(), expected, "after `{command}`");
        await_listed(client, &key.address, listed);
        println!("After `{command}`, a client found {expected} introduction points.");
    }
    container.signal_daemon(Signal::TERM).unwrap();
    assert!(container.0.exit_status().success());
}

/// A `buildah run` of the daemon. Killing buildah alone would leave the daemon running.
struct Container(Process);

impl Container {
    fn daemon_id(&self) -> u32 {
        daemon_below(self.0.id())
    }

    fn signal_daemon(&self, signal: Signal) -> rustix::io::Result<()> {
        kill_process(Pid::from_raw(self.daemon_id() as i32).unwrap(), signal)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if self.0.is_running() {
            _ = self.signal_daemon(Signal::KILL);
        }
    }
}

/// Gives every name the address 127.0.0.1, and no other record.
fn answer_dns() {
    let socket = UdpSocket::bind((DNS, 53)).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            let wants_ipv4 = query[..length].ends_with(&[0, 1, 0, 1]);
            // The flags of an answer without error, and then the number of records.
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            reply[7] = wants_ipv4.into();
            if wants_ipv4 {
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1]);
            }
            socket.send_to(&reply, peer).unwrap();
        }
    });
}

fn daemon_below(pid: u32) -> u32 {
    if fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "onionbraid\n") {
        return pid;
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let mut children = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    children.find_map(|list| list.split_whitespace().next()?.parse().ok()).map_or(pid, daemon_below)
}
