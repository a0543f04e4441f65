//! Which of a Service's ports go on Tor. None does unasked.

use std::collections::BTreeMap;
use std::net::IpAddr;

pub const PORTS: &str = "onionbraid/ports";

/// Where backends forward to. It is never the Service's DNS name, which its tenant could point at any host by making
/// the Service an ExternalName.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub cluster_ip: IpAddr,
    pub ports: PortMap,
}

/// From each port of the onion address to a port of the Service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortMap(pub BTreeMap<u16, u16>);

/// The TCP ports of a Service, with their names.
pub type TcpPorts = BTreeMap<u16, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub forwarded: PortMap,
    /// A port has been named or held back, so from then on only the annotation adds one.
    pub is_fixed: bool,
}

/// What the Service says of its ports.
pub enum Wish<'a> {
    Named(&'a PortMap),
    /// It is of our class, or has only one.
    All,
    Unclear,
}

impl PortMap {
    /// `find` gives the number of the Service's port that has that name or number.
    pub fn parse(text: &str, find: impl Fn(&str) -> Option<u16>) -> Result<Self, String> {
        let mut ports = BTreeMap::new();
        for item in text.split(',') {
            let (number, target) = item.split_once('=').unwrap_or((item, item));
            let Some(number) = number.trim().parse().ok().filter(|number| *number != 0) else {
                return Err(format!("\"{:.40}\" does not begin with a port's number", item.trim()));
            };
            let target = target.trim();
            let target =
                find(target).ok_or_else(|| format!("the Service has no TCP port \"{target:.40}\""))?;
            if ports.insert(number, target).is_some() {
                return Err(format!("the port {number} is given twice"));
            }
        }
        Ok(Self(ports))
    }

    fn of(ports: impl Iterator<Item = u16>) -> Self {
        Self(ports.map(|port| (port, port)).collect())
    }

    fn reaches(&self, port: u16) -> bool {
        self.0.values().any(|target| *target == port)
    }
}

/// As in the annotation.
impl std::fmt::Display for PortMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let item = |(number, target): (&u16, &u16)| {
            if number == target { number.to_string() } else { format!("{number}={target}") }
        };
        f.write_str(&self.0.iter().map(item).collect::<Vec<_>>().join(","))
    }
}

pub fn parse_annotation(text: &str, ports: &TcpPorts) -> Result<PortMap, String> {
    let find = |wanted: &str| {
        let is_meant = |(number, name): &(&u16, &String)| **name == wanted || number.to_string() == wanted;
        ports.iter().find(is_meant).filter(|_| !wanted.is_empty()).map(|(number, _)| *number)
    };
    PortMap::parse(text, find)
        .map_err(|why| format!("the annotation {PORTS}: {why}; write it like \"80\" or \"80=web,443\""))
}

/// The choice forwards nothing if nothing has been asked for.
pub fn choose(wish: &Wish<'_>, ports: &TcpPorts, before: &Choice) -> Choice {
    match wish {
        Wish::Named(named) => Choice { forwarded: (*named).clone(), is_fixed: true },
        Wish::All if !before.is_fixed => {
            Choice { forwarded: PortMap::of(ports.keys().copied()), is_fixed: false }
        }
        Wish::All | Wish::Unclear => {
            let mut forwarded = before.forwarded.clone();
            forwarded.0.retain(|_, target| ports.contains_key(target));
            let is_fixed = before.is_fixed || !ports.keys().all(|port| forwarded.reaches(*port));
            Choice { forwarded, is_fixed }
        }
    }
}

/// Tells of the ports that are not forwarded, with a line to add that opens no more than a web site needs.
pub fn held_back(ports: &TcpPorts, forwarded: &PortMap) -> Option<String> {
    let describe = |(number, name): (&u16, &String)| {
        if name.is_empty() { number.to_string() } else { format!("{number} ({name})") }
    };
    let held: Vec<_> = ports.iter().filter(|(port, _)| !forwarded.reaches(**port)).map(describe).collect();
    if held.is_empty() {
        return None;
    }
    let for_web = PortMap::of([80, 443].into_iter().filter(|port| ports.contains_key(port)));
    let first = PortMap::of(ports.keys().copied().take(1));
    let line = [forwarded, &for_web].into_iter().find(|map| !map.0.is_empty()).unwrap_or(&first);
    Some(format!(
        "add the annotation `{PORTS}: \"{line}\"`, with each port that visitors are to reach; these are not on Tor, \
         since nothing names them: {}",
        held.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_maps_by_name_or_number_and_takes_nothing_doubtful() {
        let ports = TcpPorts::from([(8080, "web".to_owned()), (443, String::new())]);
        let parsed = |text| parse_annotation(text, &ports).map(|map| map.to_string());
        assert_eq!(parsed(" 80 = web, 443,81=8080").unwrap(), "80=8080,81=8080,443");
        for (text, why) in [
            ("", "does not begin"),
            ("web", "does not begin"),
            ("0=web", "does not begin"),
            ("65536=web", "does not begin"),
            ("443,", "does not begin"),
            ("80", "no TCP port \"80\""),
            ("80=", "no TCP port"),
            ("80=10.0.0.1:443", "no TCP port"),
            ("443,443=web", "given twice"),
        ] {
            assert!(parsed(text).unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn a_lone_port_is_followed_until_another_has_been_held_back() {
        let mut choice = Choice::default();
        let mut next = |numbers: &[u16]| {
            let ports: TcpPorts = numbers.iter().map(|number| (*number, String::new())).collect();
            choice = choose(if ports.len() == 1 { &Wish::All } else { &Wish::Unclear }, &ports, &choice);
            choice.forwarded.to_string()
        };
        assert_eq!([next(&[81]), next(&[80]), next(&[80, 9090]), next(&[9090])], ["81", "80", "80", ""]);
    }
}
