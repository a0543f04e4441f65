//! Decides which place a pod gets. A place belongs to its pod for as long as that pod exists, so nothing is renewed.

use super::sample::Guards;
use crate::config::parse_object_name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The pod that has last taken it.
    pub holder: Option<String>,
    pub guards: Guards,
}

impl Place {
    /// Keeps whatever is sound.
    pub fn parse(text: &str) -> Self {
        let holder = text.lines().find_map(|line| parse_object_name(line.strip_prefix("Pod ")?).ok());
        Self { holder, guards: Guards::among(text) }
    }

    pub fn text(&self) -> String {
        format!("Pod {}\n{}", self.holder.as_deref().unwrap_or_default(), self.guards.text())
    }
}

/// How the holder of a place is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Gone,
    Unready,
    Ready,
    Leaving,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Choice {
    Take(usize),
    Add,
    Wait,
}

/// For a pod that has no place. `own` is empty unless its tor runs already.
///
/// A pod waits for the place of one that is leaving, so that a rollout needs only one place more than it has pods.
/// It does not if no other pod serves, since the one that leaves may be waiting for it in turn.
pub fn choose(places: &[(&Guards, Holder)], own: &Guards) -> Choice {
    let free = || places.iter().enumerate().filter(|(_, (_, holder))| *holder == Holder::Gone);
    let is_any = |wanted| places.iter().any(|(_, holder)| *holder == wanted);
    // A tor that runs overwrites its place, which had best lose nothing by that.
    let best =
        free().min_by_key(|(_, (guards, _))| (!guards.begin_alike(own), guards.is_empty() == own.is_empty()));
    match best {
        Some((index, _)) => Choice::Take(index),
        None if own.is_empty() && is_any(Holder::Leaving) && is_any(Holder::Ready) => Choice::Wait,
        None => Choice::Add,
    }
}

#[cfg(test)]
mod tests {
    use super::Holder::*;
    use super::*;

    fn guards(first: u8) -> Guards {
        Guards::among(&format!("Guard in=default rsa_id={first:040}"))
    }

    #[test]
    fn a_new_pod_adds_a_place_only_if_none_is_free_or_worth_waiting_for() {
        let kept = guards(1);
        for (holders, choice) in [
            (&[][..], Choice::Add),
            (&[Ready, Gone, Gone], Choice::Take(1)),
            (&[Ready, Unready], Choice::Add),
            (&[Leaving, Ready], Choice::Wait),
            (&[Leaving, Ready, Gone], Choice::Take(2)),
            (&[Leaving], Choice::Add),
            (&[Leaving, Unready], Choice::Add),
        ] {
            let places: Vec<_> = holders.iter().map(|holder| (&kept, *holder)).collect();
            assert_eq!(choose(&places, &Guards::default()), choice, "{holders:?}");
        }
    }

    #[test]
    fn no_kept_guards_are_passed_over_or_overwritten_needlessly() {
        let [none, first, second] = [Guards::default(), guards(1), guards(2)];
        assert_eq!(choose(&[(&none, Gone), (&first, Gone)], &none), Choice::Take(1));
        let places = [(&first, Gone), (&none, Gone), (&second, Gone)];
        assert_eq!(choose(&places, &second), Choice::Take(2));
        assert_eq!(choose(&places, &guards(3)), Choice::Take(1));
        assert_eq!(choose(&[(&first, Leaving), (&second, Ready)], &guards(3)), Choice::Add);
    }
}
