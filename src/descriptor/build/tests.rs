//! Sizes, reuse of signatures, and what the reader makes of validly signed but faulty contents.
//! Agreement with real tor is tested on the fixtures and on the private network.

use std::time::Duration;

use curve25519_dalek::EdwardsPoint;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::*;
use crate::crypto::{
    CertError, ClientKey, DescriptorKey, IdentityKey, RelayId, TimePeriod, x25519_as_ed25519,
};
use crate::descriptor::{DEFAULT_SIZE_LIMIT, Descriptor, most_clients, points_that_fit, size};

const PERIOD: TimePeriod = TimePeriod { number: 20_000, minutes: 1440 };
const NOW: UnixTime = UnixTime(1_728_043_205);

fn setup() -> (DescriptorSigner, DescriptorReader, StdRng) {
    setup_for(Audience::Everyone)
}

fn setup_for(audience: Audience) -> (DescriptorSigner, DescriptorReader, StdRng) {
    let key = IdentityKey::from_seed(&[1; 32]);
    let mut rng = StdRng::seed_from_u64(1);
    let signer = DescriptorSigner::new(&key.address(), key.for_period(PERIOD, NOW, &mut rng), audience, NOW);
    (signer, DescriptorReader::new(&key.address(), PERIOD), rng)
}

fn client(number: u64) -> ClientKey {
    ClientKey::generate(&mut StdRng::seed_from_u64(1000 + number))
}

fn clients(count: u64) -> Audience {
    Audience::Clients((0..count).map(|number| client(number).id()).collect())
}

fn lines_of(point: &IntroPoint, signer: &DescriptorKey) -> String {
    point.encode(&point.certify(signer, NOW))
}

fn point(n: u8) -> IntroPoint {
    let key = EdwardsPoint::mul_base_clamped([n; 32]);
    let enc_key = key.to_montgomery().0;
    IntroPoint {
        auth_key: key.compress().0,
        relay: RelayId([!n; 20]),
        link_specifiers: [&[3, 0, 6, 127, 0, 0, 1, 0, 80, 2, 20][..], &[!n; 20], &[3, 32], &[!n; 32]]
            .concat()
            .into(),
        onion_key: [1; 32],
        enc_key,
        enc_key_edwards: x25519_as_ed25519(&enc_key).unwrap(),
    }
}

fn listing(points: u8) -> Listing {
    Listing { points: (0..points).map(point).collect(), ..Listing::default() }
}

/// Verifies a descriptor whose inner layer is `header` and `points` points, each passed through `edit`.
fn crafted(
    header: &str,
    points: u8,
    edit: impl Fn(u8, String) -> String,
) -> Result<Descriptor, DescriptorError> {
    let (signer, reader, mut rng) = setup();
    let lines = |n| edit(n, lines_of(&point(n), &signer.key.signing));
    let inner = header.to_owned() + &(0..points).map(lines).collect::<String>();
    reader.verify(&signer.wrap(inner.as_bytes(), 1, &mut rng), NOW)
}

/// Changes a base64 character in the middle of `s`, so that the signature which ends at `end` is well formed but wrong.
fn with_forged_signature(text: &str, end: usize) -> String {
    let at = end - 20;
    let other = if text[at..].starts_with('A') { "B" } else { "A" };
    [&text[..at], other, &text[at + 1..]].concat()
}

#[test]
fn sizes_are_those_of_tor() {
    let (signer, _, mut rng) = setup();
    for (points, size) in [(1, 14_111), (8, 14_111), (9, 27_651), (18, 27_651), (19, 41_191), (20, 41_191)] {
        let text = signer.build(&listing(points), 1_000_000_000, &mut rng);
        assert_eq!(text.len(), size, "{points} points");
    }
}

#[test]
fn the_size_is_known_beforehand() {
    for audience in [Audience::Everyone, clients(0), clients(17), clients(112), clients(400)] {
        let (signer, _, mut rng) = setup_for(audience.clone());
        for points in 1..=20 {
            let listing = Listing { flow_control: Some(200), single_onion: true, ..listing(points) };
            let built = signer.build(&listing, u64::MAX, &mut rng).len();
            assert_eq!(size::size(points.into(), 65, audience.client_lines()), built);
        }
    }
    let fit = |audience, limit| points_that_fit([point(1)].iter(), &audience, limit);
    assert_eq!([50_000, 41_201, 14_122, 14_121].map(|limit| fit(Audience::Everyone, limit)), [20, 18, 8, 0]);
    assert_eq!([112, 272, 400, 417].map(|count| fit(clients(count), DEFAULT_SIZE_LIMIT)), [20, 10, 1, 0]);
    assert_eq!(most_clients(), 400);
}

#[test]
fn only_its_clients_can_read_a_restricted_descriptor() {
    let read = |audience, key: Option<u64>| {
        let (signer, reader, mut rng) = setup_for(audience);
        let reader = reader.with_client_key(key.map(|number| client(number).into()));
        reader.verify(&signer.build(&listing(1), 1, &mut rng), NOW).map(|descriptor| descriptor.restricted)
    };
    assert_eq!(read(clients(17), Some(16)), Ok(true));
    assert_eq!(read(clients(16), Some(16)), Err(DescriptorError::WrongClientKey));
    assert_eq!(read(clients(16), None), Err(DescriptorError::Restricted));
    assert_eq!(read(clients(0), None), Err(DescriptorError::Restricted));
    assert_eq!(read(Audience::Everyone, Some(1)), Ok(false));
}

#[test]
fn each_audience_has_a_cookie_of_its_own() {
    let audiences = [Audience::Everyone, clients(0), clients(1), clients(2)];
    for written in &audiences {
        for read in &audiences {
            let (signer, _, mut rng) = setup_for(written.clone());
            let (replica, ..) = setup_for(read.clone());
            let found = replica.read_back(&signer.build(&listing(1), 7, &mut rng), None, NOW).unwrap();
            assert_eq!((found.revision, found.listing), (7, (written == read).then(|| listing(1))));
            assert_eq!(found.is_restricted, *written != Audience::Everyone);
        }
    }
}

#[test]
fn marks_are_read_whatever_the_audience_and_take_only_decoy_lines() {
    let addresses: Vec<_> = (10..30).map(|n| IdentityKey::from_seed(&[n; 32]).address()).collect();
    for (audience, spare_lines) in [(Audience::Everyone, 16), (clients(3), 13), (clients(16), 0)] {
        let (signer, reader, mut rng) = setup_for(audience);
        let plain = signer.build(&listing(8), 7, &mut rng);
        let marked = signer.with_marks(addresses.clone()).build(&listing(8), 7, &mut rng);
        let (successor, ..) = setup_for(clients(1));
        let found_in = |text: &[u8]| {
            let marks = successor.read_back(text, None, NOW).unwrap().marks.unwrap();
            addresses.iter().filter(|address| marks.has(**address)).count()
        };
        assert_eq!((found_in(&plain), found_in(&marked)), (0, spare_lines));
        assert_eq!(marked.len(), plain.len());
        assert!(reader.with_client_key(Some(client(2).into())).verify(&marked, NOW).is_ok());
    }
}

#[test]
fn unchanged_points_are_not_signed_again() {
    let (signer, _, mut rng) = setup();
    let certs_of = |n| signer.point_certs()[&point(n).certified_keys()].as_ptr();
    signer.build(&listing(2), 1, &mut rng);
    let kept = certs_of(1);
    let next = Listing { points: vec![point(1), point(7)], ..listing(0) };
    signer.keep_only(next.points.iter());
    signer.build(&next, 2, &mut rng);
    assert_eq!(signer.point_certs().len(), 2);
    assert_eq!(certs_of(1), kept);
}

#[test]
fn a_signer_is_current_for_the_hour_in_which_it_was_made() {
    let (signer, ..) = setup();
    let hour = NOW.0 - NOW.0 % 3600;
    let times = [hour - 1, hour, hour + 1, hour + 3599, hour + 3600];
    assert_eq!(times.map(|time| signer.is_current_at(UnixTime(time))), [false, false, true, true, false]);
}

#[test]
fn a_renewed_signer_serves_the_same_clients_with_later_certificates() {
    let (signer, reader, mut rng) = setup_for(clients(3));
    let reader = reader.with_client_key(Some(client(2).into()));
    signer.build(&listing(2), 1, &mut rng);
    let later = NOW + Duration::from_hours(60);
    let renewed = signer.renewed(&IdentityKey::from_seed(&[1; 32]).into(), later).unwrap();
    let read = reader.verify(&renewed.build(&listing(2), 2, &mut rng), later).unwrap();
    let hour = UnixTime(later.0 - later.0 % 3600);
    assert_eq!(read.listing, listing(2));
    assert_eq!(read.expires, hour + Duration::from_hours(54));
    assert_eq!(read.signing_key_expires, hour + Duration::from_hours(55));
}

#[test]
fn another_period_or_an_expired_key_is_refused() {
    let (signer, reader, mut rng) = setup();
    let text = signer.build(&listing(1), 1, &mut rng);
    let next = DescriptorReader::new(
        &IdentityKey::from_seed(&[1; 32]).address(),
        TimePeriod { number: 20_001, ..PERIOD },
    );
    assert!(matches!(next.verify(&text, NOW), Err(DescriptorError::Certificate(_, CertError::BadSignature))));
    let late = reader.verify(&text, NOW + Duration::from_hours(56));
    assert!(matches!(late, Err(DescriptorError::Certificate(_, CertError::Expired(_)))));
    assert_eq!(
        reader.verify(&[&text[..], b"extra line\n"].concat(), NOW),
        Err(DescriptorError::Field("signature"))
    );
}

#[test]
fn a_forged_signature_is_refused_even_with_a_known_revision() {
    let (signer, reader, mut rng) = setup();
    let text = String::from_utf8(signer.build(&listing(2), 7, &mut rng)).unwrap();
    let forged_certificate =
        DescriptorError::Certificate("descriptor-signing-key-cert", CertError::BadSignature);
    for (end, error) in
        [(text.len(), DescriptorError::BadSignature), (text.find("-----END").unwrap(), forged_certificate)]
    {
        let forged = with_forged_signature(&text, end).into_bytes();
        assert_eq!(reader.verify(&forged, NOW).unwrap_err(), error);
        for known in [None, Some(7)] {
            assert_eq!(signer.read_back(&forged, known, NOW).err().as_ref(), Some(&error));
        }
    }
}

#[test]
fn a_faulty_point_is_left_out_and_the_rest_kept() {
    let stranger = DescriptorKey::generate(&mut StdRng::seed_from_u64(9));
    let edits: [&dyn Fn(String) -> String; 7] = [
        &|lines| with_forged_signature(&lines, lines.find("-----END").unwrap()),
        &|lines| with_forged_signature(&lines, lines.rfind("-----END").unwrap()),
        &|lines| lines + "legacy-key\n-----BEGIN RSA PUBLIC KEY-----\nAAAA\n-----END RSA PUBLIC KEY-----\n",
        &|lines| lines.replace("enc-key ntor", "enc-key other"),
        &|lines| lines + "auth-key\n",
        &|lines| {
            lines.replace("auth-key", "@").replace("enc-key-cert", "auth-key").replace('@', "enc-key-cert")
        },
        &|_| lines_of(&point(1), &stranger),
    ];
    for edit in edits {
        let read = crafted("create2-formats 2\n", 3, |n, lines| if n == 1 { edit(lines) } else { lines });
        assert_eq!(read.unwrap().listing.points, [point(0), point(2)]);
    }
}

#[test]
fn a_point_with_a_key_of_small_order_is_left_out() {
    let (signer, reader, mut rng) = setup();
    // −1 is of small order on the twist, and has no Edwards form.
    let mut minus_one = [0xff; 32];
    (minus_one[0], minus_one[31]) = (0xec, 0x7f);
    let mut points = vec![IntroPoint { onion_key: minus_one, ..point(1) }];
    for weak in curve25519_dalek::constants::EIGHT_TORSION {
        let (edwards, montgomery) = (weak.compress().0, weak.to_montgomery().0);
        points.push(IntroPoint { auth_key: edwards, ..point(1) });
        points.push(IntroPoint { onion_key: montgomery, ..point(1) });
        points.push(IntroPoint { enc_key: montgomery, enc_key_edwards: edwards, ..point(1) });
    }
    for weak in points {
        let text = signer.build(&Listing { points: vec![weak, point(2)], ..listing(0) }, 1, &mut rng);
        assert_eq!(reader.verify(&text, NOW).unwrap().listing.points, [point(2)]);
    }
}

#[test]
fn what_is_not_signed_is_not_parsed() {
    let (signer, reader, mut rng) = setup();
    let text = String::from_utf8(signer.build(&listing(1), 7, &mut rng)).unwrap();
    for (old, new) in
        [("hs-descriptor 3", "hs-descriptor 4"), ("counter 7", "counter x"), ("END MESSAGE", "END")]
    {
        assert_eq!(reader.verify(text.replace(old, new).as_bytes(), NOW), Err(DescriptorError::BadSignature));
    }
}

#[test]
fn a_faulty_inner_layer_is_refused_whole() {
    for (header, points, error) in [
        ("create2-formats 2\n", 21, DescriptorError::TooManyPoints),
        ("create2-formats 1\n", 1, DescriptorError::Field("create2-formats")),
        ("other\ncreate2-formats 2\n", 1, DescriptorError::Field("create2-formats")),
        ("create2-formats 2\nflow-control 1-2 0\n", 1, DescriptorError::Field("flow-control")),
        ("create2-formats 2\nintro-auth-required x\n", 1, DescriptorError::Field("intro-auth-required")),
        ("create2-formats 2\nx\n-----BEGIN A-----\nAAAA\n-----END B-----\n", 1, DescriptorError::BrokenBlock),
    ] {
        assert_eq!(crafted(header, points, |_, lines| lines), Err(error));
    }
}

#[test]
fn unknown_lines_and_old_flow_control_are_passed_over() {
    let header =
        "create2-formats 2 3\nflow-control 1 31\nnew-thing\n-----BEGIN X-----\nAAAA\n-----END X-----\n";
    assert_eq!(crafted(header, 2, |_, lines| lines + "onion-key future AAAA\n").unwrap().listing, listing(2));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn what_is_listed_is_read_back(points in 1..=20_u8, revision: u64, flow in prop::option::of(1..=254_u8), single_onion: bool) {
        let (signer, reader, mut rng) = setup();
        let listing = Listing { flow_control: flow, single_onion, ..listing(points) };
        let read = reader.verify(&signer.build(&listing, revision, &mut rng), NOW).unwrap();
        prop_assert_eq!((read.revision, read.listing), (revision, listing));
    }

    #[test]
    fn signed_garbage_never_yields_a_false_point(at in 0..700_usize, cut in 0..40_usize, junk in "[ -~\n]{0,12}") {
        let read = crafted("create2-formats 2\n", 1, |_, mut lines| {
            lines.replace_range(at..at + cut, &junk);
            lines
        });
        for found in read.map(|descriptor| descriptor.listing.points).unwrap_or_default() {
            prop_assert_eq!(found.auth_key, point(0).auth_key);
        }
    }
}
