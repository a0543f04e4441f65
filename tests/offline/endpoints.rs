//! An HTTP port or a status socket that cannot be had for a while.

use std::net::TcpListener;

use crate::support::daemon::Http;
use crate::support::process::free_port;
use crate::support::scene::Scene;
use crate::support::wait_until;

#[test]
fn a_port_that_is_taken_holds_back_no_other_setting_and_is_opened_once_it_is_free() {
    let scene = Scene::new(2);
    let config = |listen: &str, backends: usize| {
        let services = scene.install.config_text(&[(&scene.key, &scene.addresses()[..backends])]);
        scene.install.write("config.yaml", &format!("listen: {listen}\n{services}"));
    };
    config("127.0.0.1:0", 1);
    let daemon = scene.start();
    scene.await_only(&[0]);
    let old_port = Http::of(&daemon);

    let new_port = Http(format!("127.0.0.1:{}", free_port()));
    let taken = TcpListener::bind(&new_port.0).unwrap();
    config(&new_port.0, 2);
    scene.await_only(&[0, 1]);
    daemon.await_log("every other setting applies: cannot listen on", 1, 30);
    let (code, table) = scene.install.run(&["status"]);
    assert!(code == 1 && table.contains("the HTTP port stays as it was"), "{table}");
    assert!(!table.contains("last good settings") && !daemon.log().contains("last good settings"));
    assert_eq!(old_port.metric("config_ok", ""), 0.0);

    drop(taken);
    daemon.await_log(&format!("on http://{}", new_port.0), 1, 60);
    assert_eq!(new_port.metric("config_ok", ""), 1.0);
    daemon.assert_logged("cannot listen on", 1);
}

#[test]
fn the_status_socket_is_opened_once_its_folder_is_there() {
    let scene = Scene::new(1);
    let elsewhere = crate::support::scratch();
    let socket = elsewhere.path().join("later/status");
    let mut command = scene.install.daemon(&scene.tor.socket());
    let daemon = scene.install.spawn(command.env("ONIONBALANCE_STATUS_SOCKET_LOCATION", &socket));
    daemon.await_log("going on without the status socket", 1, 30);
    std::fs::create_dir(socket.parent().unwrap()).unwrap();
    let status = ["status", "--status-socket", socket.to_str().unwrap()];
    wait_until("a healthy status", 60, || scene.install.run(&status).0 == 0);
}
