//! Opens a join connection with the Noise pattern NNpsk0, whose pre-shared key is the join secret.
//!
//! ```text
//! backend  → a random challenge, which is Noise's prologue, so that no recording can be played again
//! balancer → Noise's first message with its Hello, twice: once under each of its secrets
//! backend  → Noise's second message with its Welcome
//! ```
//!
//! Each of these has a fixed size, so nothing that a stranger sends is parsed, and a refusal looks like a welcome.

use std::time::Duration;

use serde::Serialize;
use snow::{Builder, HandshakeState};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::channel::Channel;
use super::error::JoinError;
use super::messages::{Hello, Identity, VERSION, Version, Versioned, Welcome};
use super::proof::{Claim, Prover};
use crate::crypto::{IdentityKey, JoinSecret, JoinSecrets, OnionAddress};

const NOISE: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const PROLOGUE: &[u8] = b"onionbraid join";
const PAYLOAD: usize = 592;
/// With an ephemeral key before the payload, and a tag after it.
const MESSAGE: usize = 32 + PAYLOAD + 16;
const TIME_LIMIT: Duration = Duration::from_secs(3);

type Challenge = [u8; 32];

/// The balancer's side.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    secrets: &JoinSecrets,
    hello: Hello,
) -> Result<(Channel<S>, Claim), JoinError> {
    let handshake = async {
        let mut challenge = Challenge::default();
        stream.read_exact(&mut challenge).await?;

        let mut attempts = Vec::new();
        let mut opening = Vec::new();
        for secret in secrets.all().iter().cycle().take(JoinSecrets::MOST) {
            let mut noise = start(secret, &challenge, |builder| builder.build_initiator())?;
            opening.extend(seal(&mut noise, hello)?);
            attempts.push((secret, noise));
        }
        stream.write_all(&opening).await?;

        let mut reply = [0; MESSAGE];
        stream.read_exact(&mut reply).await?;
        for (secret, mut noise) in attempts {
            let Some(payload) = open(&mut noise, &reply) else { continue };
            let Version { version } = serde_json::from_slice(&payload)?;
            if version != VERSION {
                return Err(JoinError::WrongVersion { balancer: VERSION, backend: version });
            }
            let Welcome { backend } = serde_json::from_slice(&payload)?;
            let identity = backend.ok_or(JoinError::WrongFrontend(hello.frontend))?;
            let claim = Claim::new(identity, noise.get_handshake_hash());
            return Ok((
                Channel::new(stream, noise.into_stateless_transport_mode()?, secret.clone(), hello),
                claim,
            ));
        }
        Err(JoinError::WrongSecret)
    };
    timeout(TIME_LIMIT, handshake).await.map_err(|_| JoinError::Silent)?
}

/// The backend's side.
pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    secrets: &JoinSecrets,
    frontends: &[OnionAddress],
    key: &IdentityKey,
    name: &str,
) -> Result<(Channel<S>, Hello, Prover), JoinError> {
    let handshake = async {
        let challenge: Challenge = rand::random();
        stream.write_all(&challenge).await?;
        let mut opening = [0; MESSAGE * JoinSecrets::MOST];
        stream.read_exact(&mut opening).await?;

        for secret in secrets.all() {
            for message in opening.chunks(MESSAGE) {
                let mut noise = start(secret, &challenge, |builder| builder.build_responder())?;
                let Some(payload) = open(&mut noise, message) else { continue };
                let verdict = judge(&payload, frontends);
                let backend = verdict.is_ok().then(|| Identity { address: key.address(), name: name.into() });
                stream.write_all(&seal(&mut noise, Welcome { backend })?).await?;
                let hello = verdict?;
                let prover = Prover::new(key, noise.get_handshake_hash());
                let channel =
                    Channel::new(stream, noise.into_stateless_transport_mode()?, secret.clone(), hello);
                return Ok((channel, hello, prover));
            }
        }
        // The balancer cannot open this, and so knows a wrong secret from a lost connection.
        stream.write_all(&rand::random::<[u8; MESSAGE]>()).await?;
        Err(JoinError::WrongSecret)
    };
    timeout(TIME_LIMIT, handshake).await.map_err(|_| JoinError::Silent)?
}

fn judge(payload: &[u8], frontends: &[OnionAddress]) -> Result<Hello, JoinError> {
    let Version { version } = serde_json::from_slice(payload)?;
    if version != VERSION {
        return Err(JoinError::WrongVersion { balancer: version, backend: VERSION });
    }
    let hello: Hello = serde_json::from_slice(payload)?;
    if !frontends.contains(&hello.frontend) {
        return Err(JoinError::WrongFrontend(hello.frontend));
    }
    Ok(hello)
}

fn start(
    secret: &JoinSecret,
    challenge: &Challenge,
    in_role: fn(Builder<'_>) -> Result<HandshakeState, snow::Error>,
) -> Result<HandshakeState, snow::Error> {
    let prologue = [PROLOGUE, challenge].concat();
    in_role(Builder::new(NOISE.parse()?).prologue(&prologue)?.psk(0, secret.as_bytes())?)
}

fn seal(noise: &mut HandshakeState, message: impl Serialize) -> Result<[u8; MESSAGE], JoinError> {
    let mut payload = [b' '; PAYLOAD];
    serde_json::to_writer(payload.as_mut_slice(), &Versioned { version: VERSION, message })?;
    let mut sealed = [0; MESSAGE];
    noise.write_message(&payload, &mut sealed)?;
    Ok(sealed)
}

/// `None` if it was sealed under another secret or challenge.
fn open(noise: &mut HandshakeState, message: &[u8]) -> Option<[u8; PAYLOAD]> {
    let mut payload = [0; PAYLOAD];
    noise.read_message(message, &mut payload).ok()?;
    Some(payload)
}
