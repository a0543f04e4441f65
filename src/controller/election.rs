//! Whether this replica may take the Lease. Clocks differ between nodes, so a Lease has run out when we ourselves
//! have seen it unchanged for its duration.

use std::time::Duration;

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A replica without a working tor would report every Service as down. So it lets others go first for this long.
const HEAD_START: Duration = Duration::from_secs(5);
/// And it offers them the Lease this often.
const TERM_WITHOUT_TOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// There has been no Lease since we started.
    NoneYet,
    /// It has been given up.
    Nobody,
    Us,
    /// This includes whoever held a Lease that has been deleted.
    Another,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Hold,
    GiveUp,
    Wait,
}

pub struct Standing {
    pub holder: Holder,
    /// For how long we have seen the Lease as it is.
    pub unchanged_for: Duration,
    /// For how long our tor has not worked, counted from when we took the Lease if that was later.
    pub without_tor_for: Option<Duration>,
}

pub fn next_move(Standing { holder, unchanged_for, without_tor_for }: Standing) -> Move {
    let courtesy = if without_tor_for.is_some() { HEAD_START } else { Duration::ZERO };
    match holder {
        Holder::Us if without_tor_for.is_some_and(|time| time >= TERM_WITHOUT_TOR) => Move::GiveUp,
        Holder::Us | Holder::NoneYet => Move::Hold,
        Holder::Nobody if unchanged_for >= courtesy => Move::Hold,
        Holder::Another if unchanged_for >= LEASE_DURATION + courtesy => Move::Hold,
        Holder::Nobody | Holder::Another => Move::Wait,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(holder: Holder, unchanged: u64, without_tor: Option<u64>) -> Move {
        next_move(Standing {
            holder,
            unchanged_for: Duration::from_secs(unchanged),
            without_tor_for: without_tor.map(Duration::from_secs),
        })
    }

    #[test]
    fn anothers_lease_is_taken_only_once_it_has_run_out() {
        assert_eq!(
            [after(Holder::Another, 14, None), after(Holder::Another, 15, None)],
            [Move::Wait, Move::Hold]
        );
    }

    #[test]
    fn a_replica_without_tor_comes_last_but_does_come() {
        assert_eq!(
            [after(Holder::Nobody, 0, None), after(Holder::Nobody, 4, Some(99))],
            [Move::Hold, Move::Wait]
        );
        assert_eq!(after(Holder::Nobody, 5, Some(99)), Move::Hold);
        assert_eq!(
            [after(Holder::Us, 0, Some(29)), after(Holder::Us, 0, Some(30))],
            [Move::Hold, Move::GiveUp]
        );
    }
}
