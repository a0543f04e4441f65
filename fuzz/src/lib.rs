//! The fixed keys and time that the targets share.

use std::sync::{Arc, LazyLock};

use onionbraid::crypto::{ClientKey, IdentityKey, PeriodKey, TimePeriod};
use onionbraid::descriptor::{Audience, DEFAULT_SIZE_LIMIT, DescriptorReader, DescriptorSigner, MAX_POINTS};
use onionbraid::time::UnixTime;
use rand::SeedableRng;
use rand::rngs::StdRng;

pub const NOW: UnixTime = UnixTime(1_767_236_400);
pub const PERIOD: TimePeriod = TimePeriod { number: 20_453, minutes: 1440 };

pub static SIGNER: LazyLock<DescriptorSigner> =
    LazyLock::new(|| DescriptorSigner::new(&identity().address(), period_key(), Audience::Everyone, NOW));

pub fn rng() -> StdRng {
    StdRng::seed_from_u64(1)
}

pub fn identity() -> IdentityKey {
    IdentityKey::from_seed(&[1; 32])
}

pub fn period_key() -> PeriodKey {
    identity().for_period(PERIOD, NOW, &mut rng())
}

/// Whatever is accepted must come out of our own descriptor unchanged, and within tor's limits.
pub fn read(text: &[u8]) {
    static READER: LazyLock<DescriptorReader> = LazyLock::new(|| {
        DescriptorReader::new(&identity().address(), PERIOD)
            .with_client_key(Some(Arc::new(ClientKey::generate(&mut rng()))))
    });
    let Ok(descriptor) = READER.verify(text, NOW) else { return };
    let ours = SIGNER.build(&descriptor.listing, 1, &mut rng());
    assert!(descriptor.listing.points.len() <= MAX_POINTS && ours.len() < DEFAULT_SIZE_LIMIT);
    assert_eq!(READER.verify(&ours, NOW).unwrap().listing, descriptor.listing);
}
