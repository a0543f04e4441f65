//! A plain blocking controller, written apart from the daemon's, for asking real tor what it sees.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub struct Controller {
    stream: BufReader<UnixStream>,
    events: VecDeque<Message>,
}

/// A reply or event: its first line, code included, and its data blocks.
pub struct Message {
    pub line: String,
    pub data: String,
    /// All of its lines, without their data blocks.
    pub lines: Vec<String>,
}

impl Controller {
    pub fn connect(socket: &Path) -> Option<Self> {
        Self::with_cookie(socket, &[])
    }

    pub fn with_cookie(socket: &Path, cookie: &[u8]) -> Option<Self> {
        let stream = UnixStream::connect(socket).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut controller = Self { stream: BufReader::new(stream), events: VecDeque::new() };
        let login = format!("AUTHENTICATE {}", data_encoding::HEXUPPER.encode(cookie));
        controller.command(login.trim_end()).line.starts_with("250").then_some(controller)
    }

    pub fn command(&mut self, command: &str) -> Message {
        write!(self.stream.get_mut(), "{command}\r\n").unwrap();
        loop {
            match self.read().unwrap() {
                event if event.line.starts_with("650") => self.events.push_back(event),
                reply => return reply,
            }
        }
    }

    pub fn info(&mut self, key: &str) -> Option<String> {
        let Message { line, data, .. } = self.command(&format!("GETINFO {key}"));
        Some(line.strip_prefix("250")?.split_once('=')?.1.to_owned() + &data)
    }

    /// The next event, unless none comes for `seconds`.
    pub fn event(&mut self, seconds: u64) -> Option<Message> {
        self.stream.get_ref().set_read_timeout(Some(Duration::from_secs(seconds))).unwrap();
        let event = self.events.pop_front().or_else(|| self.read().ok());
        self.stream.get_ref().set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        event
    }

    /// Fetches a descriptor from the HSDir given, or from one of tor's choice. `None` if it has none.
    pub fn fetch(&mut self, address: &str, hsdir: Option<&str>) -> Option<String> {
        self.command("SETEVENTS HS_DESC_CONTENT");
        let server = hsdir.map(|hsdir| format!(" SERVER={hsdir}")).unwrap_or_default();
        super::wait_for("an answer to HSFETCH", 120, || {
            self.events.clear();
            self.command(&format!("HSFETCH {address}{server}"));
            let mut events = std::iter::from_fn(|| self.event(10));
            let answer = events
                .find(|event| event.line.contains(address) && event.line.contains(hsdir.unwrap_or("")))?;
            Some(Some(answer.data).filter(|text| !text.trim().is_empty()))
        })
    }

    fn read(&mut self) -> io::Result<Message> {
        let mut message = Message { line: String::new(), data: String::new(), lines: Vec::new() };
        loop {
            let line = self.line()?;
            if line[3..].starts_with('+') {
                loop {
                    let text = self.line()?;
                    if text == "." {
                        break;
                    }
                    message.data += &(text + "\n");
                }
            }
            let is_last = line[3..].starts_with(' ');
            message.lines.push(line.clone());
            if message.line.is_empty() {
                message.line = line;
            }
            if is_last {
                return Ok(message);
            }
        }
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(str::to_owned).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}
