//! The status document, laid out for a person. Colour codes are always written; the output stream drops them
//! where they are not wanted.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use anstyle::{AnsiColor, Style};

use super::printable::Printable;
use super::status::{Delegation, Descriptor, Instance, Service, Status};
use crate::time::Roughly;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();

pub struct Table<'a>(pub &'a Status);

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let daemon = &self.0.onionbraid;
        let (style, verdict) = if daemon.problems.is_empty() {
            (GOOD, "healthy")
        } else if daemon.ready {
            (DOUBTFUL, "degraded")
        } else {
            (BAD, "not ready")
        };
        write!(
            f,
            "onionbraid {}: {style}{verdict}{style:#}; tor {}",
            Printable(&daemon.version),
            Printable(&daemon.tor)
        )?;
        if let Some(age) = daemon.consensus_age {
            write!(f, ", consensus {} old", Roughly(Duration::from_secs(age)))?;
        }
        writeln!(f)?;
        for problem in &daemon.problems {
            writeln!(f, "  {style}!{style:#} {}", Printable(problem))?;
        }
        for service in &self.0.services {
            write_service(f, service)?;
            write_backends(f, &service.instances)?;
            for instance in &service.instances {
                write_overrides(f, instance, (self.0.services.len() > 1).then_some(service))?;
            }
        }
        Ok(())
    }
}

fn write_service(f: &mut Formatter<'_>, service: &Service) -> fmt::Result {
    let name = service.name.as_ref().map(|name| format!("{name}  ")).unwrap_or_default();
    let (style, state) = if service.ready { (GOOD, "ready") } else { (BAD, "not ready") };
    writeln!(
        f,
        "\n{HEADING}{}{HEADING:#}  {style}{state}{style:#}",
        Printable(name + &service.onion_address)
    )?;
    let style = match service.reachable.as_str() {
        "yes" => GOOD,
        "no" => BAD,
        _ => DOUBTFUL,
    };
    let why = service.reachable_reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    writeln!(
        f,
        "  new visitors get a page: {style}{}{style:#}{}",
        Printable(&service.reachable),
        Printable(why)
    )?;
    for period in &service.periods {
        let style = match period.confirmed {
            0 => BAD,
            confirmed if confirmed < period.hsdirs => DOUBTFUL,
            _ => GOOD,
        };
        let current = if period.current { " (current)" } else { "" };
        writeln!(
            f,
            "  period {}: {style}{} of {} HSDirs confirmed{style:#}{current}",
            period.period, period.confirmed, period.hsdirs
        )?;
    }
    if service.descriptors > 1 {
        writeln!(f, "  {} distinct descriptors in each period", service.descriptors)?;
    }
    if let Some(clients) = service.authorized_clients {
        writeln!(f, "  restricted; authorized clients: {clients}")?;
    }
    if let Some(Delegation { runs_out, seconds_left }) = &service.delegation {
        let left = Roughly(Duration::from_secs(*seconds_left));
        writeln!(f, "  delegation: {left} left, until {} UTC", Printable(runs_out))?;
    }
    for note in &service.notes {
        writeln!(f, "  {DOUBTFUL}note:{DOUBTFUL:#} {}", Printable(note))?;
    }
    Ok(())
}

fn write_backends(f: &mut Formatter<'_>, instances: &[Instance]) -> fmt::Result {
    if instances.is_empty() {
        return writeln!(f, "  no backends");
    }
    let width = instances.iter().map(|instance| label(instance).chars().count()).fold(7, usize::max);
    writeln!(
        f,
        "  {HEADING}{:width$}  {:22}  STATE      POINTS     AGE  WEIGHT   SHARE  REASON{HEADING:#}",
        "BACKEND", "ADDRESS"
    )?;
    for instance in instances {
        let style = match (instance.state.as_str(), &instance.reason) {
            ("up", None) => GOOD,
            ("up" | "pending" | "draining", _) => DOUBTFUL,
            _ => BAD,
        };
        let (points, age) = match instance.descriptor {
            Descriptor::Held { intro_points_num, descriptor_age, .. } => {
                (intro_points_num.to_string(), Roughly(Duration::from_secs(descriptor_age)).to_string())
            }
            Descriptor::Absent { .. } => ("-".to_owned(), "-".to_owned()),
        };
        let address = Printable(&instance.onion_address).to_string();
        let drained_by_itself = instance
            .join
            .as_deref()
            .filter(|join| matches!(*join, "starting" | "undecided" | "leaving" | "left"));
        let state = Printable(drained_by_itself.unwrap_or(&instance.state)).to_string();
        let row = format!(
            "  {:width$}  {address:.14}...onion  {style}{state:9}{style:#}  {points:>6}  {age:>6}  {:6}  {:5.1}%  {}",
            label(instance),
            instance.weight,
            instance.share * 100.0,
            Printable(instance.reason.as_deref().unwrap_or_default()),
        );
        writeln!(f, "{}", row.trim_end())?;
    }
    Ok(())
}

/// `only_in` limits the commands to one service, since others may have the same backend.
fn write_overrides(f: &mut Formatter<'_>, instance: &Instance, only_in: Option<&Service>) -> fmt::Result {
    let Some(overrides) = &instance.overrides else { return Ok(()) };
    let name = instance.name.as_deref().unwrap_or(&instance.onion_address);
    let mut argument = pastable(instance.name.as_deref(), &instance.onion_address);
    if let Some(service) = only_in {
        argument += &format!(" --service {}", pastable(service.name.as_deref(), &service.onion_address));
    }
    let mut line = |what: String, undo: String| {
        writeln!(
            f,
            "  {DOUBTFUL}override:{DOUBTFUL:#} {} {what}; to undo it: onionbraid {undo}",
            Printable(name)
        )
    };
    match (overrides.drain, overrides.drain_in_files) {
        (Some(true), false) => line("is drained".to_owned(), format!("undrain {argument}"))?,
        (Some(true), true) => {
            line("is drained, as in the files".to_owned(), format!("drain {argument} --undo"))?
        }
        (Some(false), _) => {
            line("is not drained, whatever the files say".to_owned(), format!("undrain {argument} --undo"))?
        }
        (None, _) => {}
    }
    if let Some(weight) = overrides.weight {
        let what = format!("has weight {weight} in place of {}", overrides.weight_in_files);
        line(what, format!("weight {argument} --undo"))?;
    }
    Ok(())
}

/// A name may come from a file that somebody else writes, so it goes into a command only if it is one plain word.
fn pastable(name: Option<&str>, address: &str) -> String {
    let is_one_word = |name: &&str| {
        name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_'))
    };
    Printable(name.filter(is_one_word).unwrap_or(address)).to_string()
}

fn label(instance: &Instance) -> String {
    Printable(instance.name.as_deref().unwrap_or("-")).to_string()
}
