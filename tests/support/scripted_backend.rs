//! A backend's end of the join connection, with no tor behind it. It says what the test tells it to.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{sleep, spawn};
use std::time::Duration;

use data_encoding::BASE64;
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};

use super::join_wire::answer;
use super::synthetic::{identity, seed};
use super::wait_until;

/// It stops listening when it is dropped.
pub struct ScriptedBackend {
    state: Arc<Mutex<State>>,
    address: SocketAddr,
}

pub struct State {
    pub secret: String,
    pub welcome: Value,
    /// Signs the `proof` that is added to each announcement. With `None`, none is added.
    pub key: Option<SigningKey>,
    /// While it is `None`, the backend is silent on the connections that it has, and on new ones.
    pub announcement: Option<Value>,
    /// One for each connection that has been opened.
    pub hellos: Vec<Value>,
    pub open_connections: usize,
    pub last_report: Value,
    pub was_told_public: bool,
    ended_connections: usize,
    has_stopped: bool,
}

impl ScriptedBackend {
    /// It is ready, and has the [`identity`] of this number.
    pub fn start(address: SocketAddr, secret: &str, number: u64, name: &str) -> Self {
        let backend = identity(number).address();
        let state = Arc::new(Mutex::new(State {
            secret: secret.to_owned(),
            welcome: json!({"version": 1, "backend": {"address": backend.to_string(), "name": name}}),
            key: Some(SigningKey::from_bytes(&seed(number))),
            announcement: Some(json!({"state": "ready", "uploads": []})),
            hellos: Vec::new(),
            open_connections: 0,
            last_report: Value::Null,
            was_told_public: false,
            ended_connections: 0,
            has_stopped: false,
        }));
        let listener = TcpListener::bind(address).unwrap();
        let shared = state.clone();
        spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.lock().unwrap().has_stopped {
                    return;
                }
                let shared = shared.clone();
                spawn(move || converse(stream, &shared));
            }
        });
        Self { state, address }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn announce(&self, state: &str) {
        self.state().announcement = Some(json!({"state": state, "uploads": []}));
    }

    #[track_caller]
    pub fn await_standing(&self, standing: &str) {
        wait_until(&format!("the report {standing}"), 90, || {
            self.state().last_report["standing"] == standing
        });
    }
}

impl State {
    /// Ends the connections that are open.
    pub fn hang_up(&mut self) {
        self.ended_connections = self.hellos.len();
    }

    fn attested(&self, to_sign: &[u8]) -> Option<Value> {
        let mut announcement = self.announcement.clone()?;
        if let Some(key) = &self.key {
            announcement["proof"] = BASE64.encode(&key.sign(to_sign).to_bytes()).into();
        }
        Some(announcement)
    }
}

impl Drop for ScriptedBackend {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            state.has_stopped = true;
        }
        _ = TcpStream::connect(self.address);
    }
}

fn converse(stream: TcpStream, state: &Arc<Mutex<State>>) {
    let lock = || state.lock().unwrap();
    let secret = lock().secret.clone();
    let welcome = lock().welcome.clone();
    let Some((mut wire, hello)) = answer(stream, &secret, &welcome) else { return };
    let number = lock().hellos.len();
    lock().hellos.push(hello);
    lock().open_connections += 1;

    let mut input = wire.clone();
    let shared = state.clone();
    let listener = spawn(move || {
        while let Some(report) = input.hear() {
            let mut state = shared.lock().unwrap();
            state.was_told_public |= report["private"] == false;
            state.last_report = report;
        }
    });
    while !listener.is_finished() && !lock().has_stopped && number >= lock().ended_connections {
        let announcement = lock().attested(&wire.to_sign);
        if let Some(announcement) = announcement {
            _ = wire.say(&announcement);
        }
        sleep(Duration::from_millis(100));
    }
    wire.close();
    lock().open_connections -= 1;
}
