//! Which two time periods are in force. They follow the consensus, never the wall clock.

use super::consensus::Consensus;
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

/// A service keeps two descriptors published, which the specification calls the first and the second (rend-spec,
/// section 2.2.4). This is the time period and the shared random value of one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub period: TimePeriod,
    /// The shared random value that orders the ring.
    pub srv: [u8; 32],
    /// The start of that value's protocol run, from which the revision counter counts.
    pub counter_origin: UnixTime,
}

/// The two time periods that are in force under a consensus.
pub(super) struct Periods {
    /// For the first and the second descriptor.
    pub slots: [Slot; 2],
    /// The index of the one that clients ask for.
    pub current: usize,
}

impl Periods {
    pub fn of(consensus: &Consensus, kind: NetworkKind) -> Self {
        let valid_after = consensus.valid_after.0;
        let voting_interval = consensus.voting_interval;
        // In seconds: a run of the shared random protocol lasts 24 votes, and time periods begin 12 votes into one.
        let run_length = 24 * voting_interval;
        let rotation_offset = 12 * voting_interval;
        let minutes = match kind {
            NetworkKind::Public => consensus.params.period_minutes,
            NetworkKind::Testing => (run_length / 60).max(1),
        };
        let period_at = |time: u64| (time / 60).saturating_sub(rotation_offset / 60) / minutes;

        let votes_into_run = valid_after / voting_interval % 24;
        let run_start = valid_after - votes_into_run * voting_interval;
        let next_period_start = (period_at(run_start) + 1) * minutes * 60 + rotation_offset;
        // On the public network, this holds from noon to midnight, UTC.
        let period_began_in_this_run = valid_after >= next_period_start;
        let current = usize::from(period_began_in_this_run);
        let first_number = period_at(valid_after).saturating_sub(current as u64);

        let slot = |number, srv: Option<[u8; 32]>, origin| {
            let period = TimePeriod { number, minutes };
            Slot {
                period,
                srv: srv.unwrap_or_else(|| disaster_srv(period)),
                counter_origin: UnixTime(origin),
            }
        };
        let first = slot(first_number, consensus.previous_srv, run_start.saturating_sub(run_length));
        let second = slot(first_number + 1, consensus.current_srv, run_start);
        Self { slots: [first, second], current }
    }
}

/// What everyone falls back on when the authorities agree on no value.
fn disaster_srv(period: TimePeriod) -> [u8; 32] {
    sha3(&[b"shared-random-disaster", &period.minutes.to_be_bytes(), &period.number.to_be_bytes()])
}

#[cfg(test)]
mod tests {
    use super::super::consensus::Params;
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
        let Periods { slots, current } = Periods::of(&consensus(time, vote), kind);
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
        let [first, second] = Periods::of(&half, NetworkKind::Public).slots;
        assert_eq!([first.srv, second.srv], [disaster_srv(first.period), [2; 32]]);
    }

    #[test]
    fn noon_moves_the_clients_and_midnight_moves_the_slots() {
        let at = |time| Periods::of(&consensus(time, 3600), NetworkKind::Public);
        let morning = at("13 00:00:00");
        let evening = at("13 23:00:00");
        let next_day = at("14 00:00:00");
        assert_eq!(morning.slots, evening.slots);
        assert_eq!([morning.current, evening.current, next_day.current], [0, 1, 0]);
        assert_eq!(Slot { srv: [2; 32], ..next_day.slots[0] }, evening.slots[1]);
        assert_eq!(
            evening.slots.map(|slot| slot.counter_origin.to_string()),
            ["2016-04-12 00:00:00", "2016-04-13 00:00:00"]
        );
    }
}
