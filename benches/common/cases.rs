//! Each operation that is timed.

use std::hint::black_box;

use onionbraid::crypto::{FrontendKey, TimePeriod};
use onionbraid::descriptor::{Audience, DescriptorReader, Listing};
use onionbraid::directory::{Directory, NetworkKind, identity_in};
use onionbraid::time::UnixTime;

use crate::support::recorded::Sample;
use crate::support::synthetic::{self, Relay, Relays};

pub const NOW: UnixTime = UnixTime(1_767_236_400);
pub const PERIOD: TimePeriod = TimePeriod { number: 20_453, minutes: 1440 };

pub type Work = Box<dyn FnMut()>;

pub struct Case {
    pub name: &'static str,
    pub ours: Work,
}

impl Case {
    fn new(name: &'static str, ours: impl FnMut() + 'static) -> Self {
        Self { name, ours: Box::new(ours) }
    }
}

pub fn all() -> [Case; 5] {
    [verify(), refetch(), build(), rebuild(), consensus()]
}

fn verify() -> Case {
    let Sample { address, period, fetched, text } = Sample::named("plain");
    let reader = DescriptorReader::new(&address, period);
    let ours = move || assert_eq!(reader.verify(black_box(&text), fetched).unwrap().listing.points.len(), 3);
    Case::new("verify", ours)
}

fn refetch() -> Case {
    let sample = Sample::named("plain");
    let held = sample.verify().unwrap();
    let ours = move || {
        assert!(held.is_repeated_by(black_box(&sample.text)) && black_box(sample.fetched) <= held.expires)
    };
    Case::new("refetch", ours)
}

pub fn listing(points: u64) -> Listing {
    Listing {
        points: (0..points).map(synthetic::point).collect(),
        flow_control: Some(31),
        single_onion: false,
    }
}

pub fn build_anew(key: &FrontendKey, listing: &Listing) -> Vec<u8> {
    let rng = &mut rand::rng();
    synthetic::signer(key, Audience::Everyone, PERIOD, NOW, rng).build(listing, 1, rng)
}

fn build() -> Case {
    let key = synthetic::key(1);
    let listing = listing(16);
    Case::new("build", move || _ = black_box(build_anew(&key, &listing)))
}

/// Each time, a minute has passed and one of eight backends has two new points.
fn rebuild() -> Case {
    let key = synthetic::key(1);
    let mut listing = listing(16);
    let signer = synthetic::signer(&key, Audience::Everyone, PERIOD, NOW, &mut rand::rng());
    let mut counter = key.revision_counter();
    let mut seconds = 0;
    let mut spare = [16, 17].map(synthetic::point);
    let ours = move || {
        listing.points[..2].swap_with_slice(&mut spare);
        seconds = (seconds + 60) % 129_600;
        signer.keep_only(listing.points.iter());
        black_box(signer.build(&listing, counter.at(seconds), &mut rand::rng()));
    };
    Case::new("rebuild", ours)
}

/// Two directories of the live size, which differ in every fiftieth relay.
fn churned(now: UnixTime) -> [Relays; 2] {
    let before = Relays::new(9000, now);
    let mut after = before.clone();
    for index in (0..9000).step_by(100).flat_map(|index| [index, index + 1]) {
        after.all[index] = Relay::new(9000 + index as u64);
    }
    [before, after]
}

/// As the daemon does with tor's answer to `GETINFO md/id/`.
pub fn learn_of_relays<'a>(directory: &mut Directory, relays: impl IntoIterator<Item = &'a Relay>) {
    for relay in relays {
        directory.learn_of_relay(relay.id, identity_in(relay.microdesc.as_bytes()));
    }
}

fn consensus() -> Case {
    let sides = churned(NOW);
    let mut directory = Directory::default();
    let mut turn = 0;
    // For each side, the HSDirs that the other lacks.
    let new_hsdirs = [0, 1].map(|side| {
        let pairs = sides[side].all.iter().zip(&sides[1 - side].all);
        let changed = pairs.filter(|(own, other)| own.hsdir && own.id != other.id);
        Vec::from_iter(changed.map(|(own, _)| own.clone()))
    });
    let texts = sides.each_ref().map(Relays::consensus);
    synthetic::update(&mut directory, &texts[0], sides[0].hsdir_microdescs());
    let ours = move || {
        turn = 1 - turn;
        synthetic::update(&mut directory, &texts[turn], []);
        assert_eq!(directory.missing().len(), new_hsdirs[turn].len());
        learn_of_relays(&mut directory, &new_hsdirs[turn]);
        assert_eq!(directory.view(NetworkKind::Public).unwrap().current_ring().len(), 4500);
    };
    Case::new("consensus", ours)
}
