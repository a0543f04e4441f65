//! The settings of a service that the config file and the annotation have in common.

use std::sync::Arc;

use super::health_check::parse_health_check;
use super::http_check::Quoting;
use super::instance::Context;
use super::parsed::ServiceOptions;
use super::problems::ConfigError;
use super::schema;
use super::scope::Scope;
use super::values::{parse_counter_kind, parse_switch, parse_whole};
use super::wanted::Publicity;
use super::yaml::{Mapping, Number, RESTRICTION, Setting, Text, Value};
use crate::descriptor::MAX_POINTS;

pub(super) struct ServiceSettings<'d> {
    name: &'d Setting<Text>,
    max_intro_points: &'d Setting<Number>,
    health_check: &'d Setting<Mapping<schema::HealthCheck>>,
    authorized_clients: &'d Setting<Text>,
    public: &'d Setting<Number>,
    revision_counter: &'d Setting<Text>,
    quoting: Quoting,
}

impl<'d> From<&'d schema::Service> for ServiceSettings<'d> {
    fn from(service: &'d schema::Service) -> Self {
        let schema::Service {
            name,
            max_intro_points,
            health_check,
            authorized_clients,
            public,
            revision_counter,
            ..
        } = service;
        let quoting = Quoting::Allowed;
        Self { name, max_intro_points, health_check, authorized_clients, public, revision_counter, quoting }
    }
}

impl<'d> From<&'d schema::Annotation> for ServiceSettings<'d> {
    fn from(annotation: &'d schema::Annotation) -> Self {
        let schema::Annotation {
            name,
            max_intro_points,
            health_check,
            authorized_clients,
            public,
            revision_counter,
            ..
        } = annotation;
        // Its writer can aim a check at anything that the pod reaches, and reads the failures in Events.
        let quoting = Quoting::Forbidden;
        Self { name, max_intro_points, health_check, authorized_clients, public, revision_counter, quoting }
    }
}

impl<'d> ServiceSettings<'d> {
    pub fn parse(self, scope: &Scope<'d>, context: &mut Context<'_>) -> Result<ServiceOptions, ConfigError> {
        let name = scope.name(self.name, context.warnings)?;
        let max_points = scope.value(
            "max-intro-points",
            self.max_intro_points,
            parse_whole("max-intro-points", 1..=MAX_POINTS),
        )?;

        let mut health_check = None;
        if let Value::Given(_) | Value::Misshapen = self.health_check.value {
            let mut scope = scope.child("health-check");
            let check = scope.open(self.health_check, context.warnings)?;
            health_check = Some(Arc::new(parse_health_check(&scope, check, self.quoting)?));
        }

        let clients_from =
            scope.value(RESTRICTION, self.authorized_clients, |text| Ok(context.folder.join(text)))?;
        if clients_from.is_none() && !self.authorized_clients.is_absent() {
            let cure = "name a folder of .auth files, or write `public: true` in its place";
            return Err(scope.missing(RESTRICTION, self.authorized_clients, cure));
        }
        let publicity = match scope.value("public", self.public, parse_switch)? {
            Some(true) if clients_from.is_some() => {
                let why = format!("`public: true` contradicts `{RESTRICTION}`; remove one of the two");
                return Err(scope.error(self.public.line, why));
            }
            Some(true) => Publicity::Declared,
            Some(false) => Publicity::Denied,
            None => Publicity::Unstated,
        };
        let counter_kind =
            scope.value("revision-counter", self.revision_counter, parse_counter_kind)?.unwrap_or_default();
        Ok(ServiceOptions {
            name,
            max_points,
            health_check,
            clients_from,
            publicity,
            counter_kind,
            ..ServiceOptions::default()
        })
    }
}
