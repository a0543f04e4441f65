//! Small servers on loopback, and a visitor who comes through tor.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use super::process::{Process, free_port, run};
use super::{scratch, wait_until};

/// Answers every request with one page, until it is stopped or this process ends.
pub struct App {
    pub port: u16,
    page: Arc<str>,
    running: Mutex<Option<Running>>,
}

struct Running {
    listener: TcpListener,
    thread: JoinHandle<()>,
}

impl App {
    pub fn new(page: &str) -> Self {
        let app = Self { port: free_port(), page: page.into(), running: Mutex::default() };
        app.start();
        app
    }

    pub fn start(&self) {
        let listener = TcpListener::bind(("127.0.0.1", self.port)).unwrap();
        let page = self.page.clone();
        let thread = accept_all(listener.try_clone().unwrap(), move |mut stream| {
            read_head(&stream);
            let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", page.len());
            _ = stream.write_all((head + &page).as_bytes());
        });
        *self.running.lock().unwrap() = Some(Running { listener, thread });
    }

    /// Closes its port.
    pub fn stop(&self) {
        let Running { listener, thread } = self.running.lock().unwrap().take().unwrap();
        rustix::net::shutdown(&listener, rustix::net::Shutdown::Both).unwrap();
        thread.join().unwrap();
    }
}

/// Hands each connection to `serve` on a thread of its own, until this process ends. Returns the port.
pub fn server(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    accept_all(listener, serve);
    port
}

fn accept_all(listener: TcpListener, serve: impl Fn(TcpStream) + Send + Sync + 'static) -> JoinHandle<()> {
    let serve = Arc::new(serve);
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    })
}

/// A new folder with `key.pem`, made by these arguments of `openssl req`, and a `cert.pem` that no browser would take:
/// it is self-signed, for another name, out of date, and of X.509 version 1 where openssl still makes those.
fn certificate(new_key: &str) -> TempDir {
    let dir = scratch();
    let openssl = |args: &str| run(Command::new("openssl").args(args.split(' ')).current_dir(dir.path()));
    openssl(&format!(
        "req -new -nodes -subj /CN=other.example -keyout key.pem -out csr.pem -newkey {new_key}"
    ));
    openssl("x509 -req -in csr.pem -signkey key.pem -days 0 -out cert.pem");
    dir
}

/// Like [`server`], with TLS. The handshake happens at the first read or write, and no `close_notify` is sent.
pub fn tls_server(serve: impl Fn(StreamOwned<ServerConnection, TcpStream>) + Send + Sync + 'static) -> u16 {
    let dir = certificate("ed25519");
    let chain = vec![CertificateDer::from_pem_file(dir.path().join("cert.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(dir.path().join("key.pem")).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    // rustls's usual way to set a certificate refuses one of version 1.
    let key = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config =
        Arc::new(builder.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(key))));
    server(move |stream| serve(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream)))
}

/// `openssl s_server`, whose page tells of the connection and has the words "Ciphers supported".
pub struct OpensslServer {
    pub port: u16,
    _process: Process,
    _dir: TempDir,
}

impl OpensslServer {
    pub fn start(new_key: &str, options: &str) -> Self {
        let dir = certificate(new_key);
        let port = free_port();
        let args = format!("s_server -www -cert cert.pem -key key.pem -accept 127.0.0.1:{port} {options}");
        let mut command = Command::new("openssl");
        command.args(args.split_whitespace()).current_dir(dir.path());
        let process = Process::spawn(&mut command, &dir.path().join("log"));
        wait_until("openssl to listen", 30, || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, _process: process, _dir: dir }
    }
}

/// Passes bytes both ways between `client` and a port on loopback, until either hangs up.
pub fn forward(client: &TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port))?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Both);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(client, &server));
        pass(&server, client);
    });
    Ok(())
}

/// The lines of a request, up to the empty one.
pub fn read_head(stream: impl Read) -> Vec<String> {
    BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

/// Requests the front page on a circuit of its own, and so with its own choice of introduction point.
pub fn visit(socks_port: u16, host: &str) -> io::Result<String> {
    visit_within(10, socks_port, host)
}

pub fn visit_within(seconds: u64, socks_port: u16, host: &str) -> io::Result<String> {
    match exchange(connect(seconds, socks_port, host)?, "GET", host, "/")? {
        (200, body) => Ok(body),
        (status, _) => Err(io::Error::other(format!("HTTP {status}"))),
    }
}

pub fn connect(seconds: u64, socks_port: u16, host: &str) -> io::Result<TcpStream> {
    connect_to(seconds, socks_port, host, 80)
}

pub fn connect_to(seconds: u64, socks_port: u16, host: &str, port: u16) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", socks_port))?;
    stream.set_read_timeout(Some(Duration::from_secs(seconds)))?;
    // SOCKS 4a. tor keeps the streams of different user names apart.
    let rest = format!("\0\0\0\x01{}\0{host}\0", rand::random::<u64>());
    stream.write_all(&[b"\x04\x01", &port.to_be_bytes(), rest.as_bytes()].concat())?;
    let mut reply = [0; 8];
    stream.read_exact(&mut reply)?;
    if reply[1] == 0x5a { Ok(stream) } else { Err(io::Error::other("tor could not connect")) }
}

/// Makes one HTTP request, and returns the status and the body.
pub fn exchange(mut stream: TcpStream, method: &str, host: &str, path: &str) -> io::Result<(u16, String)> {
    stream.write_all(format!("{method} {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let answer = io::read_to_string(stream)?;
    let not_http = || io::Error::other("not an HTTP answer");
    let (head, body) = answer.split_once("\r\n\r\n").ok_or_else(not_http)?;
    let status = head.get(9..12).and_then(|digits| digits.parse().ok()).ok_or_else(not_http)?;
    Ok((status, body.to_owned()))
}
