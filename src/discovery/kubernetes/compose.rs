//! Joins the object, its annotation and the key into settings. Each keeps its last good value by itself, so a
//! broken annotation or Secret does not hold back a change of backends.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::api::{KIND, Seen, Sighting};
use super::object::Object;
use super::{Fault, Pod, Present};
use crate::config::{Annotation, ConfigError, Reading, Restrictions, Stamp, WantedService, WantedState};
use crate::crypto::FrontendKey;
use crate::discovery::Update;

type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

pub(super) struct Composer {
    pod: Pod,
    key: Arc<FrontendKey>,
    /// The last good one, as text, since the files that it names and the backends may change under it.
    annotation: Option<String>,
    in_force: Restrictions,
}

pub(super) struct Composition {
    pub update: Update,
    pub present: Option<Present>,
    pub stamps: Stamps,
}

impl Composer {
    pub fn new(pod: Pod) -> Result<(Self, Stamps), ConfigError> {
        let mut reading = Reading::default();
        let key = Arc::new(reading.key(&pod.key)?);
        Ok((Self { pod, key, annotation: None, in_force: Restrictions::default() }, reading.paths))
    }

    pub fn compose(&mut self, sighting: &Sighting) -> Composition {
        let (mut reading, mut errors) = (Reading::default(), Vec::new());
        match reading.key(&self.pod.key) {
            Ok(key) => self.key = Arc::new(key),
            Err(error) => errors.push(error.0),
        }
        let (settings, present) = match &sighting.last {
            Seen::NotYet => (None, None),
            Seen::Absent => {
                let Pod { name, namespace, .. } = &self.pod;
                reading.warn(|| {
                    format!("{KIND} {namespace}/{name} does not exist; publishing nothing until it does")
                });
                self.annotation = None;
                (Some(WantedState::new(Vec::new())), None)
            }
            Seen::Present(object) => {
                let (settings, present) = self.with_object(object, &mut reading, &mut errors);
                (settings, Some(present))
            }
        };
        if let Some(settings) = &settings {
            self.in_force = Restrictions::of(settings);
        }
        errors.extend(sighting.trouble.clone());
        let problem = (!errors.is_empty()).then(|| errors.join("; and "));
        Composition {
            update: Update { settings, problem, warnings: reading.warnings },
            present,
            stamps: reading.paths,
        }
    }

    fn with_object(
        &mut self,
        object: &Object,
        reading: &mut Reading,
        errors: &mut Vec<String>,
    ) -> (Option<WantedState>, Present) {
        let mut faults = Vec::new();
        let backends = object.backends(&self.key.address(), &mut faults);
        let service = WantedService {
            name: Some(self.pod.name.as_str().into()),
            ..WantedService::new(self.key.clone(), backends)
        };
        let folder = self.pod.key.parent().unwrap_or(&self.pod.key);
        let annotation = match reading.annotation(&object.annotation, service.clone(), folder) {
            Ok(annotation) => {
                self.annotation = Some(object.annotation.clone());
                Some(annotation)
            }
            Err(error) => {
                errors.push(error.0);
                // The defaults are public.
                let defaults = (!Annotation::may_restrict(&object.annotation)).then_some("");
                let text = self.annotation.as_deref().or(defaults);
                text.and_then(|text| reading.annotation(text, service, folder).ok())
            }
        };
        let (settings, annotated) = annotation.map(|found| (found.settings, found.status_config_map)).unzip();
        let settings = settings.or_else(|| self.in_force.reread(reading));
        reading.warnings = reading.take_warnings();
        let invalid = |message: &String| Fault { reason: "InvalidConfig", message: message.clone() };
        let of_settings: Vec<_> = errors.iter().chain(&reading.warnings).map(invalid).collect();
        faults.iter().for_each(|fault| reading.warn(|| fault.message.clone()));
        faults.extend(of_settings);
        let status_config_map = self.pod.status_config_map.clone().or(annotated.flatten());
        (
            settings,
            Present { uid: object.uid.clone(), frontend: self.key.address(), status_config_map, faults },
        )
    }
}
