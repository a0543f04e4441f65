//! The words for the answer to "can a new visitor get a page?".

use crate::balancer::{Doubt, Outage, Reachability};

pub const ANSWER_NAMES: [&str; 3] = ["yes", "no", "unknown"];

pub fn answer_name(answer: Reachability) -> &'static str {
    match answer {
        Reachability::Yes => "yes",
        Reachability::No(_) => "no",
        Reachability::Unknown(_) => "unknown",
    }
}

pub fn reachability_words(answer: Reachability) -> String {
    let why = why_not_yes(answer).unwrap_or_default();
    match answer {
        Reachability::Yes => "new visitors get a page".to_owned(),
        Reachability::No(_) => format!("new visitors get no page: {why}"),
        Reachability::Unknown(_) => format!("it is unknown whether new visitors get a page: {why}"),
    }
}

pub fn why_not_yes(answer: Reachability) -> Option<&'static str> {
    let why = match answer {
        Reachability::Yes => return None,
        Reachability::No(Outage::Withdrawn) => "the service is withdrawn",
        Reachability::No(Outage::NoClients) => "no client is authorized",
        Reachability::No(Outage::NoBackendWorks) => "no backend works",
        Reachability::No(Outage::NoDescriptor) => "no descriptor is published",
        Reachability::Unknown(Doubt::NoTor) => "there is no working tor to look through",
        Reachability::Unknown(Doubt::Unchecked) => "the service has no `health-check`",
        Reachability::Unknown(Doubt::CheckedDirectly) => "a direct check cannot see the backends' tors",
        Reachability::Unknown(Doubt::CannotBeChecked) => "the health checks cannot be made",
        Reachability::Unknown(Doubt::NotYetChecked) => {
            "no backend has yet answered under both its own address and the frontend's"
        }
        Reachability::Unknown(Doubt::Unconfirmed) => {
            "no HSDir has lately confirmed a working backend's points"
        }
    };
    Some(why)
}
