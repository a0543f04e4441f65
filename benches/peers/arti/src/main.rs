//! `arti-peer judge SAMPLE...` prints the auth keys that Arti finds in each sample.
//! `arti-peer time SECONDS BACKEND FRONTEND` prints the seconds that each operation takes.
//!
//! A sample is a file with one line, `ADDRESS PERIOD MINUTES TIME`, and then a descriptor. Its client's secret, if it
//! has one, is 32 sevens.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant, SystemTime};

use tor_cell::chancell::msg::HandshakeType;
use tor_checkable::TimeBound;
use tor_hscrypto::Subcredential;
use tor_hscrypto::pk::{HsBlindId, HsBlindIdKey, HsClientDescEncKeypair, HsId, HsIdKey, HsIdKeypair};
use tor_hscrypto::time::TimePeriod;
use tor_llcrypto::pk::{curve25519, ed25519};
use tor_netdoc::NetdocBuilder;
use tor_netdoc::doc::hsdesc::{HsDesc, HsDescBuilder, create_desc_sign_key_cert};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Sample {
    blinded: HsBlindId,
    subcredential: Subcredential,
    period: TimePeriod,
    time: SystemTime,
    text: String,
}

impl Sample {
    fn load(path: &str) -> Result<Self> {
        let file = std::fs::read_to_string(path)?;
        let (head, text) = file.split_once('\n').ok_or("no first line")?;
        let [address, number, minutes, time] = head.split(' ').collect::<Vec<_>>()[..] else {
            return Err("a first line of another form".into());
        };
        let period = TimePeriod::from_parts(minutes.parse()?, number.parse()?, 0);
        let (blinded, subcredential) =
            HsIdKey::try_from(address.parse::<HsId>()?)?.compute_blinded_key(period)?;
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(time.parse()?);
        Ok(Self { blinded: blinded.id(), subcredential, period, time, text: text.to_owned() })
    }

    fn verify(&self, client: Option<&HsClientDescEncKeypair>) -> Result<HsDesc> {
        let checked = HsDesc::parse_decrypt_validate(&self.text, &self.blinded, &self.subcredential, client)?;
        Ok(checked.if_valid_at(&self.time)?)
    }
}

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["judge", paths @ ..] => paths.iter().try_for_each(|path| judge(&Sample::load(path)?)),
        ["time", seconds, backend, frontend] => {
            time(seconds.parse()?, &Sample::load(backend)?, &Sample::load(frontend)?)
        }
        _ => Err("usage: arti-peer judge SAMPLE... | time SECONDS BACKEND FRONTEND".into()),
    }
}

fn judge(sample: &Sample) -> Result<()> {
    let secret = curve25519::StaticSecret::from([7; 32]);
    let client = HsClientDescEncKeypair::new(curve25519::PublicKey::from(&secret).into(), secret.into());
    match sample.verify(None).or_else(|_| sample.verify(Some(&client))) {
        Ok(found) => {
            let keys = found.intro_points().iter().map(|point| point.ipt_sid_key().to_bytes());
            println!("{:?}", Vec::from_iter(keys));
        }
        Err(error) => println!("refused: {error}"),
    }
    Ok(())
}

fn time(seconds: f64, backend: &Sample, frontend: &Sample) -> Result<()> {
    let listed = frontend.verify(None)?;
    let expiry = frontend.time + Duration::from_hours(54);
    let identity =
        HsIdKeypair::from(ed25519::ExpandedKeypair::from(&ed25519::Keypair::generate(&mut rand::rng())));
    let period_keys = || -> Result<_> {
        let (public, blinded, subcredential) = identity.compute_blinded_key(frontend.period)?;
        let signing = ed25519::Keypair::generate(&mut rand::rng());
        let cert = create_desc_sign_key_cert(&signing.verifying_key(), &blinded, expiry)?;
        Ok((public, signing, cert, subcredential))
    };
    let build = |(public, signing, cert, subcredential): &(HsBlindIdKey, _, _, _)| -> Result<String> {
        let builder = HsDescBuilder::default()
            .blinded_id(public)
            .hs_desc_sign(signing)
            .hs_desc_sign_cert(Clone::clone(cert))
            .create2_formats(&[HandshakeType::NTOR])
            .auth_required(None)
            .is_single_onion_service(false)
            .intro_points(listed.intro_points())
            .intro_auth_key_cert_expiry(expiry)
            .intro_enc_key_cert_expiry(expiry)
            .lifetime(180.into())
            .revision_counter(1.into())
            .subcredential(*subcredential);
        Ok(builder.build_sign(&mut rand::rng())?)
    };
    let kept = period_keys()?;
    report("verify", seconds, || backend.verify(None))?;
    report("build", seconds, || build(&period_keys()?))?;
    report("rebuild", seconds, || build(&kept))
}

fn report<T>(name: &str, seconds: f64, work: impl Fn() -> Result<T>) -> Result<()> {
    let start = Instant::now();
    let mut times = Vec::new();
    while times.is_empty() || start.elapsed().as_secs_f64() < seconds {
        let began = Instant::now();
        black_box(work()?);
        times.push(began.elapsed());
    }
    times.sort();
    println!("{name} {}", times[times.len() / 2].as_secs_f64());
    Ok(())
}
