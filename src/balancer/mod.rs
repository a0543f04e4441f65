//! Every decision: what to fetch, whom to list, what to upload, and which request goes next.
//!
//! A descriptor passes through these files, in this order:
//!
//! 1. `lookup` asks a backend's HSDirs for its descriptor, and `backend` keeps the newest that verifies.
//! 2. `service_backend` joins that with the backend's `health`, its administrative state and its tier, into a
//!    `status`. One of the `newcomers` is pending until it has shown enough to be listed.
//! 3. `selection` takes the backends that their status says to list, and `plan` spreads their introduction points
//!    over the frontend's descriptors.
//! 4. `service` makes a new plan when its `phase` says so, and hands it to one `publication` for each time period.
//!    After a start it builds on its `inheritance`, which is what the HSDirs held already. `precautions`
//!    keeps closed what was closed there.
//! 5. `publication` uploads it, and `hsdir` records what each responsible HSDir has confirmed.
//! 6. `audit` checks now and then that the HSDirs still serve it.
//! 7. `reachability` draws from all this whether a new visitor can get a page, and the service's `progress` what a
//!    deploy still has to wait for.
//!
//! Beside them, `ob_config` visits each checked backend under the frontend's address.
//!
//! Every fetch and upload on the way goes through the table in `requests`. `state_machine` holds the [`Balancer`],
//! which joins the parts.
//!
//! A service never acts at once on what happens. A change that bears on whom it lists calls `reselect_soon`. Its
//! timer then wakes it to decide, it tells the table its demand for requests, and it sends each on its turn.

mod announced;
mod audit;
mod backend;
mod backends;
mod backlog;
mod condition;
mod context;
mod delegation;
mod event;
mod failure;
mod health;
mod hsdir;
mod inheritance;
mod inherited_lookup;
mod known_descriptor;
mod lookup;
mod newcomers;
mod ob_config;
mod pace;
mod phase;
mod plan;
mod precautions;
mod protocol;
mod publication;
mod reachability;
mod recently_removed;
mod requests;
mod revisions;
mod round;
mod selection;
mod service;
mod service_backend;
mod snapshot;
mod state_machine;
mod status;
mod survey;
mod timers;

pub use condition::{Secrecy, ServiceCondition, Severity};
pub use event::{BackendEvent, Backlog, Event, ServiceEvent, UploadReason};
pub use failure::{
    BodyEnd, ClientKeyFailure, FetchFailure, MissingText, NotHttp, Obstacle, ProbeFailure, UploadFailure,
};
pub use health::{Health, NEW_VISITOR_DETECTION, new_visitor_detection};
pub use ob_config::{ObConfigFinding, ObConfigObstacle, ObConfigState, ObConfigSurvey};
pub use plan::{Allotment, Remedy};
pub use protocol::{
    Action, Input, Login, Probe, ProbeId, Target, UnsignedUpload, Upload, UploadPurpose, Visit, VisitId,
};
pub use reachability::{DETECTION_OF_LOST_DESCRIPTORS, Doubt, Outage, Reachability};
pub use recently_removed::REMOVED_BACKEND_RETENTION;
pub use requests::{Priority, QueueSnapshot};
pub use service::{Hindrance, Outstanding};
pub use snapshot::{
    BackendSnapshot, DescriptorSnapshot, LoadSnapshot, PeriodSnapshot, ServiceSnapshot, Snapshot, TorStatus,
};
pub use state_machine::Balancer;
pub use status::{BackendState, BackendStatus, DescriptorState, HealthState};
pub use survey::{Survey, SurveyAnswers};
