//! A pod's config: its key and the object's annotation. Each keeps its last good value by itself, so a broken
//! annotation or Secret does not hold back a change of backends.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use kube::Client;
use tokio::sync::{Notify, watch};

use super::object::{self, KIND, Object, ObjectState, ObjectView};
use super::status::StatusProvider;
use crate::config::{ANNOTATION, Annotation, ConfigError, Source, Warnings, parse_address};
use crate::crypto::{FrontendKey, OnionAddress};
use crate::discovery::api_server::connect;
use crate::discovery::beside_key::{Examined, examine};
use crate::discovery::disk::{Cause, Disk, Failure};
use crate::discovery::feed::{Feed, Update};
use crate::discovery::follow::{ConfigSource, follow};
use crate::discovery::input::Inputs;
use crate::discovery::keys::Keys;
use crate::discovery::resolver::Resolver;
use crate::discovery::watch::Watch;

/// What the command line says.
pub struct Pod {
    pub name: String,
    pub namespace: String,
    pub key: PathBuf,
    /// Wins over the annotation's.
    pub status_config_map: Option<String>,
    pub allows_direct_checks: bool,
}

/// The object that the daemon reports on.
pub struct Subject {
    pub client: Client,
    pub name: String,
    pub namespace: String,
    /// `None` while the object does not exist, or has not been seen.
    pub present: watch::Receiver<Option<Present>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Present {
    pub uid: String,
    /// The service that the object stands for.
    pub frontend: OnionAddress,
    pub status_config_map: Option<String>,
    pub faults: Vec<Fault>,
}

/// Something wrong with the object or the Secret, worth an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

/// Fails if the key is broken now, or there is no cluster to ask. Whatever the API server does is outlasted.
pub async fn start(pod: Pod) -> Result<(Feed, Subject), Box<dyn Error>> {
    let mut disk = Disk::new(Some(Watch::new()));
    let mut keys = Keys::default();
    let (key, inputs) = disk.track(|disk| read_key(&pod, &mut keys, disk));
    let key = key.map_err(|failure| ConfigError(failure.message))?;
    disk.end_pass();
    let client = connect().await?;

    let wake = Arc::new(Notify::new());
    let (latest_sender, latest) = watch::channel(ObjectView::default());
    tokio::spawn(object::follow(
        client.clone(),
        pod.namespace.clone(),
        pod.name.clone(),
        latest_sender,
        wake.clone(),
    ));

    let (in_use, view) = watch::channel(ObjectView::default());
    let mut resolver = Resolver::default();
    resolver.providers.insert(Source::BalancedService, Box::new(StatusProvider { view }));

    let (reporter, present) = watch::channel(None);
    let subject = Subject { client, name: pod.name.clone(), namespace: pod.namespace.clone(), present };
    let config = PodConfig {
        pod,
        latest,
        in_use,
        keys,
        inputs,
        key,
        last_good: None,
        resolver,
        present: None,
        reporter,
    };
    let (feed, outlet) = Feed::new(Update::default());
    tokio::spawn(follow(config, disk, wake, outlet));
    Ok((feed, subject))
}

fn read_key(pod: &Pod, keys: &mut Keys, disk: &mut Disk) -> Result<Arc<FrontendKey>, Failure> {
    // Every file of a Secret is 0644, and a pod has no other users, so the warning about that is dropped.
    keys.lend(disk, |keys| keys.frontend_key(&pod.key, &mut Warnings::default()).map_err(ConfigError))
}

struct PodConfig {
    pod: Pod,
    latest: watch::Receiver<ObjectView>,
    /// What the provider sees, so that the annotation and the backends come from one version of the object.
    in_use: watch::Sender<ObjectView>,
    keys: Keys,
    /// Held so that they stay watched.
    inputs: Inputs,
    key: Arc<FrontendKey>,
    last_good: Option<GoodAnnotation>,
    resolver: Resolver,
    /// Goes to `reporter` once the daemon has the update.
    present: Option<Present>,
    reporter: watch::Sender<Option<Present>>,
}

struct GoodAnnotation {
    /// Kept since the client keys that it names may change under it.
    text: String,
    parsed: Annotation,
    warnings: Warnings,
}

impl ConfigSource for PodConfig {
    fn update(&mut self, disk: &mut Disk) -> Update {
        let view = self.latest.borrow().clone();
        self.in_use.send_replace(view.clone());

        let mut errors = Vec::new();
        let (warnings, inputs) = disk.track(|disk| self.configure(&view.state, disk, &mut errors));
        self.inputs = inputs;
        self.keys.drop_unused();
        let mut resolved = self.resolver.resolve(disk, &warnings);

        self.present = None;
        if let ObjectState::Present(object) = &view.state {
            let fault = |reason, message: &String| Fault { reason, message: message.clone() };
            let mismatch = hostname_mismatch(object, &self.key.address());
            let skipped = resolved.warnings.skipped_backends();
            let invalid = errors.iter().chain(resolved.warnings.of_settings());
            let mut faults = Vec::new();
            faults.extend(mismatch.iter().map(|message| fault("HostnameMismatch", message)));
            faults.extend(skipped.iter().map(|message| fault("BackendSkipped", message)));
            faults.extend(invalid.map(|message| fault("InvalidConfig", message)));
            if let Some(mismatch) = mismatch {
                resolved.warnings.push(mismatch);
            }
            let annotated = self.last_good.as_ref().and_then(|good| good.parsed.status_config_map.clone());
            self.present = Some(Present {
                uid: object.uid.clone(),
                frontend: self.key.address(),
                status_config_map: self.pod.status_config_map.clone().or(annotated),
                faults,
            });
        }
        resolved.into_update(&errors)
    }

    fn delivered(&mut self) {
        if *self.reporter.borrow() != self.present {
            self.reporter.send_replace(self.present.clone());
        }
    }
}

impl PodConfig {
    /// Gives the resolver the newest config that can be had, and returns its warnings.
    fn configure(&mut self, state: &ObjectState, disk: &mut Disk, errors: &mut Vec<String>) -> Warnings {
        match read_key(&self.pod, &mut self.keys, disk) {
            Ok(key) => self.key = key,
            Err(failure) => errors.push(failure.message),
        }
        let mut warnings = Warnings::default();
        match state {
            ObjectState::NotKnownYet => {}
            ObjectState::Absent => {
                let Pod { name, namespace, .. } = &self.pod;
                warnings.push(format!(
                    "{KIND} {namespace}/{name} does not exist; publishing nothing until it does"
                ));
                self.last_good = None;
                self.resolver.configure(Examined::default());
            }
            ObjectState::Present(object) => {
                let mut may_restrict = object.strays.iter().any(|stray| stray.may_restrict);
                errors.extend(object.strays.iter().map(|stray| stray.message.clone()));
                if let Err(failure) = self.adopt(&object.annotation, disk) {
                    may_restrict |=
                        failure.cause == Cause::Broken && Annotation::may_restrict(&object.annotation);
                    self.fall_back(failure.cause, disk);
                    errors.push(failure.message);
                }
                if let Some(good) = &self.last_good {
                    warnings.extend(&good.warnings);
                    let annotation = self.made_safe(good.parsed.clone(), may_restrict, errors);
                    let mut config = annotation.config(self.key.clone(), &self.pod.name);
                    for service in &mut config.services {
                        service.options.key_path = Some(self.pod.key.clone());
                    }
                    self.resolver.configure(examine(config));
                }
            }
        }
        warnings
    }

    /// The rest of it stays in force, since it may have clients and drains.
    fn made_safe(
        &self,
        mut annotation: Annotation,
        may_restrict: bool,
        errors: &mut Vec<String>,
    ) -> Annotation {
        if may_restrict && annotation.close() {
            errors.push(format!(
                "the service is closed to everyone, since something on its object looks meant to make it private; mend \
                 that, and write `authorized-clients: .` or `public: true` in the annotation {ANNOTATION}"
            ));
        }
        if !self.pod.allows_direct_checks && annotation.remove_direct_checks() {
            errors.push(format!(
                "the annotation {ANNOTATION}: no direct check is made, since it could be aimed at anything that the \
                 pod reaches; remove `via: direct` and each `check-address`, or give the daemon --allow-direct-checks \
                 or ONIONBRAID_ALLOW_DIRECT_CHECKS=true"
            ));
        }
        annotation
    }

    /// Makes `text` the last good annotation, if it is good.
    fn adopt(&mut self, text: &str, disk: &mut Disk) -> Result<(), Failure> {
        let folder = self.pod.key.parent().unwrap_or(&self.pod.key);
        let mut warnings = Warnings::default();
        let parsed = self.keys.lend(disk, |keys| Annotation::parse(text, folder, keys, &mut warnings))?;
        self.last_good = Some(GoodAnnotation { text: text.to_owned(), parsed, warnings });
        Ok(())
    }

    fn fall_back(&mut self, cause: Cause, disk: &mut Disk) {
        let text = match &self.last_good {
            Some(good) => good.text.clone(),
            // The defaults are no stand-in for an annotation that can be read in a moment.
            None if cause == Cause::Broken => String::new(),
            None => return,
        };
        // If this fails too, what was last made of it stays.
        _ = self.adopt(&text, disk);
    }
}

fn hostname_mismatch(object: &Object, frontend: &OnionAddress) -> Option<String> {
    let hostname = object.hostname.as_ref()?;
    if parse_address(hostname).as_ref() == Ok(frontend) {
        return None;
    }
    Some(format!(
        "status.hostname is {hostname:.80}, but the key's address is {frontend}; backends accept visitors only for the \
         first, so mend `onionAddress` in the Secret and recreate them"
    ))
}
