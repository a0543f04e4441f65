//! What the daemon and its commands do for systemd and its journal.
