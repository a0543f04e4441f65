//! A file that lets a daemon sign for some periods while the identity key stays offline. docs/reference/formats.md has its
//! format.
//!
//! It holds no blinded secret key, since the identity key follows from any one of those.

use std::fmt::{self, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use data_encoding::HEXLOWER;
use rand::CryptoRng;
use zeroize::Zeroizing;

use super::address::OnionAddress;
use super::blinding::{BlindedId, TimePeriod};
use super::cert::SignedCert;
use super::descriptor_key::DescriptorKey;
use super::keys::{IdentityKey, KeyPair};
use super::period_key::{MarkKey, PeriodKey};
use super::primitives::sha3;
use crate::encoding::{self, number};
use crate::time::UnixTime;

/// The most time periods in one delegation: eleven years on the public network, in a file of 1 MB, which fits in a
/// Kubernetes Secret.
pub const MAX_PERIODS: u64 = 4000;

/// A delegation whose every certificate has been checked.
pub struct Delegation {
    pub address: OnionAddress,
    pub period_minutes: u64,
    /// The end of its last period.
    pub runs_out: UnixTime,
    pub(super) counter_key: Zeroizing<[u8; 32]>,
    pub(super) checksum: [u8; 32],
    periods: Vec<DelegatedPeriod>,
}

/// One period's descriptor signing key, and the blinded key's certificate for it.
struct DelegatedPeriod {
    number: u64,
    blinded: BlindedId,
    seed: Zeroizing<[u8; 32]>,
    cert: SignedCert,
    tors_counter_key: Option<Zeroizing<[u8; 32]>>,
}

/// The version of a file, which says what the secret in a `period` line is.
enum Format {
    /// The seed of the signing key.
    One,
    /// The key of tor's revision counter. The seeds all follow from one secret, which keeps the lines as short.
    Two { signing_secret: Zeroizing<[u8; 32]> },
}

/// When a network's periods begin. A machine with no tor has to be told.
#[derive(Clone, Copy)]
pub struct Calendar {
    /// Never zero.
    pub period_minutes: u64,
    pub offset_minutes: u64,
}

impl Calendar {
    pub fn period_at(self, time: UnixTime) -> u64 {
        (time.0 / 60).saturating_sub(self.offset_minutes) / self.period_minutes
    }

    fn end_of(self, period: u64) -> UnixTime {
        UnixTime(((period + 1) * self.period_minutes + self.offset_minutes) * 60)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DelegationError {
    #[error("it is a delegation in a format that this version cannot read; upgrade onionbraid")]
    Version,
    #[error("it is a delegation that is truncated or altered; copy it again, or make a new one")]
    Checksum,
    #[error("it is a delegation with a faulty `{0}` line; make a new one with `onionbraid delegate`")]
    Line(&'static str),
}

impl IdentityKey {
    /// The text of a delegation for `periods`, with a new signing key for each.
    pub fn delegate(
        &self,
        calendar: Calendar,
        periods: RangeInclusive<u64>,
        rng: &mut impl CryptoRng,
    ) -> Zeroizing<String> {
        let minutes = calendar.period_minutes;
        let runs_out = calendar.end_of(*periods.end());
        let base64 = |secret: &[u8; 32]| Zeroizing::new(encoding::padded(secret));
        // Sized up front, since growing would leave copies of the secrets behind.
        let mut text = Zeroizing::new(String::with_capacity(512 + 300 * periods.clone().count()));
        _ = writeln!(
            text,
            "{MAGIC} 2\naddress {}\nperiod-minutes {minutes}\nruns-out {runs_out}",
            self.address()
        );
        _ = writeln!(text, "counter-key {}", *base64(&self.counter_key));
        let mut signing_secret = Zeroizing::new([0; 32]);
        rng.fill_bytes(&mut *signing_secret);
        _ = writeln!(text, "signing-secret {}", *base64(&signing_secret));
        for number in periods {
            let blinded = self.blind(TimePeriod { number, minutes });
            let expires = runs_out.min(calendar.end_of(number) + LATE_CLIENTS);
            let cert =
                blinded.certify(&DescriptorKey::from_seed(&signing_seed(&signing_secret, number)), expires);
            _ = writeln!(
                text,
                "period {number} {} {}",
                *base64(&blinded.counter_key()),
                encoding::padded(&cert)
            );
        }
        let checksum = checksum(&lines(text.as_bytes()));
        _ = writeln!(text, "checksum {}", HEXLOWER.encode(&checksum));
        text
    }
}

impl Delegation {
    pub fn is_in(bytes: &[u8]) -> bool {
        Zeroizing::new(encoding::text(bytes)).contains(MAGIC)
    }

    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, DelegationError> {
        let text = Zeroizing::new(encoding::text(bytes));
        let lines = lines(text.as_bytes());
        if field(lines.first(), MAGIC, number::<u32>).is_ok_and(|version| !matches!(version, 1 | 2)) {
            return Err(DelegationError::Version);
        }
        let (claimed, body) = lines.split_last().ok_or(DelegationError::Checksum)?;
        let checksum = checksum(body);
        if claimed.strip_prefix(b"checksum ") != Some(HEXLOWER.encode(&checksum).as_bytes()) {
            return Err(DelegationError::Checksum);
        }
        let mut body = body.iter();
        let version = field(body.next(), MAGIC, number::<u32>)?;
        let address: OnionAddress =
            field(body.next(), "address", |text| str::from_utf8(text).ok()?.parse().ok())?;
        let period_minutes = field(body.next(), "period-minutes", number)?;
        let runs_out = field(body.next(), "runs-out", UnixTime::parse)?;
        let counter_key = Zeroizing::new(field(body.next(), "counter-key", encoding::decode_array)?);
        let format = if version == 1 {
            Format::One
        } else {
            let secret = field(body.next(), "signing-secret", encoding::decode_array)?;
            Format::Two { signing_secret: Zeroizing::new(secret) }
        };
        if !(1..=MAX_PERIODS).contains(&(body.len() as u64)) {
            return Err(DelegationError::Line("period"));
        }
        let mut periods = Vec::<DelegatedPeriod>::with_capacity(body.len());
        for line in body {
            let delegated = field(Some(line), "period", |text| {
                DelegatedPeriod::parse(text, &format, &address, period_minutes)
            })?;
            let is_next =
                periods.last().is_none_or(|last| last.number.checked_add(1) == Some(delegated.number));
            if !is_next {
                return Err(DelegationError::Line("period"));
            }
            periods.push(delegated);
        }
        Ok(Self { address, period_minutes, runs_out, counter_key, checksum, periods })
    }

    /// A file in format 1 lacks tor's key. One that differs for each period hides the service from HSDirs as well.
    pub(super) fn counter_key_for(&self, period: TimePeriod) -> Zeroizing<[u8; 32]> {
        let tors = self.find(period).and_then(|delegated| delegated.tors_counter_key.clone());
        tors.unwrap_or_else(|| {
            Zeroizing::new(sha3(&[
                b"onionbraid counter key",
                &*self.counter_key,
                &period.number.to_be_bytes(),
            ]))
        })
    }

    fn find(&self, period: TimePeriod) -> Option<&DelegatedPeriod> {
        if period.minutes != self.period_minutes {
            return None;
        }
        self.periods.iter().find(|delegated| delegated.number == period.number)
    }

    pub(super) fn for_period(&self, period: TimePeriod, now: UnixTime) -> Option<PeriodKey> {
        if now >= self.runs_out {
            return None;
        }
        let delegated = self.find(period)?;
        let signing = Arc::new(DescriptorKey::from_seed(&delegated.seed));
        Some(PeriodKey {
            period,
            blinded: delegated.blinded,
            cert: delegated.cert,
            // Replicas of any release must derive the same, or they could not read each other's descriptors.
            shared_secret: KeyPair::from_seed(&delegated.seed).shared_secret(None),
            marking: MarkKey(self.counter_key_for(period)),
            signing,
        })
    }
}

impl fmt::Debug for Delegation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Delegation({} until {})", self.address, self.runs_out)
    }
}

impl DelegatedPeriod {
    fn parse(text: &[u8], format: &Format, address: &OnionAddress, minutes: u64) -> Option<Self> {
        let [period, secret, cert] = encoding::words(text).collect::<Vec<_>>()[..] else { return None };
        let number = number(period)?;
        let secret = Zeroizing::new(encoding::decode_array(secret)?);
        let delegated = Self {
            number,
            blinded: address.blind(TimePeriod { number, minutes }),
            seed: match format {
                Format::One => secret.clone(),
                Format::Two { signing_secret } => signing_seed(signing_secret, number),
            },
            cert: encoding::decode_array(cert)?,
            tors_counter_key: matches!(format, Format::Two { .. }).then_some(secret),
        };
        let cert = delegated.blinded.verifier()?.check(&delegated.cert, UnixTime(0)).ok()?;
        let certifies_seed =
            cert.subject().0.to_bytes() == DescriptorKey::from_seed(&delegated.seed).public();
        certifies_seed.then_some(delegated)
    }
}

fn signing_seed(signing_secret: &[u8; 32], period: u64) -> Zeroizing<[u8; 32]> {
    Zeroizing::new(sha3(&[b"onionbraid signing seed", signing_secret, &period.to_be_bytes()]))
}

fn field<T>(
    line: Option<&&[u8]>,
    keyword: &'static str,
    read: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, DelegationError> {
    let value = line.and_then(|line| line.strip_prefix(keyword.as_bytes())?.strip_prefix(b" "));
    value.and_then(read).ok_or(DelegationError::Line(keyword))
}

/// Line ends, indentation and blank lines do not count, so the file survives being pasted into a Secret.
fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    encoding::lines(bytes).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).collect()
}

fn checksum(lines: &[&[u8]]) -> [u8; 32] {
    sha3(&lines.iter().flat_map(|line| [*line, b"\n"]).collect::<Vec<_>>())
}

const MAGIC: &str = "onionbraid-delegation";
/// A client may use a consensus, and so its period, for 27 hours.
const LATE_CLIENTS: Duration = Duration::from_hours(30);

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::crypto::FrontendKey;

    const PUBLIC: Calendar = Calendar { period_minutes: 1440, offset_minutes: 720 };

    fn text(key: &IdentityKey) -> String {
        text_with_seed(key, 1)
    }

    fn text_with_seed(key: &IdentityKey, seed: u64) -> String {
        key.delegate(PUBLIC, 16_903..=16_905, &mut rand::rngs::StdRng::seed_from_u64(seed)).to_string()
    }

    #[test]
    fn it_covers_its_periods_and_no_certificate_outlasts_it() {
        let key = IdentityKey::from_seed(&[1; 32]);
        let pasted = format!("\u{feff}\n  {}", text(&key).replace('\n', "\r\n  "));
        let delegation = Delegation::from_file_bytes(pasted.as_bytes()).unwrap();
        // In tor's test_hs_common.c, period 16904 begins at noon on the 13th.
        assert_eq!(delegation.runs_out.to_string(), "2016-04-15 12:00:00");
        let get = |number, minutes, now| delegation.for_period(TimePeriod { number, minutes }, now);
        for number in 16_903..=16_905 {
            let PeriodKey { blinded, cert, .. } = get(number, 1440, UnixTime(0)).unwrap();
            assert_eq!(blinded, key.blind(TimePeriod { number, minutes: 1440 }).id());
            let blinded = blinded.verifier().unwrap();
            assert!(blinded.check(&cert, PUBLIC.end_of(number)).is_ok());
            assert!(blinded.check(&cert, UnixTime(delegation.runs_out.0 + 1)).is_err());
        }
        assert!(get(16_906, 1440, UnixTime(0)).is_none() && get(16_904, 8, UnixTime(0)).is_none());
        assert!(get(16_905, 1440, delegation.runs_out).is_none());
    }

    #[test]
    fn any_change_or_cut_is_refused() {
        let whole = text(&IdentityKey::from_seed(&[1; 32])).trim_end().as_bytes().to_vec();
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 1;
            assert!(Delegation::from_file_bytes(&changed).is_err(), "{index}");
            assert!(Delegation::from_file_bytes(&whole[..index]).is_err(), "{index}");
        }
    }

    #[test]
    fn a_good_checksum_does_not_excuse_a_wrong_period_line() {
        let [ours, theirs] = [1, 2].map(|seed| text(&IdentityKey::from_seed(&[seed; 32])));
        let other_secret = text_with_seed(&IdentityKey::from_seed(&[1; 32]), 2);
        let [ours, theirs, other_secret] = [&ours, &theirs, &other_secret].map(|text| lines(text.as_bytes()));
        let open = |periods: &[&[u8]]| {
            let body = [&ours[..6], periods].concat();
            let last = format!("\nchecksum {}", HEXLOWER.encode(&checksum(&body)));
            Delegation::from_file_bytes(&[body.join(&b'\n'), last.into()].concat())
        };
        assert!(open(&[ours[6]]).is_ok());
        for periods in [&[theirs[6]][..], &[ours[6], ours[8]], &[other_secret[6]], &[]] {
            assert_eq!(open(periods).unwrap_err(), DelegationError::Line("period"));
        }
    }

    #[test]
    fn each_period_has_a_signing_key_of_its_own_which_the_identity_key_does_not_renew() {
        let key = IdentityKey::from_seed(&[1; 32]);
        let delegation = FrontendKey::Delegation(Delegation::from_file_bytes(text(&key).as_bytes()).unwrap());
        let now = PUBLIC.end_of(16_902);
        let [first, second] = [16_903, 16_904].map(|number| {
            delegation.for_period(TimePeriod { number, minutes: 1440 }, now, &mut rand::rng()).unwrap()
        });
        assert_ne!(first.signing.public(), second.signing.public());
        assert_eq!(delegation.renew(&first, now + Duration::from_hours(2)).unwrap().cert, first.cert);
        assert!(FrontendKey::from(key).renew(&first, now).is_none());
    }

    #[test]
    fn the_longest_fits_in_a_kubernetes_secret() {
        let key = IdentityKey::from_seed(&[1; 32]);
        let text = key.delegate(PUBLIC, 20_000..=20_000 + MAX_PERIODS - 1, &mut rand::rng());
        assert!(text.len() < 1 << 20, "{} bytes", text.len());
    }
}
