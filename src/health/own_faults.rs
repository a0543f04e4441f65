//! Which errors of the operating system say something about a backend, and which are our own.

use std::io;

use rustix::io::Errno;

use crate::balancer::{Obstacle, ProbeFailure};

pub(super) fn is_out_of_resources(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(
            Errno::MFILE
                | Errno::NFILE
                | Errno::NOBUFS
                | Errno::NOMEM
                | Errno::NOSPC
                | Errno::ADDRNOTAVAIL
                | Errno::ADDRINUSE
                | Errno::AGAIN
        )
    )
}

/// Only the errors that come from the other end count against it.
pub(super) fn failure_to_connect(error: &io::Error) -> ProbeFailure {
    match Errno::from_io_error(error) {
        Some(Errno::CONNREFUSED) => ProbeFailure::Refused,
        Some(Errno::HOSTUNREACH | Errno::HOSTDOWN | Errno::TIMEDOUT | Errno::CONNRESET) => {
            ProbeFailure::Unreachable
        }
        _ if is_out_of_resources(error) => ProbeFailure::NotMade(Obstacle::OutOfResources),
        _ => ProbeFailure::NotMade(Obstacle::NoRoute),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_from_the_other_end_count_against_it() {
        let of = |errno: Errno| failure_to_connect(&errno.into());
        assert_eq!(of(Errno::CONNREFUSED), ProbeFailure::Refused);
        assert_eq!(of(Errno::HOSTUNREACH), ProbeFailure::Unreachable);
        for errno in [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM, Errno::ADDRNOTAVAIL] {
            assert_eq!(of(errno), ProbeFailure::NotMade(Obstacle::OutOfResources));
        }
        for errno in [Errno::NETUNREACH, Errno::NETDOWN, Errno::PERM, Errno::AFNOSUPPORT] {
            assert_eq!(of(errno), ProbeFailure::NotMade(Obstacle::NoRoute));
        }
    }
}
