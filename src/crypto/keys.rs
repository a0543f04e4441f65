//! The identity key and its blinded forms. Both are wiped on drop and neither can be printed.

use std::fmt;

use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::VerifyingKey;
use ed25519_dalek::hazmat::{ExpandedSecretKey, raw_sign};
use sha2::{Digest, Sha512};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::address::OnionAddress;
use super::blinding::{BlindedId, TimePeriod};
use super::counter::RevisionCounter;
use super::primitives::{looks_random, sha3};

/// A service's long-term key (`KS_hs_id`). It derives other keys, and signs nothing itself but a backend's join proof.
pub struct IdentityKey {
    pub(super) pair: KeyPair,
    pub(super) counter_key: Zeroizing<[u8; 32]>,
    weakness: Option<Weakness>,
}

/// How a key file falls short whose second half, the nonce prefix, is not secret. Other programs take a signature's
/// nonce from that half alone, so anyone can work out the nonce, and from it the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weakness {
    /// It has a seed and its public key, as Go and libsodium keep a key, where an expanded key belongs.
    MisplacedSeed,
    OwnPublicKey,
    Filler,
}

impl fmt::Display for Weakness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = match self {
            Self::MisplacedSeed | Self::OwnPublicKey => "a public key",
            Self::Filler => "text or a pattern",
        };
        write!(
            f,
            "its second half is {content}, where a random secret belongs. This version is safe with it, but the key \
             is exposed if anything else has signed with it, such as tor, onionbalance or an earlier onionbraid, \
             and only a new address cures that"
        )
    }
}

impl IdentityKey {
    /// From the 32 bytes inside a PKCS#8 file.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self::new(KeyPair::from_seed(seed), seed, None)
    }

    /// From the scalar and nonce prefix inside tor's key file.
    pub fn from_expanded(bytes: &[u8; 64]) -> Result<Self, DegenerateKey> {
        let mut scalar = Zeroizing::new([0; 32]);
        let mut secret = ExpandedSecretKey { scalar: Scalar::ZERO, hash_prefix: [0; 32] };
        scalar.copy_from_slice(&bytes[..32]);
        secret.hash_prefix.copy_from_slice(&bytes[32..]);
        // tor takes the stored scalar as it is; dalek's own constructor would clamp it.
        secret.scalar = Scalar::from_bytes_mod_order(*scalar);
        // Zeros are what a damaged disk leaves, and may have reached into the scalar.
        if bool::from(secret.hash_prefix.ct_eq(&[0; 32])) {
            return Err(DegenerateKey::ZeroPrefix);
        }
        if secret.scalar == Scalar::ZERO {
            return Err(DegenerateKey::ZeroScalar);
        }
        let pair = KeyPair::new(secret);
        let weakness = weakness_of(&scalar, &pair);
        Ok(Self::new(pair, bytes, weakness))
    }

    /// onionbalance keys its counter with the secret as stored, so the file format matters.
    fn new(pair: KeyPair, stored: &[u8], weakness: Option<Weakness>) -> Self {
        Self { pair, counter_key: Zeroizing::new(sha3(&[b"rev-counter-generation", stored])), weakness }
    }

    pub fn weakness(&self) -> Option<Weakness> {
        self.weakness
    }

    /// Whether the second half of the file is the public key of `address`, which a message must then not show.
    pub fn has_as_second_half(&self, address: OnionAddress) -> bool {
        self.pair.secret.hash_prefix.ct_eq(address.as_bytes()).into()
    }

    pub fn address(&self) -> OnionAddress {
        OnionAddress::from_verifying_key(&self.pair.public)
    }

    pub fn blind(&self, period: TimePeriod) -> BlindedKey {
        BlindedKey(self.pair.blind(self.address().blinding_factor(period)))
    }

    /// onionbalance's, which is the same in every period.
    pub fn revision_counter(&self) -> RevisionCounter {
        RevisionCounter::new(&self.counter_key)
    }
}

fn weakness_of(first_half: &[u8; 32], pair: &KeyPair) -> Option<Weakness> {
    let second_half = &pair.secret.hash_prefix;
    let is = |public: &[u8; 32]| bool::from(second_half.ct_eq(public));
    if is(pair.public()) || is(EdwardsPoint::mul_base_clamped(*first_half).compress().as_bytes()) {
        Some(Weakness::OwnPublicKey)
    } else if is(KeyPair::from_seed(first_half).public()) {
        Some(Weakness::MisplacedSeed)
    } else {
        (!looks_random(second_half)).then_some(Weakness::Filler)
    }
}

impl fmt::Debug for IdentityKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IdentityKey({})", self.address())
    }
}

/// Why 64 bytes cannot serve as an identity key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DegenerateKey {
    #[error(
        "its nonce prefix is all zero, so it is damaged, or any signature of tor's has revealed it; restore it from a \
         backup, or, if it has never signed, put 32 random bytes in place of the zeros, which keeps the address"
    )]
    ZeroPrefix,
    #[error("its secret is zero; restore the key from a backup")]
    ZeroScalar,
}

/// The identity key as blinded for one period (`KS_hs_blind_id`). It is as precious as the identity key,
/// which can be computed from it.
pub struct BlindedKey(pub(super) KeyPair);

impl BlindedKey {
    pub fn id(&self) -> BlindedId {
        BlindedId(self.0.public.to_bytes())
    }

    /// The key of tor's revision counter in this period. It is a hash, so the blinded key does not follow from it.
    pub(super) fn counter_key(&self) -> Zeroizing<[u8; 32]> {
        let ExpandedSecretKey { scalar, hash_prefix } = &self.0.secret;
        Zeroizing::new(sha3(&[b"rev-counter-generation\0", scalar.as_bytes(), hash_prefix]))
    }
}

/// Keeps a secret with the public key derived from it: signing with any other would leak the secret.
pub(super) struct KeyPair {
    secret: ExpandedSecretKey,
    public: VerifyingKey,
}

impl KeyPair {
    fn new(secret: ExpandedSecretKey) -> Self {
        Self { public: VerifyingKey::from(&secret), secret }
    }

    pub(super) fn from_seed(seed: &[u8; 32]) -> Self {
        Self::new(ExpandedSecretKey::from(seed))
    }

    fn blind(&self, factor: Scalar) -> Self {
        let hash = Sha512::new_with_prefix(b"Derive temporary signing key hash input");
        let digest: Zeroizing<[u8; 64]> =
            Zeroizing::new(hash.chain_update(&self.secret.hash_prefix[..]).finalize().into());
        let mut secret = ExpandedSecretKey { scalar: factor * self.secret.scalar, hash_prefix: [0; 32] };
        secret.hash_prefix.copy_from_slice(&digest[..32]);
        Self::new(secret)
    }

    pub(super) fn public(&self) -> &[u8; 32] {
        self.public.as_bytes()
    }

    /// A one-way function of the secret, for uses other than signing. Replicas of any release must derive the same
    /// from a sound key, so only that of a weak one takes in the scalar.
    pub(super) fn shared_secret(&self, weakness: Option<Weakness>) -> Zeroizing<[u8; 32]> {
        let source =
            if weakness.is_some() { self.nonce_key() } else { Zeroizing::new(self.secret.hash_prefix) };
        Zeroizing::new(sha3(&[b"onionbraid period secret", &*source, self.public()]))
    }

    /// A verifier cannot tell that the nonce is not the one that tor would take.
    pub(super) fn sign(&self, message: &[u8]) -> [u8; 64] {
        let secret = ExpandedSecretKey { scalar: self.secret.scalar, hash_prefix: *self.nonce_key() };
        raw_sign::<Sha512>(&secret, message, &self.public).to_bytes()
    }

    /// It is as secret as the scalar, whatever a file has in place of the prefix.
    fn nonce_key(&self) -> Zeroizing<[u8; 32]> {
        let ExpandedSecretKey { scalar, hash_prefix } = &self.secret;
        Zeroizing::new(sha3(&[b"onionbraid nonce key", scalar.as_bytes(), hash_prefix]))
    }
}

#[cfg(test)]
mod tests {
    use hex_literal::hex;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rand::SeedableRng;

    use super::super::blinding::factor_from_hash;
    use super::*;

    // From tor's test_hs_common.c (test_blinding_basics).
    const EXPANDED: [u8; 64] = hex!(
        "d8c7ff0e31295b66540d789af3e3df992038a9592eea01d8b7cba06d6e66d159"
        "4d6167696320576f7264733a20737065697373636f62616c742062697669756d"
    );
    const PERIOD: TimePeriod = TimePeriod { number: 1234, minutes: 1440 };
    // From tor's ed25519_vectors.inc, entry 0.
    const SEED: [u8; 32] = hex!("26c76712d89d906e6672dafa614c42e5cb1caac8c6568e4d2493087db51f0d36");

    fn expand(seed: &[u8; 32]) -> [u8; 64] {
        let mut bytes: [u8; 64] = Sha512::digest(seed).into();
        bytes[0] &= 0xf8;
        bytes[31] = bytes[31] & 0x3f | 0x40;
        bytes
    }

    /// With the nonce of RFC 8032.
    fn sign_as_tor(pair: &KeyPair, message: &[u8]) -> [u8; 64] {
        raw_sign::<Sha512>(&pair.secret, message, &pair.public).to_bytes()
    }

    fn with_second_half(first: &[u8], second: &[u8]) -> IdentityKey {
        IdentityKey::from_expanded(&[&first[..32], second].concat().try_into().unwrap()).unwrap()
    }

    #[test]
    fn a_second_half_that_is_not_secret_is_found() {
        let public = *KeyPair::from_seed(&SEED).public();
        let sound = expand(&SEED);
        let mut unclamped = sound;
        unclamped[0] |= 1;
        let counting = Vec::from_iter(200..232);
        for (first, second, weakness) in [
            (&SEED[..], &public[..], Some(Weakness::MisplacedSeed)),
            (&sound, &public, Some(Weakness::OwnPublicKey)),
            (&unclamped, &public, Some(Weakness::OwnPublicKey)),
            (&sound, &[0xff; 32], Some(Weakness::Filler)),
            (&sound, &counting, Some(Weakness::Filler)),
            (&sound, &sound[32..48].repeat(2), Some(Weakness::Filler)),
            (&sound, &EXPANDED[32..], Some(Weakness::Filler)),
            (&sound, &sound[32..], None),
            (&sound, &sound[..32], None),
        ] {
            assert_eq!(with_second_half(first, second).weakness(), weakness, "{second:?}");
        }
    }

    /// Whatever follows from the second half and from public keys is the same for two keys that share those.
    #[test]
    fn nothing_secret_follows_from_a_weak_second_half() {
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        let keys = [expand(&SEED), EXPANDED].map(|first| with_second_half(&first, &[0xff; 32]));
        let [one, other] = keys.each_ref().map(|key| key.blind(PERIOD));
        assert_ne!(one.0.sign(b"m")[..32], other.0.sign(b"m")[..32]);
        assert_ne!(keys[0].prove(b"m").0[..32], keys[1].prove(b"m").0[..32]);
        assert_ne!(one.counter_key(), other.counter_key());
        assert_ne!(keys[0].counter_key, keys[1].counter_key);
        let guess = sha3(&[b"onionbraid period secret", &other.0.secret.hash_prefix, &one.id().0]);
        assert_ne!(*keys[0].for_period(PERIOD, crate::time::UnixTime(0), rng).shared_secret, guess);
    }

    #[test]
    fn the_period_secret_of_a_sound_key_is_that_of_every_release() {
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        let key = IdentityKey::from_expanded(&expand(&SEED)).unwrap();
        let blinded = key.blind(PERIOD);
        let released = sha3(&[b"onionbraid period secret", &blinded.0.secret.hash_prefix, &blinded.id().0]);
        assert_eq!(*key.for_period(PERIOD, crate::time::UnixTime(0), rng).shared_secret, released);
    }

    #[test]
    fn blinding_matches_tor() {
        let key = IdentityKey::from_expanded(&EXPANDED).unwrap();
        let address = key.address();
        let blinded = key.blind(PERIOD);
        let id = BlindedId(hex!("3a50bf210e8f9ee955ae0014f7a6917fb65ebf098a86305abb508d1a7291b6d5"));
        assert_eq!(
            address.as_bytes(),
            &hex!("833990b085c1a688c1d4c8b1f6b56afaf5a2eca674449e1d704f83765ccb7bc6")
        );
        assert_eq!((address.blind(PERIOD), blinded.id()), (id, id));
        assert_eq!(
            [blinded.0.secret.scalar.to_bytes(), blinded.0.secret.hash_prefix],
            [
                hex!("a958dc83ac885f6814c67035de817a2c604d5d2f715282079448f789b656350b"),
                hex!("4540fe1f80aa3f7e91306b7bf7a8e367293352b14a29fdcc8c19f3558075524b")
            ]
        );
        assert_eq!(
            address.subcredential(&id).0,
            hex!("635d55907816e8d76398a675a50b1c2f3e36b42a5ca77ba3a0441285161ae07d")
        );
        // Worked out apart from this code, from the specification's formulas.
        assert_eq!(
            sign_as_tor(&blinded.0, b"test"),
            hex!(
                "6ac2d9218f694fe5fa101fb35a0c172e30c43b84cca3cf57fa360adc9b82bbd9"
                "3916f6a494d9b7f3b83cae31d8db2c57784873cb923d22808a16f9947800f802"
            )
        );
    }

    #[test]
    fn signing_matches_tor() {
        let pair = KeyPair::from_seed(&SEED);
        assert_eq!(pair.public(), &hex!("c2247870536a192d142d056abefca68d6193158e7c1a59c1654c954eccaff894"));
        assert_eq!(
            sign_as_tor(&pair, pair.public()),
            hex!(
                "d23188eac3773a316d46006fa59c095060be8b1a23582a0dd99002a82a0662bd"
                "246d8449e172e04c5f46ac0d1404cebe4aabd8a75a1457aa06cae41f3334f104"
            )
        );
        let factor =
            factor_from_hash(hex!("54a513898b471d1d448a2f3c55c1de2c0ef718c447b04497eeb999ed32027823"));
        assert_eq!(
            pair.blind(factor).public(),
            &hex!("1fc1fa4465bd9d4956fdbdc9d3acb3c7019bb8d5606b951c2e1dfe0b42eaeb41")
        );
    }

    #[test]
    fn counters_match_onionbalance_for_both_formats() {
        let mut tor_format = IdentityKey::from_expanded(&EXPANDED).unwrap().revision_counter();
        assert_eq!([tor_format.at(0), tor_format.at(86_400)], [17_711, 2_842_974_614]);
        let mut pem = IdentityKey::from_seed(&SEED).revision_counter();
        assert_eq!([pem.at(0), pem.at(86_400)], [7_983, 2_826_798_546]);
    }

    #[test]
    fn tors_counter_has_the_key_of_the_blinded_secret() {
        let key = IdentityKey::from_expanded(&EXPANDED).unwrap().blind(PERIOD).counter_key();
        let mut counter = RevisionCounter::new(&key);
        // Worked out apart from this code. The private network checks the counter against tor itself.
        assert_eq!([counter.at(0), counter.at(86_400)], [10_921, 2_834_377_851]);
    }

    #[test]
    fn a_delegation_holds_no_secret_that_leads_to_the_identity() {
        let key = IdentityKey::from_seed(&SEED);
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        let calendar = crate::crypto::Calendar { period_minutes: 1440, offset_minutes: 720 };
        let text = key.delegate(calendar, 1230..=1240, rng);
        // The text itself, and each of its words in every encoding that it could be in.
        let mut contents = vec![text.as_bytes().to_vec()];
        for word in text.split_whitespace().map(|word| word.trim_end_matches(".onion")) {
            contents.extend(crate::encoding::decode(word.as_bytes()));
            for encoding in [data_encoding::HEXUPPER, data_encoding::BASE32_NOPAD] {
                contents.extend(encoding.decode(word.to_uppercase().as_bytes()));
            }
        }
        let holds = |secret: &[u8]| {
            secret
                .windows(8)
                .any(|part| contents.iter().any(|content| content.windows(8).any(|found| found == part)))
        };
        assert!(holds(&*key.counter_key) && holds(key.pair.public()), "the search finds what is there");
        assert!(holds(&*key.blind(PERIOD).counter_key()));
        assert!(!holds(&SEED) && !holds(&expand(&SEED)));
        let blinded = (1230..=1240).map(|number| key.blind(TimePeriod { number, minutes: 1440 }).0);
        for pair in blinded.chain([KeyPair::from_seed(&SEED)]) {
            assert!(!holds(pair.secret.scalar.as_bytes()) && !holds(&pair.secret.hash_prefix));
        }
    }

    #[test]
    fn degenerate_keys_are_refused() {
        let mut no_prefix = EXPANDED;
        let mut no_scalar = EXPANDED;
        no_prefix[32..].fill(0);
        no_scalar[..32].fill(0);
        assert_eq!(IdentityKey::from_expanded(&no_prefix).unwrap_err(), DegenerateKey::ZeroPrefix);
        assert_eq!(IdentityKey::from_expanded(&no_scalar).unwrap_err(), DegenerateKey::ZeroScalar);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_seed_and_its_expanded_form_sign_alike(seed: [u8; 32], number: u64, message: Vec<u8>) {
            let period = TimePeriod { number, minutes: 1440 };
            let short = IdentityKey::from_seed(&seed);
            let long = IdentityKey::from_expanded(&expand(&seed)).unwrap();
            prop_assert_eq!(short.blind(period).0.sign(&message), long.blind(period).0.sign(&message));
            prop_assert_eq!(short.blind(period).id(), long.address().blind(period));
        }

        #[test]
        fn a_signature_verifies(seed: [u8; 32], message: Vec<u8>) {
            let BlindedKey(pair) = IdentityKey::from_seed(&seed).blind(PERIOD);
            prop_assert!(pair.public.verify_strict(&message, &pair.sign(&message).into()).is_ok());
        }

        #[test]
        fn every_bit_of_the_prefix_reaches_the_nonce(seed: [u8; 32], bit in 256..512_usize) {
            let mut other = expand(&seed);
            other[bit / 8] ^= 1 << (bit % 8);
            let [one, two] = [expand(&seed), other].map(|bytes| IdentityKey::from_expanded(&bytes).unwrap().blind(PERIOD));
            prop_assert_eq!(one.id(), two.id());
            prop_assert_ne!(&one.0.sign(b"m")[..32], &two.0.sign(b"m")[..32]);
        }
    }
}
