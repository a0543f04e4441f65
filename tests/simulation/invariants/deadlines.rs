//! How long each kind of harm may last. They are the same on every profile.

use std::time::Duration;

/// This long after a storm, a client in the daemon's period finds a live point. It allows for an audit, a second
/// one to make sure, and a retry. An upload and a reload in a calm have as long to reach the HSDirs.
pub const RECOVERY: Duration = Duration::from_mins(25);

/// This long after a storm so does any client, every live backend is listed, and no dead one is. tor cannot fetch
/// the other period's descriptor, so one with too high a revision has to run out.
pub const FULL_RECOVERY: Duration = Duration::from_hours(4);

/// An HSDir that loses a descriptor tells nobody, and an audit asks only one at a time. So it may have to wait for
/// the next renewal, which comes within two hours.
pub const REFILL: Duration = Duration::from_hours(2).saturating_add(RECOVERY);

/// tor closes an introduction point before it publishes the next. If the daemon listed no other point of that
/// backend, and no other backend is alive, visits fail until the daemon's next fetch and upload.
pub const LONE_POINT_REPLACEMENT: Duration = Duration::from_mins(2);

/// This long after a reload, no upload lists a backend that it drained or removed. A change may be held back for
/// 30 s, and until then uploads go on with what was chosen before.
pub const RELOAD: Duration = Duration::from_secs(31);

/// A yes stands this long while new points are being tested and confirmed.
pub const YES_WHILE_POINTS_CHANGE: Duration = Duration::from_mins(2);

/// A yes stands this long after every HSDir has lost the descriptor, since audits are up to 15 minutes apart.
pub const YES_WHILE_DESCRIPTORS_ARE_LOST: Duration = Duration::from_mins(20);

/// A yes stands this long after the backends have stopped taking new visitors, while a probe's circuit still works.
pub const YES_WHILE_VISITORS_ARE_REFUSED: Duration = Duration::from_secs(410);

/// A daemon is ready only once an HSDir has confirmed an upload of its own. A lookup that meets silence takes 80 s.
pub const START: Duration = Duration::from_mins(3);
