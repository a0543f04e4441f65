//! Reads the times, the parameters, the shared random values and the HSDirs from a consensus.

use memchr::{memchr, memchr_iter};

use crate::crypto::RelayId;
use crate::descriptor::DEFAULT_SIZE_LIMIT;
use crate::encoding::{self, number, words};
use crate::time::UnixTime;

/// What the rings need of a microdescriptor consensus. tor has already checked its signatures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consensus {
    pub valid_after: UnixTime,
    pub valid_until: UnixTime,
    /// Seconds between votes; never zero.
    pub(super) voting_interval: u64,
    pub params: Params,
    pub(super) previous_srv: Option<[u8; 32]>,
    pub(super) current_srv: Option<[u8; 32]>,
    pub(super) hsdirs: Vec<HsDirEntry>,
}

/// An HSDir as the consensus lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HsDirEntry {
    pub id: RelayId,
    /// The digest of its microdescriptor.
    pub microdesc: [u8; 32],
}

/// The consensus parameters that bear on descriptors, with tor's defaults and ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params {
    pub period_minutes: u64,
    pub replicas: u64,
    pub spread_store: usize,
    pub spread_fetch: usize,
    pub size_limit: usize,
    /// The SENDME increment, unless congestion control is off.
    pub flow_control: Option<u8>,
}

impl Params {
    fn parse(line: &[u8]) -> Self {
        let get = |name: &str, default: usize, low: usize, high: usize| {
            let value = words(line)
                .find_map(|word| number::<i64>(word.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?));
            value.map_or(default, |value| value.clamp(low as i64, high as i64) as usize)
        };
        Self {
            period_minutes: get("hsdir_interval", 1440, 5, 14_400) as u64,
            replicas: get("hsdir_n_replicas", 2, 1, 16) as u64,
            spread_store: get("hsdir_spread_store", 4, 1, 128),
            spread_fetch: get("hsdir_spread_fetch", 3, 1, 128),
            size_limit: get("HSV3MaxDescriptorSize", DEFAULT_SIZE_LIMIT, 1, i32::MAX as usize),
            flow_control: (get("cc_alg", 2, 0, 255) != 0).then(|| get("cc_sendme_inc", 31, 1, 254) as u8),
        }
    }
}

impl Default for Params {
    fn default() -> Self {
        Self::parse(b"")
    }
}

/// Reads a consensus in pieces, so that its megabytes are never held at once.
#[derive(Default)]
pub struct ConsensusParser {
    section: Section,
    valid_after: Option<UnixTime>,
    fresh_until: Option<UnixTime>,
    valid_until: Option<UnixTime>,
    params: Params,
    previous_srv: Option<[u8; 32]>,
    current_srv: Option<[u8; 32]>,
    hsdirs: Vec<HsDirEntry>,
}

impl ConsensusParser {
    /// Takes lines without their ends.
    pub fn feed<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) {
        for line in lines {
            self.line(line);
        }
    }

    pub fn finish(self) -> Result<Consensus, ConsensusError> {
        match self.section {
            Section::Footer => {}
            Section::Start | Section::OtherFlavour => return Err(ConsensusError::WrongFlavour),
            Section::Header | Section::Relay(_) => return Err(ConsensusError::Truncated),
        }
        let valid_after = self.valid_after.ok_or(ConsensusError::Times)?;
        let fresh_until = self.fresh_until.ok_or(ConsensusError::Times)?;
        let valid_until = self.valid_until.ok_or(ConsensusError::Times)?;
        if fresh_until <= valid_after || valid_until < fresh_until {
            return Err(ConsensusError::Times);
        }
        Ok(Consensus {
            valid_after,
            valid_until,
            voting_interval: fresh_until.since(valid_after).as_secs(),
            params: self.params,
            previous_srv: self.previous_srv,
            current_srv: self.current_srv,
            hsdirs: self.hsdirs,
        })
    }

    fn line(&mut self, line: &[u8]) {
        let space = line.iter().position(|&byte| byte == b' ').unwrap_or(line.len());
        let keyword = &line[..space];
        let rest = line.get(space + 1..).unwrap_or_default();
        match (&mut self.section, keyword) {
            (Section::Start, b"network-status-version") if rest == b"3 microdesc" => {
                self.section = Section::Header
            }
            (Section::Start, _) => self.section = Section::OtherFlavour,
            (Section::OtherFlavour | Section::Footer, _) => {}
            (_, b"r") => self.enter(Section::Relay(RouterStatus::new(rest))),
            (_, b"directory-footer") => self.enter(Section::Footer),
            (Section::Relay(status), _) => status.line(keyword, rest),
            (Section::Header, b"valid-after") => self.valid_after = UnixTime::parse(rest),
            (Section::Header, b"fresh-until") => self.fresh_until = UnixTime::parse(rest),
            (Section::Header, b"valid-until") => self.valid_until = UnixTime::parse(rest),
            (Section::Header, b"params") => self.params = Params::parse(rest),
            (Section::Header, b"shared-rand-previous-value") => self.previous_srv = second_word(rest),
            (Section::Header, b"shared-rand-current-value") => self.current_srv = second_word(rest),
            (Section::Header, _) => {}
        }
    }

    fn enter(&mut self, next: Section) {
        if let Section::Relay(status) = std::mem::replace(&mut self.section, next)
            && let Some(hsdir) = status.into_hsdir()
        {
            self.hsdirs.push(hsdir);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConsensusError {
    #[error("it is not a microdescriptor consensus")]
    WrongFlavour,
    #[error("it ends before its footer")]
    Truncated,
    #[error("its validity times are missing or out of order")]
    Times,
}

#[derive(Default)]
enum Section {
    #[default]
    Start,
    OtherFlavour,
    Header,
    Relay(RouterStatus),
    Footer,
}

/// One relay's lines. Half of all relays are no HSDirs, so nothing is decoded before the flags are known.
#[derive(Default)]
struct RouterStatus {
    id: Option<[u8; 27]>,
    microdesc: Option<[u8; 43]>,
    has_hsdir_flag: bool,
    speaks_v3: bool,
    too_old: bool,
}

impl RouterStatus {
    fn new(r_line: &[u8]) -> Self {
        let after_name = memchr(b' ', r_line).and_then(|space| r_line.get(space + 1..));
        Self { id: after_name.and_then(<[u8]>::first_chunk).copied(), ..Self::default() }
    }

    fn line(&mut self, keyword: &[u8], rest: &[u8]) {
        match keyword {
            b"m" => self.microdesc = rest.try_into().ok(),
            b"s" => self.has_hsdir_flag = word_starting(rest, b"HSDir") == Some(b""),
            b"v" => self.too_old = predates_v3_hsdirs(rest),
            b"pr" => {
                self.speaks_v3 = word_starting(rest, b"HSDir=")
                    .is_some_and(|versions| encoding::versions_include(versions, 2))
            }
            _ => {}
        }
    }

    fn into_hsdir(self) -> Option<HsDirEntry> {
        if !self.has_hsdir_flag || !self.speaks_v3 || self.too_old {
            return None;
        }
        Some(HsDirEntry {
            id: RelayId(encoding::decode_array(&self.id?)?),
            microdesc: encoding::decode_array(&self.microdesc?)?,
        })
    }
}

/// The rest of the first word that starts with `prefix`.
fn word_starting<'a>(line: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let mut starts = memchr_iter(prefix[0], line).filter(|&at| at == 0 || line[at - 1] == b' ');
    starts.find_map(|at| line[at..].strip_prefix(prefix))?.split(|&byte| byte == b' ').next()
}

fn second_word<const N: usize>(line: &[u8]) -> Option<[u8; N]> {
    encoding::decode_array(words(line).nth(1)?)
}

/// Before 0.3.0.8 relays claimed the protocol but mishandled it, so tor passes over them.
fn predates_v3_hsdirs(version: &[u8]) -> bool {
    let Some(version) = version.strip_prefix(b"Tor ") else { return false };
    if version.starts_with(b"0.4.") {
        return false;
    }
    let mut parts = version.split(|byte| !byte.is_ascii_digit()).map(number::<u32>);
    let [Some(major), Some(minor), Some(micro), patch] = std::array::from_fn(|_| parts.next().flatten())
    else {
        return false;
    };
    [major, minor, micro, patch.unwrap_or(0)] < [0, 3, 0, 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "network-status-version 3 microdesc\nvalid-after 2026-01-01 00:00:00\n\
        fresh-until 2026-01-01 01:00:00\nvalid-until 2026-01-01 03:00:00\n";

    fn parse(text: &str) -> Result<Consensus, ConsensusError> {
        let mut parser = ConsensusParser::default();
        parser.feed(encoding::lines(text.as_bytes()));
        parser.finish()
    }

    #[test]
    fn an_hsdir_needs_the_flag_the_protocol_and_a_version_that_works() {
        let id = encoding::unpadded(&[1; 20]);
        let digest = encoding::unpadded(&[2; 32]);
        for (lines, hsdirs) in [
            ("s HSDir\nv Tor 0.4.8.9\npr Cons=1 HSDir=2", 1),
            ("s Fast HSDir\npr HSDir=1-2", 1),
            ("s HSDir\nv Tor 0.3.0.8\npr HSDir=1-2", 1),
            ("s HSDir\nv Arti 0.1.0\npr HSDir=2", 1),
            ("s HSDir\nv Tor 0.3.0.7-rc\npr HSDir=1-2", 0),
            ("s HSDir\npr HSDir=1 HSRend=2", 0),
            ("s HSDir", 0),
            ("s Fast NotHSDir\npr HSDir=2", 0),
        ] {
            let consensus = parse(&format!("{HEADER}r nick {id} x\nm {digest}\n{lines}\ndirectory-footer\n"));
            assert_eq!(consensus.unwrap().hsdirs.len(), hsdirs, "{lines}");
        }
    }

    #[test]
    fn parameters_are_clamped_as_in_tor() {
        let params =
            Params::parse(b"hsdir_interval=1 hsdir_n_replicas=99 hsdir_spread_store=-3 cc_sendme_inc=32");
        let expected = Params {
            period_minutes: 5,
            replicas: 16,
            spread_store: 1,
            flow_control: Some(32),
            ..Params::default()
        };
        assert_eq!(params, expected);
        assert_eq!(Params::parse(b"cc_alg=0").flow_control, None);
    }

    #[test]
    fn a_cut_or_foreign_document_is_refused() {
        assert_eq!(parse(HEADER), Err(ConsensusError::Truncated));
        assert_eq!(parse("network-status-version 3\ndirectory-footer\n"), Err(ConsensusError::WrongFlavour));
        assert_eq!(
            parse(&(HEADER.replace("01:00", "00:00") + "directory-footer\n")),
            Err(ConsensusError::Times)
        );
    }
}
