//! Arti's parser reads what we publish. It rejects a whole descriptor for one point that tor would only skip.

use std::path::{Path, PathBuf};
use std::process::Command;

use onionbraid::descriptor::{Audience, IntroPoint, Listing};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::common::cases::{self, NOW, PERIOD};
use crate::support::process::run;
use crate::support::recorded::{Sample, restricted_key};
use crate::support::synthetic::{self, OddPoint};

pub fn have_arti_judge(folder: &Path) {
    it_reads_odd_points_once_we_have_passed_them_on(folder);
    it_reads_what_we_keep_of_random_points(folder);
    it_reads_every_size_and_audience(folder);
}

fn it_reads_odd_points_once_we_have_passed_them_on(folder: &Path) {
    let odd_points = synthetic::odd_points();
    for OddPoint { fault, point, is_usable } in &odd_points {
        let sound = synthetic::point(100);
        let of_backend = signed(&listing_of(vec![point.clone(), sound.clone()]), Audience::Everyone);
        assert!(verdict(folder, &of_backend).starts_with("refused"), "Arti does not mind {fault}");

        let of_frontend = signed(&of_backend.verify().unwrap().listing, Audience::Everyone);
        let expected = if *is_usable { vec![point.clone(), sound] } else { vec![sound] };
        assert_eq!(verdict(folder, &of_frontend), auth_keys(&expected), "with {fault}");
    }
    eprintln!("Arti refused {} backends' descriptors, and read ours made from each.", odd_points.len());
}

/// About half of all 32-byte strings are keys, so about a quarter of these points are usable.
fn it_reads_what_we_keep_of_random_points(folder: &Path) {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut kept = 0;
    for _ in 0..10 {
        let mut points: Vec<_> = (0..19).map(|number| random_point(number, rng)).collect();
        points.push(synthetic::point(100));
        let passed_on = signed(&listing_of(points), Audience::Everyone).verify().unwrap().listing;
        assert_eq!(verdict(folder, &signed(&passed_on, Audience::Everyone)), auth_keys(&passed_on.points));
        kept += passed_on.points.len() - 1;
    }
    assert!((20..80).contains(&kept), "{kept} of 190 random points were kept");
    eprintln!("Arti read the {kept} of 190 random points that we passed on.");
}

/// Its keys are random bytes, and it has one more link specifier, of any type and length.
fn random_point(number: u64, rng: &mut StdRng) -> IntroPoint {
    let sound = synthetic::point(number);
    let length = rng.random_range(0..40);
    let mut link_specifiers = sound.link_specifiers.to_vec();
    link_specifiers[0] += 1;
    link_specifiers.extend([rng.random(), length]);
    link_specifiers.extend((0..length).map(|_| rng.random::<u8>()));
    IntroPoint {
        auth_key: rng.random(),
        relay: sound.relay,
        link_specifiers: link_specifiers.into(),
        onion_key: rng.random(),
        enc_key: rng.random(),
        enc_key_edwards: rng.random(),
    }
}

fn it_reads_every_size_and_audience(folder: &Path) {
    let only = |secret| Audience::Clients([restricted_key(secret).id()].into());
    for points in 1..=20 {
        for audience in [Audience::Everyone, only([7; 32])] {
            assert_eq!(verdict(folder, &ours(points, audience)), auth_keys(&cases::listing(points).points));
        }
    }
    let mut damaged = ours(3, Audience::Everyone);
    damaged.text[3000] = if damaged.text[3000] == b'A' { b'B' } else { b'A' };
    for sample in [damaged, ours(3, only([8; 32]))] {
        assert!(verdict(folder, &sample).starts_with("refused"));
    }
    eprintln!(
        "Arti read every point of 40 descriptors, and refused a damaged one and one for another client."
    );
}

/// The auth keys that Arti finds, or why it refuses the descriptor.
fn verdict(folder: &Path, sample: &Sample) -> String {
    run(arti().arg("judge").arg(save(&folder.join("judged"), sample))).trim().to_owned()
}

fn auth_keys(points: &[IntroPoint]) -> String {
    format!("{:?}", Vec::from_iter(points.iter().map(|point| point.auth_key)))
}

fn listing_of(points: Vec<IntroPoint>) -> Listing {
    Listing { points, ..Listing::default() }
}

pub fn ours(points: u64, audience: Audience) -> Sample {
    signed(&cases::listing(points), audience)
}

fn signed(listing: &Listing, audience: Audience) -> Sample {
    let key = synthetic::key(1);
    let rng = &mut rand::rng();
    let text = synthetic::signer(&key, audience, PERIOD, NOW, rng).build(listing, 1, rng);
    Sample { address: key.address(), period: PERIOD, fetched: NOW, text }
}

pub fn save(path: &Path, Sample { address, period, fetched, text }: &Sample) -> PathBuf {
    let head = format!("{address} {} {} {}\n", period.number, period.minutes, fetched.0);
    std::fs::write(path, [head.as_bytes(), text].concat()).unwrap();
    path.to_owned()
}

pub fn arti() -> Command {
    Command::new(std::env::var_os("ARTI_PEER").expect("run this through benches/peers/run"))
}
