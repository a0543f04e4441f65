//! One attempt to reach one backend under the frontend's address.
//!
//! 1. Sign a frontend descriptor with that backend's points alone, and upload it to an HSDir that no visitor asks.
//! 2. Fetch it from there, which is the only way into tor's cache.
//! 3. Give tor the client key that it is encrypted for.
//! 4. Visit the frontend's address.
//! 5. Take the key away, which makes tor drop the descriptor.
//!
//! The descriptor is harmless wherever it goes. Only a throwaway client key can read it, and its revision is far
//! below that of any real one. The key has two more uses. tor lets a descriptor that it cannot decrypt replace the
//! cached one whatever their revisions, and on getting the key it says whether that has decrypted the cached one. So
//! the visits start only when tor has confirmed that it holds this very descriptor.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::state::ObConfigObstacle;
use super::subject::{AuthKeys, Subject};
use super::visits::{Outcome, VisitPlan, VisitRule, Visits};
use crate::balancer::context::Context;
use crate::balancer::failure::{ClientKeyFailure, FetchFailure, ProbeFailure, UploadFailure};
use crate::balancer::plan::DescriptorContent;
use crate::balancer::protocol::{Action, UnsignedUpload, UploadPurpose, VisitId};
use crate::balancer::requests::{Fetch, FetchPurpose};
use crate::balancer::requests::{SentDescriptor, UploadAttempt};
use crate::config::{WantedBackend, WantedService};
use crate::crypto::{ClientId, ClientKey, OnionAddress, TimePeriod};
use crate::descriptor::{Audience, DescriptorSigner};
use crate::directory::Ring;
use crate::time::{Jitter, Moment};

/// As many as fit in a descriptor of the usual size.
const MAX_POINTS: usize = 8;
const FETCH_TRIES: u32 = 2;
const CLIENT_KEY_TIMEOUT: Duration = Duration::from_secs(10);

/// Something that an attempt may be waiting for.
#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Uploaded {
        tag: OnionAddress,
        result: Result<(), UploadFailure>,
    },
    /// Its own fetch has ended.
    Fetched(Result<(), &'a FetchFailure>),
    /// Some fetch of the frontend's descriptor has ended, whoever made it. This comes before [`Self::Fetched`].
    CacheChanged,
    ClientKeyAdded {
        client: ClientId,
        result: Result<(), ClientKeyFailure>,
    },
    Visited {
        id: VisitId,
        result: &'a Result<(), ProbeFailure>,
    },
    /// The attempt's own deadline has passed.
    Overdue,
}

pub(super) struct Attempt {
    pub backend: WantedBackend,
    pub points: AuthKeys,
    pub period: TimePeriod,
    fetch: Fetch,
    client_key: Arc<ClientKey>,
    site: Audience,
    plan: VisitPlan,
    rule: VisitRule,
    step: Step,
}

enum Step {
    Uploading { tag: OnionAddress },
    Fetching { tries: u32 },
    AddingClientKey { deadline: Moment },
    Visiting(Visits),
}

impl Attempt {
    /// Call this only on a turn that the table has given.
    pub fn start(
        service: &WantedService,
        subject: Subject<'_>,
        ring: &Ring,
        revision: u64,
        plan: VisitPlan,
        cx: &mut Context,
    ) -> Result<Self, ObConfigObstacle> {
        let frontend = service.key.address();
        let period = ring.slot.period;
        let key =
            service.key.for_period(period, cx.now.wall, &mut cx.rng).ok_or(ObConfigObstacle::NoSigningKey)?;
        let blinded = key.blinded;
        let hsdir = *ring.far_from(&blinded).choose(&mut cx.rng).ok_or(ObConfigObstacle::NoSpareHsDir)?;

        let client_key = Arc::new(ClientKey::generate(&mut cx.rng));
        let audience = Audience::Clients([client_key.id()].into());
        let signer = Arc::new(DescriptorSigner::new(&frontend, key, audience.clone(), cx.now.wall));
        let points = &subject.points[..subject.points.len().min(MAX_POINTS)];
        let content = Arc::new(DescriptorContent::of_one_backend(subject.wanted.address, points));
        let tag = OnionAddress::throwaway(&mut cx.rng);
        let upload = UploadAttempt {
            tag,
            service: frontend,
            period,
            descriptor: Arc::new(SentDescriptor {
                content: content.clone(),
                audience,
                revision,
                sent: cx.now,
            }),
            hsdirs_named: 1,
            retry_jitter: Jitter::draw(&mut cx.rng),
        };
        let seed = cx.rng.random::<[u8; 32]>().into();
        let purpose = UploadPurpose::ObConfig;
        cx.upload(
            upload,
            UnsignedUpload { purpose, tag, hsdirs: vec![hsdir], signer, content, revision, seed },
        );
        cx.requests.begin_ob_config_attempt(frontend);
        Ok(Self {
            backend: subject.wanted.clone(),
            points: AuthKeys::of(points),
            period,
            fetch: Fetch { purpose: FetchPurpose::ObConfig, address: frontend, blinded, hsdir },
            client_key,
            site: service.audience.clone(),
            plan,
            rule: VisitRule::of(service),
            step: Step::Uploading { tag },
        })
    }

    /// The request table keeps the deadlines of the upload and the fetch.
    pub fn deadline(&self) -> Option<Moment> {
        match &self.step {
            Step::Uploading { .. } | Step::Fetching { .. } => None,
            Step::AddingClientKey { deadline } => Some(*deadline),
            Step::Visiting(visits) => Some(visits.deadline),
        }
    }

    pub fn abandoned_visits(&self) -> usize {
        let Step::Visiting(visits) = &self.step else { return 0 };
        visits.abandoned()
    }

    /// Returns `None` while the attempt goes on. After that, call [`Self::end`].
    pub fn advance(&mut self, answer: Answer<'_>, cx: &mut Context) -> Option<Outcome> {
        let obstructed = |obstacle| Some(Outcome::Obstructed(obstacle));
        match (&mut self.step, answer) {
            (Step::Uploading { tag }, Answer::Uploaded { tag: answered, result }) if *tag == answered => {
                if result.is_err() {
                    return obstructed(ObConfigObstacle::HsDirs);
                }
                self.send_fetch(1, cx);
            }
            (Step::Fetching { .. }, Answer::Fetched(Ok(()))) => {
                let key = self.client_key.clone();
                cx.actions.push_back(Action::AddClientKey {
                    address: self.fetch.address,
                    key,
                    site: self.site.clone(),
                });
                self.step = Step::AddingClientKey { deadline: cx.now.moment + CLIENT_KEY_TIMEOUT };
            }
            (&mut Step::Fetching { tries }, Answer::Fetched(Err(failure))) => {
                if !failure.is_silence() || tries == FETCH_TRIES {
                    return obstructed(ObConfigObstacle::HsDirs);
                }
                cx.release_audits(self.fetch.address);
                self.send_fetch(tries + 1, cx);
            }
            (Step::AddingClientKey { .. }, Answer::CacheChanged) => {
                return obstructed(ObConfigObstacle::OtherFetches);
            }
            (Step::AddingClientKey { .. }, Answer::Overdue) => {
                return obstructed(ObConfigObstacle::ClientKeyRefused);
            }
            (Step::AddingClientKey { .. }, Answer::ClientKeyAdded { client, result })
                if client == self.client_key.id() =>
            {
                if let Err(failure) = result {
                    return obstructed(obstacle_of(failure));
                }
                self.step = Step::Visiting(Visits::start(self.plan, self.rule, &self.backend, cx));
            }
            (Step::Visiting(visits), Answer::CacheChanged) => visits.spoil(ObConfigObstacle::OtherFetches),
            (Step::Visiting(visits), Answer::Visited { id, result }) => visits.visit_ended(id, result),
            (Step::Visiting(visits), Answer::Overdue) => visits.give_up(),
            _ => {}
        }
        let Step::Visiting(visits) = &self.step else { return None };
        visits.outcome()
    }

    fn send_fetch(&mut self, tries: u32, cx: &mut Context) {
        cx.requests.hold_audits(self.fetch.address);
        cx.fetch(self.fetch);
        self.step = Step::Fetching { tries };
    }

    /// Leaves nothing behind in tor or in the request table, however far it has got.
    pub fn end(&self, cx: &mut Context) {
        let address = self.fetch.address;
        if matches!(self.step, Step::AddingClientKey { .. } | Step::Visiting(_)) {
            cx.actions.push_back(Action::RemoveClientKey { address, key: self.client_key.clone() });
        }
        cx.requests.cancel_fetches(FetchPurpose::ObConfig, address);
        cx.release_audits(address);
        cx.requests.end_ob_config_attempt(address);
    }
}

fn obstacle_of(failure: ClientKeyFailure) -> ObConfigObstacle {
    match failure {
        ClientKeyFailure::ForeignKey => ObConfigObstacle::ForeignClientKey,
        ClientKeyFailure::NothingDecrypted => ObConfigObstacle::OtherFetches,
        ClientKeyFailure::SharedTor => ObConfigObstacle::SharedTor,
        ClientKeyFailure::Refused => ObConfigObstacle::ClientKeyRefused,
    }
}
