//! The scripted tor as a client of onion services: its descriptor cache, its client keys and its SOCKS listener.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use onionbraid::crypto::{ClientKey, OnionAddress, TimePeriod};
use onionbraid::descriptor::{DescriptorReader, IntroPoint, Listing};
use onionbraid::{clock, encoding};

/// Its maps are by bare address.
#[derive(Default)]
pub struct ScriptedClient {
    /// All that follows the address in `ONION_CLIENT_AUTH_ADD`.
    pub keys: BTreeMap<String, String>,
    /// Those of the backends with a wrong `ob_config`.
    pub deaf_points: Vec<IntroPoint>,
    pub is_every_backend_dead: bool,
    /// Connections to these get no answer.
    pub silent_backends: BTreeSet<OnionAddress>,
    /// Each connection takes 0.5 to 1.5 s.
    pub is_slow: bool,
    /// What tor has fetched last.
    fetched: BTreeMap<String, Vec<u8>>,
    /// What a client key has decrypted since.
    decrypted: BTreeMap<String, Listing>,
}

impl ScriptedClient {
    pub fn receive(&mut self, address: &str, text: &[u8]) {
        self.fetched.insert(address.to_owned(), text.to_vec());
        self.decrypted.remove(address);
    }

    /// Answers the `ONION_CLIENT_AUTH` commands.
    pub fn answer(&mut self, words: &[&str], period: TimePeriod) -> Option<String> {
        let reply = match *words {
            ["ONION_CLIENT_AUTH_VIEW", address] => {
                let held = self.keys.get(address).map(|key| format!("250-CLIENT {address} {key}\r\n"));
                format!("250-ONION_CLIENT_AUTH_VIEW {address}\r\n{}250 OK", held.unwrap_or_default())
            }
            ["ONION_CLIENT_AUTH_ADD", address, key, ..] => {
                self.keys.insert(address.to_owned(), words[2..].join(" "));
                if self.decrypt(address, key, period) { "252 Decrypted" } else { "250 OK" }.to_owned()
            }
            ["ONION_CLIENT_AUTH_REMOVE", address] => {
                self.keys.remove(address);
                self.fetched.remove(address);
                self.decrypted.remove(address);
                "250 OK".to_owned()
            }
            _ => return None,
        };
        Some(reply + "\r\n")
    }

    fn decrypt(&mut self, address: &str, key: &str, period: TimePeriod) -> bool {
        let secret: [u8; 32] = encoding::decode_array(key.trim_start_matches("x25519:").as_bytes()).unwrap();
        let file = format!("{address}:descriptor:x25519:{}", data_encoding::BASE32_NOPAD.encode(&secret));
        let key = Arc::new(ClientKey::from_file_bytes(file.as_bytes()).unwrap());
        let reader = DescriptorReader::new(&address.parse().unwrap(), period).with_client_key(Some(key));
        let descriptor = self.fetched.get(address).and_then(|text| reader.verify(text, clock::wall()).ok());
        let Some(descriptor) = descriptor.filter(|descriptor| descriptor.restricted) else { return false };
        self.decrypted.insert(address.to_owned(), descriptor.listing);
        true
    }

    /// Whether a connection to a frontend leads to a backend that accepts it.
    pub fn reaches_frontend(&self, frontend: &OnionAddress) -> bool {
        let listing = self.decrypted.get(&frontend.bare());
        listing.is_some_and(|listing| listing.points.iter().any(|point| !self.deaf_points.contains(point)))
    }
}

/// Speaks SOCKS 5 with a login. Where real tor would keep a connection waiting, this gives up at once.
pub fn serve_socks(mut stream: TcpStream, reaches: impl Fn(OnionAddress) -> bool) -> io::Result<()> {
    read_bytes(&mut stream, 1)?;
    let _methods = read_counted(&mut stream)?;
    stream.write_all(&[5, 2])?;
    read_bytes(&mut stream, 1)?;
    let _user = read_counted(&mut stream)?;
    let _password = read_counted(&mut stream)?;
    stream.write_all(&[1, 0])?;
    read_bytes(&mut stream, 4)?;
    let host = String::from_utf8(read_counted(&mut stream)?).unwrap();
    let _port = read_bytes(&mut stream, 2)?;
    let status = if reaches(host.parse().unwrap()) { 0 } else { HOST_UNREACHABLE };
    stream.write_all(&[5, status, 0, 1, 0, 0, 0, 0, 0, 0])
}

fn read_bytes(stream: &mut TcpStream, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let count = read_bytes(stream, 1)?[0];
    read_bytes(stream, count.into())
}

const HOST_UNREACHABLE: u8 = 4;
