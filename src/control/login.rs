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

use super::wire::Reader;
use crate::config::read_secret;

/// Where tor is, and what gets us in.
#[derive(Clone, Default)]
pub struct Access {
    /// Tried first.
    pub socket: Option<PathBuf>,
    /// Host and port.
    pub tcp: Option<(String, u16)>,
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

pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Access {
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
        if let Some(path) = &self.socket {
            match UnixStream::connect(path).await {
                Ok(stream) => {
                    let endpoint = path.display().to_string();
                    return Ok(Connection { stream: Box::new(stream), endpoint, remote_host: None });
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    failures.push(format!(
                        "{} (permission denied; join tor's group, debian-tor on Debian)",
                        path.display()
                    ));
                }
                Err(error) => failures.push(format!("{} ({})", path.display(), error.kind())),
            }
        }
        if let Some((host, port)) = &self.tcp {
            match TcpStream::connect((host.as_str(), *port))
                .await
                .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
            {
                Ok(stream) => {
                    let peer = stream.peer_addr()?.ip();
                    let own = stream.local_addr()?.ip();
                    let remote_host = (!peer.is_loopback() && peer != own).then_some(peer);
                    return Ok(Connection {
                        stream: Box::new(stream),
                        endpoint: format!("{host}:{port}"),
                        remote_host,
                    });
                }
                Err(error) => failures.push(format!("{host}:{port} ({error})")),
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
            return send(stream, &TorAuthData::Cookie(Cow::Borrowed(password)), "the password").await;
        }
        if !offers(TorAuthMethod::SafeCookie) && !offers(TorAuthMethod::Cookie) {
            return Err(LoginError::NeedsPassword);
        }
        let announced = info.cookie_file.as_deref().map(Path::new);
        let path = self.cookie_file.as_deref().or(announced).ok_or(LoginError::NeedsPassword)?;
        let cookie = read_secret(path).map_err(|why| LoginError::Cookie(path.to_owned(), why))?;
        // The length check also keeps a false tor from having some other file sent to it.
        if cookie.len() != 32 {
            return Err(LoginError::Cookie(
                path.to_owned(),
                format!("it has {} bytes, not 32", cookie.len()),
            ));
        }
        let proof = if offers(TorAuthMethod::SafeCookie) {
            safe_cookie_proof(stream, &cookie, path).await?
        } else {
            cookie
        };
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
    #[error("tor refused {0}; compare it with HashedControlPassword and CookieAuthFile in the torrc")]
    Refused(&'static str),
}

impl LoginError {
    /// Waiting will not mend these.
    pub fn is_about_credentials(&self) -> bool {
        matches!(self, Self::NeedsPassword | Self::Cookie(..) | Self::ForeignCookie(_) | Self::Refused(_))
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
