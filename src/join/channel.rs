//! An open join connection. Each side says all that it has to say whenever that changes, and again every two seconds.

use std::convert::Infallible;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::StatelessTransportState;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::error::JoinError;
use super::messages::Hello;
use crate::crypto::{JoinSecret, JoinSecrets};
use crate::guards::Guards;

const HEARTBEAT: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(6);
/// Apart from guards.
const LARGEST_MESSAGE: usize = 4096;
const TAG: usize = 16;

pub struct Channel<S> {
    stream: S,
    noise: StatelessTransportState,
    secret: JoinSecret,
    largest_message: usize,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Channel<S> {
    pub(super) fn new(stream: S, noise: StatelessTransportState, secret: JoinSecret, hello: Hello) -> Self {
        let largest_message = LARGEST_MESSAGE + if hello.keeps_guards { Guards::LONGEST } else { 0 };
        Self { stream, noise, secret, largest_message }
    }

    /// Keeps saying what `say` makes of `facts`, and passes all that the other side says to `hear`. Returns why that
    /// has ended, which it also does if `hear` fails, or once `secrets` lack the one that opened the connection.
    pub async fn converse<Facts, Said: Serialize + PartialEq, Heard: DeserializeOwned>(
        self,
        mut secrets: watch::Receiver<JoinSecrets>,
        facts: watch::Receiver<Facts>,
        say: impl Fn(&Facts) -> Said,
        hear: impl FnMut(Heard) -> Result<(), JoinError>,
    ) -> JoinError {
        let Self { stream, noise, secret, largest_message } = self;
        let (input, output) = tokio::io::split(stream);
        let Err(error) = tokio::select! {
            ended = speak(output, &noise, facts, say) => ended,
            ended = listen(input, &noise, largest_message, hear) => ended,
            Ok(_) = secrets.wait_for(|secrets| !secrets.all().contains(&secret)) => Err(JoinError::SecretRemoved),
        };
        error
    }
}

async fn speak<Facts, Said: Serialize + PartialEq>(
    mut output: impl AsyncWrite + Unpin,
    noise: &StatelessTransportState,
    mut facts: watch::Receiver<Facts>,
    say: impl Fn(&Facts) -> Said,
) -> Result<Infallible, JoinError> {
    let mut nonce = 0;
    loop {
        let said = say(&facts.borrow_and_update());
        let text = serde_json::to_vec(&said)?;
        let mut sealed = vec![0; text.len() + TAG];
        let length = noise.write_message(nonce, &text, &mut sealed)?;
        nonce += 1;
        let frame = [&(length as u16).to_be_bytes(), &sealed[..length]].concat();
        timeout(LONGEST_SILENCE, output.write_all(&frame)).await.map_err(|_| JoinError::Silent)??;

        if let Ok(Err(_shutting_down)) = timeout(HEARTBEAT, facts.wait_for(|facts| say(facts) != said)).await
        {
            return Err(JoinError::Closed);
        }
    }
}

async fn listen<Heard: DeserializeOwned>(
    mut input: impl AsyncRead + Unpin,
    noise: &StatelessTransportState,
    largest: usize,
    mut hear: impl FnMut(Heard) -> Result<(), JoinError>,
) -> Result<Infallible, JoinError> {
    let mut nonce = 0;
    loop {
        let sealed = timeout(LONGEST_SILENCE, read_frame(&mut input, largest))
            .await
            .map_err(|_| JoinError::Silent)??;
        let mut message = vec![0; sealed.len()];
        let length = noise.read_message(nonce, &sealed, &mut message)?;
        nonce += 1;
        hear(serde_json::from_slice(&message[..length])?)?;
    }
}

async fn read_frame(input: &mut (impl AsyncRead + Unpin), largest: usize) -> Result<Vec<u8>, JoinError> {
    let length = usize::from(input.read_u16().await?);
    if length > largest {
        return Err(JoinError::Malformed);
    }
    let mut sealed = vec![0; length];
    input.read_exact(&mut sealed).await?;
    Ok(sealed)
}
