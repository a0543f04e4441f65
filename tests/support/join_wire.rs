//! The join protocol as `docs/reference/formats.md` gives it, written without the program's own code for it.
//! A change to the program that would shut out a released backend or balancer therefore fails the tests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use snow::{Builder, HandshakeState, StatelessTransportState};

const PAYLOAD: usize = 592;
pub const MESSAGE: usize = 640;

/// One direction each of an open connection. A clone may take the other.
#[derive(Clone)]
pub struct Wire {
    pub stream: Arc<TcpStream>,
    noise: Arc<StatelessTransportState>,
    /// What the backend's proof is a signature of.
    pub to_sign: Vec<u8>,
    said: u64,
    heard: u64,
}

/// A balancer's connection on which the backend has sent its challenge.
pub struct Dialled {
    pub stream: TcpStream,
    pub challenge: [u8; 32],
}

impl Dialled {
    pub fn to(address: SocketAddr) -> Self {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let mut challenge = [0; 32];
        stream.read_exact(&mut challenge).unwrap();
        Self { stream, challenge }
    }

    pub fn opening(&self, secret: &str, hello: &Value) -> (HandshakeState, Vec<u8>) {
        let mut noise = noise(secret, &self.challenge, |builder| builder.build_initiator());
        let message = seal(&mut noise, hello);
        (noise, message.repeat(2))
    }

    /// Returns the backend's welcome too, or `None` if the reply cannot be opened.
    pub fn open_with(mut self, mut noise: HandshakeState, opening: &[u8]) -> Option<(Wire, Value)> {
        self.stream.write_all(opening).unwrap();
        let mut reply = [0; MESSAGE];
        self.stream.read_exact(&mut reply).unwrap();
        let welcome = open(&mut noise, &reply)?;
        Some((Wire::new(self.stream, noise), welcome))
    }

    pub fn open(self, secret: &str, hello: &Value) -> Option<(Wire, Value)> {
        let (noise, opening) = self.opening(secret, hello);
        self.open_with(noise, &opening)
    }
}

/// The backend's side of the handshake. `None` if the balancer has another secret, or has gone.
pub fn answer(mut stream: TcpStream, secret: &str, welcome: &Value) -> Option<(Wire, Value)> {
    let challenge: [u8; 32] = rand::random();
    stream.write_all(&challenge).ok()?;
    let mut opening = [0; 2 * MESSAGE];
    stream.read_exact(&mut opening).ok()?;
    for message in opening.chunks(MESSAGE) {
        let mut noise = noise(secret, &challenge, |builder| builder.build_responder());
        if let Some(hello) = open(&mut noise, message) {
            stream.write_all(&seal(&mut noise, welcome)).ok()?;
            return Some((Wire::new(stream, noise), hello));
        }
    }
    _ = stream.write_all(&rand::random::<[u8; MESSAGE]>());
    None
}

impl Wire {
    fn new(stream: TcpStream, noise: HandshakeState) -> Self {
        let to_sign = [b"onionbraid join proof", noise.get_handshake_hash()].concat();
        let noise = Arc::new(noise.into_stateless_transport_mode().unwrap());
        Self { stream: Arc::new(stream), noise, to_sign, said: 0, heard: 0 }
    }

    pub fn frame(&mut self, message: &Value) -> Vec<u8> {
        let mut sealed = vec![0; 65_535];
        let length =
            self.noise.write_message(self.said, message.to_string().as_bytes(), &mut sealed).unwrap();
        self.said += 1;
        [&(length as u16).to_be_bytes(), &sealed[..length]].concat()
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.stream.as_ref().write_all(bytes)
    }

    pub fn say(&mut self, message: &Value) -> io::Result<()> {
        let frame = self.frame(message);
        self.send(&frame)
    }

    /// `None` once the connection has ended.
    pub fn hear(&mut self) -> Option<Value> {
        let mut length = [0; 2];
        self.stream.as_ref().read_exact(&mut length).ok()?;
        let mut sealed = vec![0; u16::from_be_bytes(length).into()];
        self.stream.as_ref().read_exact(&mut sealed).ok()?;
        let mut message = vec![0; sealed.len()];
        let length = self.noise.read_message(self.heard, &sealed, &mut message).unwrap();
        self.heard += 1;
        Some(serde_json::from_slice(&message[..length]).unwrap())
    }

    pub fn close(&self) {
        _ = self.stream.shutdown(Shutdown::Both);
    }
}

fn noise(
    secret: &str,
    challenge: &[u8; 32],
    in_role: fn(Builder<'_>) -> Result<HandshakeState, snow::Error>,
) -> HandshakeState {
    let key: [u8; 32] = data_encoding::BASE64.decode(secret.trim().as_bytes()).unwrap().try_into().unwrap();
    let prologue = [b"onionbraid join".as_slice(), challenge].concat();
    let builder = Builder::new("Noise_NNpsk0_25519_ChaChaPoly_SHA256".parse().unwrap());
    in_role(builder.prologue(&prologue).unwrap().psk(0, &key).unwrap()).unwrap()
}

fn seal(noise: &mut HandshakeState, message: &Value) -> [u8; MESSAGE] {
    let mut sealed = [0; MESSAGE];
    noise.write_message(format!("{:PAYLOAD$}", message.to_string()).as_bytes(), &mut sealed).unwrap();
    sealed
}

fn open(noise: &mut HandshakeState, message: &[u8]) -> Option<Value> {
    let mut payload = [0; PAYLOAD];
    noise.read_message(message, &mut payload).ok()?;
    Some(serde_json::from_slice(&payload).unwrap())
}
