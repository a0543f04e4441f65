//! Logging in to real tor's control port, by cookie and by password.

use std::fs;
use std::process::Command;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::{free_port, run};

pub fn every_way_of_authenticating_works(network: &Network) {
    const PASSWORD: &str = "pass word \"ü\" \\";
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    let succeeds = |command: &mut Command, endpoint: &str| {
        let daemon = install.spawn(command);
        daemon.await_log("connected to tor", 1, 60);
        assert!(daemon.log().lines().any(|line| line.contains("connected") && line.ends_with(endpoint)));
    };
    let fails = |command: &mut Command, message: &str| {
        let mut daemon = install.spawn(command);
        assert_eq!(daemon.exit_status().code(), Some(1));
        assert!(daemon.log().contains(message) && !daemon.log().contains(PASSWORD), "{}", daemon.log());
    };

    // The socket comes first, and TCP only without it.
    let port = free_port().to_string();
    let tor = network.start("cookie", &format!("CookieAuthentication 1\nControlPort 127.0.0.1:{port}"));
    succeeds(&mut install.daemon(&tor.socket()), "/control");
    succeeds(install.daemon(&tor.socket()).args(["-p", &port]), "/control");
    succeeds(install.daemon(&install.path("absent")).args(["-i", "localhost", "-p", &port]), &port);

    fs::rename(tor.dir.join("control_auth_cookie"), install.path("moved")).unwrap();
    install.write("wrong", &"x".repeat(32));
    fails(&mut install.daemon(&tor.socket()), "control_auth_cookie: it does not exist");
    fails(install.daemon(&tor.socket()).args(["--tor-cookie-file", "wrong"]), "is not this tor's");
    succeeds(install.daemon(&tor.socket()).args(["--tor-cookie-file", "moved"]), "/control");

    let hash = run(Command::new("tor").args(["--quiet", "--hash-password", PASSWORD]));
    let tor = network.start("password", &format!("HashedControlPassword {hash}"));
    install.write("password", &format!("{PASSWORD}\r\n"));
    succeeds(install.daemon(&tor.socket()).args(["--tor-password-file", "password"]), "/control");
    succeeds(install.daemon(&tor.socket()).env("ONIONBRAID_TOR_PASSWORD", PASSWORD), "/control");
    fails(install.daemon(&tor.socket()).args(["--tor-password-file", "wrong"]), "tor refused the password");
    fails(&mut install.daemon(&tor.socket()), "asks for a control password");
}
