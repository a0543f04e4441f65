//! Small servers on loopback, and a visitor who comes through tor.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use super::process::free_port;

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

/// The lines of a request, up to the empty one.
pub fn read_head(stream: &TcpStream) -> Vec<String> {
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
    let mut stream = TcpStream::connect(("127.0.0.1", socks_port))?;
    stream.set_read_timeout(Some(Duration::from_secs(seconds)))?;
    // SOCKS 4a. tor keeps the streams of different user names apart.
    write!(stream, "\x04\x01\0\x50\0\0\0\x01{}\0{host}\0", rand::random::<u64>())?;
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
