//! Files that a script keeps rewriting, beside thousands that nobody touches.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use notify::event::AccessKind;
use notify::{Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::{Process, Signal};
use crate::support::scene::Scene;
use crate::support::scratch;

/// Services with a key and a list each. Only the first has backends, and they are named `first` and `last`.
fn many_services(count: usize) -> (Scene, Process) {
    let scene = Scene::new(4);
    let mut config = "services:\n".to_owned();
    for number in 0..count {
        scene.install.write(&format!("etc/{number}.list"), "# none yet\n");
        KeyFile::new(KeyFormat::Pem).write(&scene.install.path(&format!("etc/{number}.key")));
        config += &format!("- {{key: {number}.key, instances-from: {number}.list}}\n");
    }
    scene.install.write("etc/0.list", &(line(&scene, 0, "first") + &line(&scene, 1, "last")));
    scene.install.write("etc/config.yaml", &config);
    let daemon =
        scene.install.spawn(scene.install.daemon(&scene.tor.socket()).args(["-c", "etc/config.yaml"]));
    daemon.await_log("connected to tor", 1, 60);
    (scene, daemon)
}

fn line(scene: &Scene, backend: usize, name: &str) -> String {
    format!("{} {name}\n", scene.addresses()[backend])
}

/// Runs a step 20 times a second until it is dropped.
struct Script {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Script {
    fn start(mut step: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        step();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(45)) == Err(RecvTimeoutError::Timeout) {
                step();
            }
        });
        Self { stop, thread: Some(thread) }
    }

    /// Writes the file in place, in two halves that are each valid.
    fn rewriting(path: PathBuf, text: String) -> Self {
        Self::start(move || write_in_halves(&mut File::create(&path).unwrap(), &text))
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().unwrap().join();
    }
}

fn write_in_halves(file: &mut File, text: &str) {
    let middle = text[..text.len() * 2 / 3].rfind('\n').unwrap() + 1;
    file.write_all(&text.as_bytes()[..middle]).unwrap();
    // The slow writer that is under test, not a wait for the daemon.
    thread::sleep(Duration::from_millis(5));
    file.write_all(&text.as_bytes()[middle..]).unwrap();
}

/// A change to another list applies, and so does SIGHUP. Nothing half-written does.
#[track_caller]
fn assert_others_go_on(scene: &Scene, daemon: &Process) {
    scene.install.write("etc/1.list", &line(scene, 2, "edited"));
    daemon.await_log("added backend edited", 1, 10);

    // Through a second name the file changes with no event in any watched folder.
    let elsewhere = scratch();
    fs::hard_link(scene.install.path("etc/2.list"), elsewhere.path().join("link")).unwrap();
    fs::write(elsewhere.path().join("link"), line(scene, 3, "unannounced")).unwrap();
    daemon.signal(Signal::HUP);
    daemon.await_log("added backend unannounced", 1, 10);

    let log = daemon.log();
    assert!(!log.contains("removed") && !log.contains("keeping the last good"), "{log}");
}

fn text_of(scene: &Scene, name: &str) -> String {
    fs::read_to_string(scene.install.path(name)).unwrap()
}

#[test]
fn a_list_that_is_rewritten_all_the_time_holds_up_neither_itself_nor_others() {
    let (scene, daemon) = many_services(2000);
    let text = text_of(&scene, "etc/0.list") + &line(&scene, 2, "busy");
    let _script = Script::rewriting(scene.install.path("etc/0.list"), text);
    daemon.await_log("added backend busy", 1, 10);
    assert_others_go_on(&scene, &daemon);
}

#[test]
fn a_config_that_is_rewritten_all_the_time_holds_up_neither_itself_nor_others() {
    let (scene, daemon) = many_services(2000);
    let instances = format!("key: 5.key, instances: [{{address: {}, name: busy}}]", scene.addresses()[0]);
    let text = text_of(&scene, "etc/config.yaml").replacen("key: 5.key", &instances, 1);
    let _script = Script::rewriting(scene.install.path("etc/config.yaml"), text);
    daemon.await_log("added backend busy", 1, 10);
    assert_others_go_on(&scene, &daemon);
}

#[test]
fn a_list_that_is_held_open_holds_up_no_other() {
    let (scene, daemon) = many_services(3);
    let text = text_of(&scene, "etc/0.list");
    let mut file = File::create(scene.install.path("etc/0.list")).unwrap();
    let _script = Script::start(move || {
        file.set_len(0).unwrap();
        file.rewind().unwrap();
        write_in_halves(&mut file, &text);
    });
    assert_others_go_on(&scene, &daemon);
}

#[test]
fn a_file_that_is_held_open_holds_up_no_other_in_its_folder() {
    let scene = Scene::new(4);
    let config = scene.install.config_text(&[(&scene.key, &[])]);
    scene.install.write("config.yaml", &format!("{config}  instances-from: lists\n"));
    scene.install.write("lists/old", &line(&scene, 0, "old"));
    let daemon = scene.start();
    scene.await_only(&[0]);
    let open = [("lists/old", 1), ("lists/new", 2)].map(|(name, backend)| {
        let mut file = File::create(scene.install.path(name)).unwrap();
        file.write_all(line(&scene, backend, "unfinished").as_bytes()).unwrap();
        file
    });
    scene.install.write("lists/other", &line(&scene, 3, "other"));
    daemon.await_log("added backend other", 1, 10);
    scene.await_only(&[0, 3]);
    drop(open);
    scene.await_only(&[1, 2, 3]);
}

#[test]
fn only_the_files_that_change_are_read_again() {
    let (scene, daemon) = many_services(50);
    let (sender, events) = mpsc::channel();
    let config = Config::default().with_event_kinds(EventKindMask::ACCESS_OPEN);
    let mut watcher = RecommendedWatcher::new(sender, config).unwrap();
    watcher.watch(&scene.install.path("etc"), RecursiveMode::NonRecursive).unwrap();

    scene.install.write("etc/1.list", &line(&scene, 2, "listed"));
    daemon.await_log("added backend listed", 1, 30);
    let instances = format!("key: 5.key, instances: [{{address: {}, name: inline}}]", scene.addresses()[0]);
    scene
        .install
        .write("etc/config.yaml", &text_of(&scene, "etc/config.yaml").replacen("key: 5.key", &instances, 1));
    daemon.await_log("added backend inline", 1, 30);
    scene.install.write("etc/end", "");

    let mut opened = BTreeSet::new();
    while !opened.contains("end") {
        let event = events.recv_timeout(Duration::from_secs(30)).unwrap().unwrap();
        if matches!(event.kind, EventKind::Access(AccessKind::Open(_))) && event.paths[0].is_file() {
            opened.insert(event.paths[0].file_name().unwrap().to_string_lossy().into_owned());
        }
    }
    assert_eq!(Vec::from_iter(opened), ["1.list", "config.yaml", "end"]);
}
