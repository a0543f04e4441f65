//! A made-up directory, backends and HSDirs, for faults and scale.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use curve25519_dalek::EdwardsPoint;
use onionbraid::crypto::{BlindedId, FrontendKey, IdentityKey, OnionAddress, RelayId, TimePeriod, sha3};
use onionbraid::descriptor::{Audience, DescriptorSigner, IntroPoint, Listing};
use onionbraid::directory::{ConsensusParser, Directory, MicrodescParser, NetworkKind, NetworkView};
use onionbraid::encoding;
use onionbraid::time::UnixTime;
use rand::rngs::StdRng;
use rand::{CryptoRng, SeedableRng};
use sha2::{Digest, Sha256};

/// A network with the public one's timing. Its entries have live sizes: 9,000 relays make about 3 MB of
/// consensus and 11 MB of microdescriptors.
#[derive(Clone)]
pub struct Relays {
    pub valid_after: UnixTime,
    pub params: String,
    pub all: Vec<Relay>,
}

#[derive(Clone)]
pub struct Relay {
    pub id: RelayId,
    pub hsdir: bool,
    pub microdesc: String,
}

fn bytes<const N: usize>(purpose: &str, number: u64) -> [u8; N] {
    sha3(&[purpose.as_bytes(), &number.to_be_bytes()])[..N].try_into().unwrap()
}

impl Relay {
    pub fn new(number: u64) -> Self {
        let key = encoding::padded(&[bytes::<28>("rsa", number); 5].concat());
        let mut microdesc = format!(
            "onion-key\n-----BEGIN RSA PUBLIC KEY-----\n{}\n{}\n{}\n",
            &key[..64],
            &key[64..128],
            &key[128..]
        );
        microdesc += &format!(
            "-----END RSA PUBLIC KEY-----\nntor-onion-key {}\nfamily",
            encoding::unpadded(&bytes::<32>("ntor", number))
        );
        microdesc += &format!(" ${}", RelayId(bytes("family", number))).repeat(20);
        microdesc += &format!("\nid ed25519 {}\n", encoding::unpadded(&bytes::<32>("ed25519", number)));
        Self { id: RelayId(bytes("id", number)), hsdir: number.is_multiple_of(2), microdesc }
    }
}

impl Relays {
    /// Every second relay is an HSDir.
    pub fn new(count: u64, now: UnixTime) -> Self {
        Self {
            valid_after: UnixTime(now.0 / 3600 * 3600),
            params: "cc_alg=2".to_owned(),
            all: (0..count).map(Relay::new).collect(),
        }
    }

    pub fn consensus(&self) -> String {
        let after = self.valid_after;
        let day = after.0 / 86_400;
        let [fresh, until] = [1, 3].map(|hours| after + Duration::from_hours(hours));
        let [previous, current] = [day - 1, day].map(|day| encoding::padded(&bytes::<32>("srv", day)));
        let mut text = format!(
            "network-status-version 3 microdesc\nvote-status consensus\nconsensus-method 32\nvalid-after {after}\n\
             fresh-until {fresh}\nvalid-until {until}\nvoting-delay 300 300\nknown-flags Fast Guard HSDir Running \
             Stable V2Dir Valid\nparams {}\nshared-rand-previous-value 9 {previous}\nshared-rand-current-value 9 {current}\n",
            self.params
        );
        let mut ordered: Vec<_> = self.all.iter().enumerate().collect();
        ordered.sort_by_key(|(_, relay)| relay.id);
        for (number, relay) in ordered {
            let id = encoding::unpadded(&relay.id.0);
            let digest = encoding::unpadded(&Sha256::digest(&relay.microdesc));
            let flag = if relay.hsdir { " HSDir" } else { "" };
            _ = write!(
                text,
                "r relay{number} {id} 2038-01-01 00:00:00 127.0.0.1 9001 0\nm {digest}\ns Fast Guard{flag} Running Stable \
                 V2Dir Valid\nv Tor 0.4.8.12\npr Conflux=1 Cons=1-2 Desc=1-2 DirCache=2 FlowCtrl=1-2 HSDir=2 HSIntro=4-5 \
                 HSRend=1-2 Link=1-5 LinkAuth=1,3 Microdesc=1-2 Padding=2 Relay=1-4\nw Bandwidth=9000\n"
            );
        }
        text + "directory-footer\n"
    }

    pub fn hsdir_microdescs(&self) -> impl Iterator<Item = &str> {
        self.all.iter().filter(|relay| relay.hsdir).map(|relay| relay.microdesc.as_str())
    }

    pub fn view(&self) -> Arc<NetworkView> {
        directory(&self.consensus(), self.hsdir_microdescs()).view(NetworkKind::Public).unwrap()
    }
}

pub fn directory<'a>(consensus: &str, microdescs: impl IntoIterator<Item = &'a str>) -> Directory {
    let mut directory = Directory::default();
    update(&mut directory, consensus, microdescs);
    directory
}

pub fn update<'a>(directory: &mut Directory, consensus: &str, microdescs: impl IntoIterator<Item = &'a str>) {
    let mut parser = ConsensusParser::default();
    parser.feed(encoding::lines(consensus.as_bytes()));
    directory.set_consensus(parser.finish().unwrap());
    let parse = |text: &str| {
        let mut parser = MicrodescParser::default();
        encoding::lines(text.as_bytes()).for_each(|line| parser.line(line));
        parser.finish()
    };
    directory.learn_by_digest(microdescs.into_iter().map(parse).collect());
}

/// Different numbers give different keys and relays.
pub fn point(number: u64) -> IntroPoint {
    let relay = RelayId(bytes("intro", number));
    let link =
        [&[3, 0, 6, 127, 0, 0, 1, 35, 41, 2, 20][..], &relay.0, &[3, 32], &bytes::<32>("link", number)];
    let [auth, enc] = ["auth", "enc"].map(|key| EdwardsPoint::mul_base_clamped(bytes(key, number)));
    let auth_key = auth.compress().0;
    let onion_key = bytes("onion", number);
    let enc_key = enc.to_montgomery().0;
    let enc_key_edwards = enc.to_montgomery().to_edwards(0).unwrap().compress().0;
    IntroPoint { auth_key, relay, link_specifiers: link.concat().into(), onion_key, enc_key, enc_key_edwards }
}

/// A point for which Arti rejects the whole descriptor.
pub struct OddPoint {
    pub fault: &'static str,
    pub point: IntroPoint,
    /// Only its `enc-key-cert` is at fault. With that put right it is `point(0)`.
    pub is_usable: bool,
}

pub fn odd_points() -> Vec<OddPoint> {
    // No point of the curve has 2 as its y coordinate, or as its u coordinate.
    let mut two = [0; 32];
    two[0] = 2;
    let mut minus_one = [0xff; 32];
    minus_one[0] = 0xec;
    minus_one[31] = 0x7f;
    let mut with_sign_bit = point(0).enc_key_edwards;
    with_sign_bit[31] |= 0x80;
    let links = point(0).link_specifiers;

    let certifying = |fault, enc_key_edwards| OddPoint {
        fault,
        point: IntroPoint { enc_key_edwards, ..point(0) },
        is_usable: true,
    };
    let unusable = |fault, point| OddPoint { fault, point, is_usable: false };
    let linked_by = |bytes: &[u8]| IntroPoint { link_specifiers: bytes.into(), ..point(0) };
    vec![
        certifying("an enc-key-cert for another key", point(1).enc_key_edwards),
        certifying("an enc-key-cert with the sign bit set", with_sign_bit),
        certifying("an enc-key-cert off the curve", two),
        unusable("an auth key off the curve", IntroPoint { auth_key: two, ..point(0) }),
        unusable("an enc-key on the twist", IntroPoint { enc_key: two, ..point(0) }),
        unusable("an enc-key of -1", IntroPoint { enc_key: minus_one, ..point(0) }),
        unusable("link specifiers that are cut short", linked_by(&links[..links.len() - 1])),
        unusable("a byte after the link specifiers", linked_by(&[&links[..], &[0]].concat())),
        unusable("no link specifiers", linked_by(&[])),
    ]
}

pub fn seed(number: u64) -> [u8; 32] {
    bytes("identity", number)
}

pub fn identity(number: u64) -> IdentityKey {
    IdentityKey::from_seed(&seed(number))
}

pub fn key(number: u64) -> Arc<FrontendKey> {
    Arc::new(identity(number).into())
}

pub fn signer(
    key: &FrontendKey,
    audience: Audience,
    period: TimePeriod,
    now: UnixTime,
    rng: &mut impl CryptoRng,
) -> DescriptorSigner {
    DescriptorSigner::new(&key.address(), key.for_period(period, now, rng).unwrap(), audience, now)
}

#[derive(Clone)]
pub struct Backend {
    pub key: Arc<FrontendKey>,
    pub audience: Audience,
    pub listing: Listing,
    pub revision: u64,
    /// When it last uploaded.
    pub signed: UnixTime,
    next_point: u64,
}

impl Backend {
    pub fn new(number: u64, now: UnixTime) -> Self {
        let listing = Listing { flow_control: Some(31), ..Listing::default() };
        let mut backend = Self { next_point: number << 32, ..Self::with_listing(key(number), listing, now) };
        backend.restart(now);
        backend
    }

    pub fn with_listing(key: Arc<FrontendKey>, listing: Listing, now: UnixTime) -> Self {
        Self { key, audience: Audience::Everyone, listing, revision: 0, signed: now, next_point: 0 }
    }

    pub fn address(&self) -> OnionAddress {
        self.key.address()
    }

    /// Replaces every point.
    pub fn restart(&mut self, now: UnixTime) {
        self.listing.points = (self.next_point..self.next_point + 3).map(point).collect();
        self.next_point += 3;
        self.renew(now);
    }

    pub fn renew(&mut self, now: UnixTime) {
        self.revision += 1;
        self.signed = now;
    }

    /// The same bytes each time, until the next renewal.
    pub fn descriptor(&self, period: TimePeriod) -> Vec<u8> {
        let rng = &mut StdRng::from_seed(sha3(&[self.address().as_bytes(), &self.revision.to_be_bytes()]));
        signer(&self.key, self.audience.clone(), period, self.signed, rng).build(
            &self.listing,
            self.revision,
            rng,
        )
    }

    pub fn points_in(&self, listing: &Listing) -> usize {
        self.listing.points.iter().filter(|point| listing.points.contains(point)).count()
    }
}

/// What the HSDirs behind the scripted control port hold.
#[derive(Default)]
pub struct Stores(pub BTreeMap<(BlindedId, RelayId), Arc<[u8]>>);

impl Stores {
    /// Like tor, takes only a higher revision than the one it holds.
    pub fn offer(&mut self, hsdir: RelayId, text: &Arc<[u8]>) -> bool {
        let slot = (blinded_id(text), hsdir);
        let newer = self.0.get(&slot).is_none_or(|held| revision(held) < revision(text));
        if newer {
            self.0.insert(slot, text.clone());
        }
        newer
    }

    pub fn holders(&self, blinded: &BlindedId) -> Vec<RelayId> {
        self.0.keys().filter(|(id, _)| id == blinded).map(|(_, hsdir)| *hsdir).collect()
    }
}

pub fn signing_cert(text: &[u8]) -> Vec<u8> {
    encoding::decode(&encoding::lines(text).skip(4).take(3).collect::<Vec<_>>().concat()).unwrap()
}

pub fn blinded_id(text: &[u8]) -> BlindedId {
    BlindedId(signing_cert(text)[44..76].try_into().unwrap())
}

/// A certificate gives its expiry in hours.
pub fn signing_key_expires(text: &[u8]) -> UnixTime {
    let hours = u32::from_be_bytes(signing_cert(text)[2..6].try_into().unwrap());
    UnixTime(3600 * u64::from(hours))
}

pub fn revision(text: &[u8]) -> u64 {
    encoding::lines(text).find_map(|line| encoding::number(line.strip_prefix(b"revision-counter ")?)).unwrap()
}
