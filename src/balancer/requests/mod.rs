//! The table of every fetch and upload. Each costs tor a circuit, takes seconds and may never be answered.
//!
//! The table queues requesters, not requests. A requester says when it next wants to send something and how much
//! that matters, and makes up the request only when its turn comes. So what goes out is always the newest
//! descriptor, to an HSDir that is still responsible.
//!
//! - `priority` says what visitors lose while a request waits, and `queues` gives turns in that order.
//! - `window` says how many circuits tor may be building for us, so that the queue stays on our side.
//! - `times` learns how long requests take.
//! - `table` holds each `request` until tor's answer is matched to it, its deadline passes or it is cancelled.

mod priority;
mod queues;
mod request;
mod table;
mod times;
mod window;

pub(super) use priority::Demand;
pub use priority::Priority;
pub use queues::QueueSnapshot;
pub(super) use queues::{Queue, Turn};
pub(super) use request::{Fetch, FetchPurpose, Open, SentDescriptor, UploadAttempt, UploadToHsDir};
pub(super) use table::Requests;
pub(super) use window::CircuitUse;
