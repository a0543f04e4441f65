//! Reaching the control port and authenticating.

use std::borrow::Cow;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use data_encoding::HEXUPPER_PERMISSIVE as HEX;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use torut::control::{ConnError, TorAuthData, TorAuthMethod, TorPreAuthInfo, UnauthenticatedConn};
use zeroize::Zeroizing;

use super::endpoint::Endpoint;
use super::wire::Reader;
use crate::config::read_secret;

/// Where tor is, and what gets us in.
#[derive(Clone, Default)]
pub struct Access {
    /// In the order in which they are tried.
    pub endpoints: Vec<Endpoint>,
    pub password: Option<Zeroizing<Vec<u8>>>,
    /// In place of the path that tor announces.
    pub cookie_file: Option<PathBuf>,
}

pub struct Login {
    pub stream: Stream,
    pub endpoint: String,
    pub version: String,
    /// Where tor is, unless it is on this machine.
    pub remote_host: Option<IpAddr>,
}

/// A connection on which nothing has been said yet.
struct Connection {
    stream: Stream,
    endpoint: String,
    remote_host: Option<IpAddr>,
}

impl Connection {
    async fn open(endpoint: &Endpoint) -> Result<Self, String> {
        match endpoint {
            Endpoint::Path(path) => match UnixStream::connect(path).await {
                Ok(stream) => {
                    Ok(Self { stream: Box::new(stream), endpoint: endpoint.to_string(), remote_host: None })
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    Err("permission denied; join tor's group, debian-tor on Debian".to_owned())
                }
                Err(error) => Err(error.kind().to_string()),
            },
            Endpoint::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await;
                stream.and_then(|stream| Self::over_tcp(stream, endpoint)).map_err(|error| error.to_string())
            }
        }
    }

    fn over_tcp(stream: TcpStream, endpoint: &Endpoint) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let peer = stream.peer_addr()?.ip();
        let own = stream.local_addr()?.ip();
        let remote_host = (!peer.is_loopback() && peer != own).then_some(peer);
        Ok(Self { stream: Box::new(stream), endpoint: endpoint.to_string(), remote_host })
    }
}

pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Access {
    pub fn at_socket(path: PathBuf) -> Self {
        Self { endpoints: vec![Endpoint::Path(path)], ..Self::default() }
    }

    pub async fn log_in(&self) -> Result<Login, LoginError> {
        let attempt = async {
            let Connection { mut stream, endpoint, remote_host } = self.connect().await?;
            let info = UnauthenticatedConn::new(&mut stream).load_protocol_info().await.cloned();
            let info = info.map_err(|error| match error {
                ConnError::IOError(error) => LoginError::Interrupted(error),
                _ => LoginError::NotControlPort(endpoint.clone()),
            })?;
            self.authenticate(&mut stream, &info).await?;
            Ok(Login { stream, endpoint, version: info.tor_version.into_owned(), remote_host })
        };
        timeout(TIMEOUT, attempt).await.unwrap_or(Err(LoginError::Silent))
    }

    async fn connect(&self) -> Result<Connection, LoginError> {
        let mut failures = Vec::new();
        for named in &self.endpoints {
            // tor writes such a file anew at each start, so it is read anew each time.
            let listeners = match named {
                Endpoint::Path(file) if file.is_file() => Endpoint::listed_in(file).unwrap_or_else(|why| {
                    failures.push(format!("{named} ({why})"));
                    Vec::new()
                }),
                _ => vec![named.clone()],
            };
            for endpoint in listeners {
                match Connection::open(&endpoint).await {
                    Ok(connection) => return Ok(connection),
                    Err(why) => failures.push(format!("{endpoint} ({why})")),
                }
            }
        }
        Err(LoginError::Unreachable(failures.join(" or ")))
    }

    async fn authenticate(&self, stream: &mut Stream, info: &TorPreAuthInfo<'_>) -> Result<(), LoginError> {
        let offers = |method| info.auth_methods.contains(&method);
        if offers(TorAuthMethod::Null) {
            return send(stream, &TorAuthData::Null, "an empty login").await;
        }
        if offers(TorAuthMethod::HashedPassword)
            && let Some(password) = &self.password
        {
            // `Cookie` sends its bytes as hex. torut's form for passwords uses escapes that tor does not read.
            let outcome = send(stream, &TorAuthData::Cookie(Cow::Borrowed(password)), "the password").await;
            return match (outcome, oddity_of(password)) {
                (Err(LoginError::Refused(_)), Some(oddity)) => Err(LoginError::OddPassword(oddity)),
                (outcome, _) => outcome,
            };
        }
        if !offers(TorAuthMethod::SafeCookie) && !offers(TorAuthMethod::Cookie) {
            return Err(LoginError::NeedsPassword);
        }
        match self.prove_cookie(stream, info).await {
            Err(
                error @ (LoginError::Cookie(..) | LoginError::ForeignCookie(_) | LoginError::PlainCookie),
            ) if offers(TorAuthMethod::HashedPassword) => Err(LoginError::CookieOrPassword(Box::new(error))),
            outcome => outcome,
        }
    }

    /// The other end names the file, so its content is never sent.
    async fn prove_cookie(&self, stream: &mut Stream, info: &TorPreAuthInfo<'_>) -> Result<(), LoginError> {
        if !info.auth_methods.contains(&TorAuthMethod::SafeCookie) {
            return Err(LoginError::PlainCookie);
        }
        let announced = info.cookie_file.as_deref().map(Path::new);
        let path = self.cookie_file.as_deref().or(announced).ok_or(LoginError::NeedsPassword)?;
        let cookie = read_secret(path).map_err(|why| LoginError::Cookie(path.to_owned(), why))?;
        if cookie.len() != 32 {
            return Err(LoginError::Cookie(
                path.to_owned(),
                format!("it has {} bytes, not 32", cookie.len()),
            ));
        }
        let proof = safe_cookie_proof(stream, &cookie, path).await?;
        send(stream, &TorAuthData::Cookie(Cow::Borrowed(&proof)), "the cookie").await
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(
        "no control port at {0}; start tor with ControlSocket or ControlPort, or say where it is with -s, -i and -p"
    )]
    Unreachable(String),
    #[error("what answers at {0} is not tor's control port; give the ControlPort, not the SocksPort")]
    NotControlPort(String),
    #[error("the control port accepts connections but does not answer; check that tor is not stuck")]
    Silent,
    #[error("the connection broke while logging in ({0}); check that this is tor's ControlPort")]
    Interrupted(#[from] io::Error),
    #[error(
        "tor asks for a control password; give it with --tor-password-file or in ONIONBRAID_TOR_PASSWORD"
    )]
    NeedsPassword,
    #[error(
        "cannot use tor's cookie file {0}: {1}. Join tor's group (debian-tor on Debian) and set \
         CookieAuthFileGroupReadable 1, or, if the file is elsewhere for this process, pass --tor-cookie-file"
    )]
    Cookie(PathBuf, String),
    #[error("the cookie file {0} is not this tor's; point --tor-cookie-file at its control_auth_cookie")]
    ForeignCookie(PathBuf),
    #[error(
        "the control port asks to be sent a cookie file, and does not offer SAFECOOKIE, as every tor does; check \
         that -s, -i and -p lead to tor itself"
    )]
    PlainCookie,
    #[error("tor refused {0}; compare it with HashedControlPassword and CookieAuthFile in the torrc")]
    Refused(&'static str),
    #[error(
        "{0}. Or log in with the control password, which this tor takes too: give it with --tor-password-file or in \
         ONIONBRAID_TOR_PASSWORD"
    )]
    CookieOrPassword(Box<Self>),
    #[error("tor refused the password; {0}")]
    OddPassword(&'static str),
}

impl LoginError {
    /// Waiting will not mend these.
    pub fn is_about_credentials(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::NotControlPort(_) | Self::Silent | Self::Interrupted(_))
    }
}

/// The likely mistake in a password that tor has refused. Any bytes may be a password, so it is never amended.
fn oddity_of(password: &[u8]) -> Option<&'static str> {
    match password {
        [b'1', b'6', b':', hash @ ..] if hash.len() == 58 => Some("give the password itself, not its hash"),
        [b'"', .., b'"'] | [b'\'', .., b'\''] => Some("it has quotes around it, which count as part of it"),
        [.., b'\n' | b'\r' | b' '] => Some("it ends with a line end or a space, which counts as part of it"),
        _ => None,
    }
}

async fn send(stream: &mut Stream, data: &TorAuthData<'_>, what: &'static str) -> Result<(), LoginError> {
    UnauthenticatedConn::new(stream).authenticate(data).await.map_err(|error| match error {
        ConnError::IOError(error) => LoginError::Interrupted(error),
        _ => LoginError::Refused(what),
    })
}

/// The SAFECOOKIE exchange. torut's never checks that the other end knows the cookie, so this one is ours.
async fn safe_cookie_proof(
    stream: &mut Stream,
    cookie: &[u8],
    path: &Path,
) -> Result<Zeroizing<Vec<u8>>, LoginError> {
    let nonce: [u8; 32] = rand::random();
    stream.write_all(format!("AUTHCHALLENGE SAFECOOKIE {}\r\n", HEX.encode(&nonce)).as_bytes()).await?;
    // tor says nothing more until it is spoken to, so this reader takes no bytes that belong to the next.
    let mut reader = Reader::new(stream);
    let reply = reader.line().await?.filter(|line| line.code == 250).map_or("", |line| line.text);
    let field = |name| HEX.decode(reply.split(' ').find_map(|word| word.strip_prefix(name))?.as_bytes()).ok();
    let their_hash = field("SERVERHASH=").ok_or(LoginError::Refused("the cookie"))?;
    let their_nonce = field("SERVERNONCE=").ok_or(LoginError::Refused("the cookie"))?;
    let hmac = |direction: &str| {
        let key = format!("Tor safe cookie authentication {direction} hash");
        let hmac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes keys of any length");
        hmac.chain_update(cookie).chain_update(nonce).chain_update(&their_nonce)
    };
    hmac("server-to-controller")
        .verify_slice(&their_hash)
        .map_err(|_| LoginError::ForeignCookie(path.to_owned()))?;
    Ok(Zeroizing::new(hmac("controller-to-server").finalize().into_bytes().to_vec()))
}

const TIMEOUT: Duration = Duration::from_secs(20);
