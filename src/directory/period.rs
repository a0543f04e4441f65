//! Which two periods are in force. They follow the consensus, never the wall clock.

use super::Consensus;
use crate::crypto::{TimePeriod, sha3};
use crate::time::UnixTime;

/// tor's `TestingTorNetwork` option, which the consensus does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkKind {
    /// A period lasts `hsdir_interval`.
    Public,
    /// A period lasts 24 votes.
    Testing,
}

/// One of the two descriptors that a service keeps published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub period: TimePeriod,
    /// The shared random value that orders the ring.
    pub srv: [u8; 32],
    /// The start of that value's run, from which the revision counter counts.
    pub counter_origin: UnixTime,
}

/// The first and second slot, and the index of the one that clients ask for.
pub(super) fn slots(consensus: &Consensus, kind: NetworkKind) -> ([Slot; 2], usize) {
    let (after, vote) = (consensus.valid_after.0, consensus.voting_interval);
    let minutes = match kind {
        NetworkKind::Public => consensus.params.period_minutes,
        NetworkKind::Testing => (24 * vote / 60).max(1),
    };
    let period_at = |time: u64| (time / 60).saturating_sub(12 * vote / 60) / minutes;
    let run = after - after / vote % 24 * vote;
    // Has a period begun since this run did? On the public network: is it past noon, UTC?
    let current = usize::from(after >= (period_at(run) + 1) * minutes * 60 + 12 * vote);
    let first = period_at(after).saturating_sub(current as u64);
    let slot = |number, srv: Option<[u8; 32]>, origin| {
        let period = TimePeriod { number, minutes };
        Slot { period, srv: srv.unwrap_or_else(|| disaster_srv(period)), counter_origin: UnixTime(origin) }
    };
    let previous_run = run.saturating_sub(24 * vote);
    (
        [slot(first, consensus.previous_srv, previous_run), slot(first + 1, consensus.current_srv, run)],
        current,
    )
}

/// What everyone falls back on when the authorities agree on no value.
fn disaster_srv(period: TimePeriod) -> [u8; 32] {
    sha3(&[b"shared-random-disaster", &period.minutes.to_be_bytes(), &period.number.to_be_bytes()])
}

#[cfg(test)]
mod tests {
    use super::super::Params;
    use super::*;

    fn consensus(time: &str, voting_interval: u64) -> Consensus {
        let valid_after = UnixTime::parse(format!("2016-04-{time}").as_bytes()).unwrap();
        Consensus {
            valid_after,
            valid_until: valid_after,
            voting_interval,
            params: Params::default(),
            previous_srv: Some([1; 32]),
            current_srv: Some([2; 32]),
            hsdirs: Vec::new(),
        }
    }

    fn current(time: &str, vote: u64, kind: NetworkKind) -> u64 {
        let (slots, current) = slots(&consensus(time, vote), kind);
        slots[current].period.number
    }

    // The numbers in the next three tests are from tor's test_hs_common.c.
    #[test]
    fn public_periods_change_at_noon() {
        let numbers =
            ["13 11:00:00", "13 11:59:59", "13 12:00:00"].map(|t| current(t, 3600, NetworkKind::Public));
        assert_eq!(numbers, [16_903, 16_903, 16_904]);
    }

    #[test]
    fn test_periods_last_24_votes() {
        let times = ["13 00:00:00", "13 00:01:50", "13 00:02:00", "13 00:05:50", "13 00:06:00"];
        let numbers = times.map(|time| current(time, 10, NetworkKind::Testing));
        assert_eq!(numbers.map(|number| number - numbers[0]), [0, 0, 1, 1, 2]);
    }

    #[test]
    fn a_missing_srv_is_replaced_by_the_disaster_value() {
        assert_eq!(
            disaster_srv(TimePeriod { number: 1, minutes: 1440 }),
            hex_literal::hex!("f8a4948707653837fa44abb5bbc75a12f6f101e7f8faf699b9715f4965d3507d")
        );
        let half = Consensus { previous_srv: None, ..consensus("13 13:00:00", 3600) };
        let ([first, second], _) = slots(&half, NetworkKind::Public);
        assert_eq!([first.srv, second.srv], [disaster_srv(first.period), [2; 32]]);
    }

    #[test]
    fn noon_moves_the_clients_and_midnight_moves_the_slots() {
        let at = |time| slots(&consensus(time, 3600), NetworkKind::Public);
        let (morning, evening, next) = (at("13 00:00:00"), at("13 23:00:00"), at("14 00:00:00"));
        assert_eq!((morning.0, morning.1, evening.1, next.1), (evening.0, 0, 1, 0));
        assert_eq!(Slot { srv: [2; 32], ..next.0[0] }, evening.0[1]);
        assert_eq!(
            evening.0.map(|slot| slot.counter_origin.to_string()),
            ["2016-04-12 00:00:00", "2016-04-13 00:00:00"]
        );
    }
}
