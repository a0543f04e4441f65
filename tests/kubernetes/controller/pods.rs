//! Stands in for a kubelet and a backend: a real Pod object from the Deployment's template, and a join port on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU64, Ordering};

use onionbraid::clock;
use onionbraid::crypto::{JoinSecrets, OnionAddress};
use onionbraid::join::{self, Announcement, Report, State};
use serde_json::json;
use tokio::sync::watch;

use super::site::{Service, entry, flag};
use crate::support::synthetic::{Backend, identity};

/// It stops answering when it is dropped.
pub struct Pod {
    pub backend: Backend,
    pub path: String,
    state: watch::Sender<State>,
}

impl Pod {
    /// The site's tor can fetch its descriptor. Its namespace admits only what passes the restricted profile.
    pub fn run(service: &Service) -> Self {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let site = service.site;
        let deployment = service.await_deployment_where("any size", |_| true);
        let backend = Backend::new(number, clock::wall());
        site.tor.state().serve(&backend);

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let name = format!("pod-{number}");
        let mut pod = deployment["spec"]["template"].clone();
        pod["metadata"]["name"] = json!(name);
        pod["spec"]["containers"][0]["ports"][0]["containerPort"] =
            json!(listener.local_addr().unwrap().port());
        let secret_name = pod["spec"]["volumes"][1]["secret"]["secretName"].as_str().unwrap();
        let secret =
            entry(&site.api.get(&site.own_path(&format!("secrets/{secret_name}"))), "join.secret").unwrap();
        let port = JoinPort {
            frontend: flag(&deployment, "frontend")[0].parse().unwrap(),
            number,
            name: name.clone(),
            secrets: JoinSecrets::parse(str::from_utf8(&secret).unwrap()).unwrap(),
        };
        let state = watch::Sender::new(State::Ready);
        let states = state.subscribe();
        std::thread::spawn(move || port.serve(listener, states));

        site.api.create(&site.own_path("pods"), &pod);
        let path = site.own_path(&format!("pods/{name}"));
        let status = json!({"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
        site.api.patch(&format!("{path}/status"), &json!({"status": status}));
        Self { backend, path, state }
    }

    pub fn announce(&self, state: State) {
        self.state.send_replace(state);
    }
}

#[derive(Clone)]
struct JoinPort {
    frontend: OnionAddress,
    number: u64,
    name: String,
    secrets: JoinSecrets,
}

impl JoinPort {
    fn serve(self, listener: TcpListener, mut states: watch::Receiver<State>) {
        listener.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            loop {
                tokio::select! {
                    accepted = listener.accept() => {
                        tokio::spawn(self.clone().converse(accepted.unwrap().0, states.clone()));
                    }
                    changed = states.changed() => if changed.is_err() { return },
                }
            }
        });
    }

    async fn converse(self, stream: tokio::net::TcpStream, states: watch::Receiver<State>) {
        let key = identity(self.number);
        let Ok((channel, _, prover)) =
            join::accept(stream, &self.secrets, &[self.frontend], &key, &self.name).await
        else {
            return;
        };
        let secrets = watch::Sender::new(self.secrets);
        let say = |state: &State| {
            prover.attest(Announcement { state: *state, uploads: Vec::new(), frontends: None })
        };
        channel.converse(secrets.subscribe(), states, say, |_: Report| Ok(())).await;
    }
}
