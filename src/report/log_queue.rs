//! Carries log lines to standard error on a thread of its own.
//!
//! Writing blocks for as long as nobody reads, as when journald or a container's log driver stalls. The daemon must
//! go on publishing meanwhile, so lines wait here, and are dropped and counted once too many are waiting.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::warn;

/// Room for the lines of a start with 10,000 services, which come faster than a terminal takes them.
const MAX_WAITING_BYTES: usize = 4 << 20;
/// How long the process waits at its end for the last lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// Lines gather for this long after a write. Waking for each would be a twentieth of a large start's CPU time.
const PAUSE_AFTER_A_WRITE: Duration = Duration::from_millis(10);

pub(super) static QUEUE: LogQueue = LogQueue {
    state: Mutex::new(State { waiting: Vec::new(), is_writing: false, dropped: 0 }),
    has_lines: Condvar::new(),
    is_drained: Condvar::new(),
};

pub(super) struct LogQueue {
    state: Mutex<State>,
    has_lines: Condvar,
    is_drained: Condvar,
}

struct State {
    /// Whole lines.
    waiting: Vec<u8>,
    is_writing: bool,
    dropped: u64,
}

impl LogQueue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lines that found no room, or could not be written.
    pub fn dropped(&self) -> u64 {
        self.lock().dropped
    }

    /// Takes one whole line, or drops it.
    pub fn push(&self, prefix: &str, line: &[u8]) {
        let mut state = self.lock();
        if state.waiting.len() + prefix.len() + line.len() > MAX_WAITING_BYTES {
            state.dropped += 1;
            return;
        }
        state.waiting.extend_from_slice(prefix.as_bytes());
        state.waiting.extend_from_slice(line);
        // A thread that is writing looks for more lines by itself, and each notice costs a system call.
        if !state.is_writing {
            self.has_lines.notify_one();
        }
    }

    /// The body of the writing thread.
    pub fn write_for_ever(&self) {
        let mut dropped_when_last_told = 0;
        loop {
            let lines = self.take_lines();
            let result = io::stderr().write_all(&lines);
            if result.is_err() {
                self.lock().dropped += memchr::memchr_iter(b'\n', &lines).count() as u64;
            }
            // Told only once the queue is empty, so that this line has room and stands after the gap.
            let state = self.lock();
            let has_caught_up = result.is_ok() && state.waiting.is_empty();
            let dropped = state.dropped;
            drop(state);
            if has_caught_up && dropped > dropped_when_last_told {
                let count = dropped - dropped_when_last_told;
                warn!("dropped {count} log lines while standard error took none; check what reads the log");
                dropped_when_last_told = dropped;
            }
            std::thread::sleep(PAUSE_AFTER_A_WRITE);
        }
    }

    fn take_lines(&self) -> Vec<u8> {
        let mut state = self.lock();
        state.is_writing = false;
        self.is_drained.notify_all();
        let waited = self.has_lines.wait_while(state, |state| state.waiting.is_empty());
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.is_writing = true;
        std::mem::take(&mut state.waiting)
    }

    /// Waits until every line has been written, or for a second.
    pub fn flush(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.waiting.is_empty();
        drop(self.is_drained.wait_timeout_while(self.lock(), FLUSH_TIMEOUT, is_busy));
    }
}
