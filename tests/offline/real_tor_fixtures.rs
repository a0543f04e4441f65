//! Our reading and arithmetic against what real tor wrote and did.

use std::collections::BTreeSet;
use std::sync::Arc;

use onionbraid::balancer::{Action, BackendEvent, Balancer, Event, FetchFailure, Input};
use onionbraid::config::{WantedService, WantedState};
use onionbraid::crypto::OnionAddress;
use onionbraid::descriptor::{Audience, Descriptor, DescriptorError, DescriptorReader};
use onionbraid::directory::{NetworkKind, NetworkView};
use onionbraid::encoding;
use onionbraid::time::{Moment, Now, UnixTime};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::support::recorded::{Sample, fixture, restricted_key};
use crate::support::synthetic;

fn view(consensus: &str, microdescs: &str) -> Arc<NetworkView> {
    let microdescs: Vec<_> =
        microdescs.split("onion-key\n").skip(1).map(|text| format!("onion-key\n{text}")).collect();
    synthetic::directory(consensus, microdescs.iter().map(String::as_str)).view(NetworkKind::Testing).unwrap()
}

#[test]
fn tors_descriptors_verify_and_show_their_options() {
    for (name, single_onion, wants_pow) in
        [("plain", false, false), ("pow", false, true), ("single-onion", true, false)]
    {
        let Descriptor { listing, wants_pow: pow, .. } = Sample::named(name).verify().unwrap();
        assert_eq!(
            (listing.points.len(), listing.flow_control, listing.single_onion, pow),
            (3, Some(31), single_onion, wants_pow)
        );
    }
}

#[test]
fn tors_restricted_descriptor_opens_with_its_clients_key_alone() {
    let sample = Sample::named("restricted");
    let read = |secret: [u8; 32]| {
        let reader = DescriptorReader::new(&sample.address, sample.period)
            .with_client_key(Some(restricted_key(secret)));
        reader
            .verify(&sample.text, sample.fetched)
            .map(|opened| (opened.restricted, opened.listing.points.len()))
    };
    assert_eq!(sample.verify(), Err(DescriptorError::Restricted));
    assert_eq!((read([7; 32]), read([8; 32])), (Ok((true, 3)), Err(DescriptorError::WrongClientKey)));
}

#[test]
fn no_changed_or_missing_byte_goes_unnoticed() {
    let mut sample = Sample::named("plain");
    let whole = sample.text.clone();
    // The signature's last character has spare bits, and the LF after it is optional.
    for index in
        (0..400).chain((400..whole.len() - 200).step_by(97)).chain(whole.len() - 200..whole.len() - 2)
    {
        sample.text.clone_from(&whole);
        sample.text[index] ^= 1;
        assert!(sample.verify().is_err(), "byte {index} changed");
        sample.text = whole[..index].to_vec();
        assert!(sample.verify().is_err(), "cut at {index}");
    }
}

#[test]
fn ours_has_the_outward_shape_of_tors() {
    let sample = Sample::named("plain");
    let rng = &mut StdRng::seed_from_u64(1);
    let theirs = sample.verify().unwrap();
    let signer =
        synthetic::signer(&synthetic::key(1), Audience::Everyone, sample.period, sample.fetched, rng);
    let ours = signer.build(&theirs.listing, theirs.revision, rng);
    let shape = |text: &[u8]| -> Vec<_> {
        let is_random = |line: &[u8]| !line.contains(&b'-');
        encoding::lines(text)
            .map(|line| if is_random(line) { Err(line.len()) } else { Ok(line.to_vec()) })
            .collect()
    };
    assert_eq!((shape(&ours), ours.len()), (shape(&sample.text), sample.text.len()));
}

#[test]
fn descriptors_belong_on_exactly_the_hsdirs_that_tor_chose() {
    for (name, shared_values, current) in [("disaster", 0, None), ("early", 2, Some(0)), ("late", 2, Some(1))]
    {
        let consensus = fixture(&format!("{name}.consensus"));
        let uploads = fixture(&format!("{name}.uploads"));
        let view = view(&consensus, &fixture(&format!("{name}.microdescs")));
        assert_eq!(consensus.matches("\nshared-rand-").count(), shared_values);
        assert!(current.is_none_or(|index| view.rings[index].slot == view.current_ring().slot));

        let mut ours = BTreeSet::new();
        for address in BTreeSet::from_iter(uploads.lines().map(|line| &line[..56])) {
            for ring in &view.rings {
                let blinded = address.parse::<OnionAddress>().unwrap().blind(ring.slot.period);
                let id = encoding::unpadded(&blinded.0);
                ours.extend(ring.store_set(&blinded).iter().map(|hsdir| format!("{address} {id} {hsdir}")));
            }
        }
        assert_eq!((ours.len(), &ours), (96, &uploads.lines().map(str::to_owned).collect()), "{name}");
    }
}

#[test]
fn proof_of_work_is_warned_of_once_and_not_forwarded() {
    let sample = Sample::named("pow");
    let key = synthetic::key(1);
    // The recorded consensus, moved to the middle of the descriptor's period.
    let [after, fresh, until] = [480, 500, 540].map(|seconds| UnixTime(sample.period.number * 480 + seconds));
    let times = format!("valid-after {after}\nfresh-until {fresh}\nvalid-until {until}\nknown-flags");
    let network =
        view(&fixture("early.consensus").replacen("known-flags", &times, 1), &fixture("early.microdescs"));

    let mut now = Now { moment: Moment::default(), wall: sample.fetched };
    let settings = WantedState::new(vec![WantedService::new(key.clone(), vec![sample.address.into()])]);
    let mut balancer = Balancer::new(&settings, now, StdRng::seed_from_u64(1));
    balancer.handle(Input::Network(network), now);
    let mut fetches = 0;
    let mut warnings = 0;
    let mut uploads = Vec::new();
    while fetches < 3 {
        match balancer.poll(now) {
            Some(Action::Fetch { address, hsdir }) => {
                let is_backend = address == sample.address;
                fetches += usize::from(is_backend);
                balancer.handle(
                    Input::Fetched {
                        address: *address.as_bytes(),
                        hsdir,
                        blinded: None,
                        result: is_backend.then(|| sample.text.clone()).ok_or(FetchFailure::NotFound),
                    },
                    now,
                );
            }
            Some(Action::Upload(order)) => uploads.push(order.sign().text),
            Some(
                Action::Probe(_)
                | Action::Visit(_)
                | Action::AddClientKey { .. }
                | Action::RemoveClientKey { .. },
            ) => panic!("no check is configured"),
            Some(Action::Report(notice)) => {
                warnings += usize::from(matches!(notice, Event::Backend(_, BackendEvent::WantsPow)))
            }
            None => now.moment = balancer.deadline().unwrap(),
        }
    }
    let ours = DescriptorReader::new(&key.address(), sample.period).verify(&uploads[0], now.wall).unwrap();
    assert_eq!((warnings, ours.wants_pow, ours.listing.points.len()), (1, false, 3));
}
