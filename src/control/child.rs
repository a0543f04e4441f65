//! A tor of our own: started, watched, restarted, and never left behind.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Split};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

use super::login::Access;
use super::torrc::{Forbidden, read_torrc};
use crate::time::{Backoff, Jitter};

pub struct OwnTor {
    /// Holds its data, which persists so that it keeps its guards and starts quickly.
    pub folder: PathBuf,
    pub torrc: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    #[error("cannot use {0} for tor's data: {1}; name a folder that this user owns with --tor-data")]
    Folder(PathBuf, io::Error),
    #[error(
        "another onionbraid is running its tor in {0}; give this one a folder of its own with --tor-data"
    )]
    Busy(PathBuf),
    #[error("cannot run tor: {0}; install the package `tor`, and check that it is on PATH")]
    Spawn(io::Error),
    #[error("tor did not start: {0}")]
    Start(String),
    #[error("{0}")]
    Torrc(String),
}

const FORBIDDEN_TO_THE_DAEMON: &[Forbidden] = &[Forbidden {
    name: "HiddenServiceDir",
    why: "adds an onion service to the daemon's tor, which would publish that key by itself; remove the service's \
          lines, and name a frontend's key in the config, or run a backend with `onionbraid backend`",
}];

impl OwnTor {
    /// The way in to a tor that is running in this folder already.
    pub fn access(&self) -> Access {
        let link = self.folder.join(SOCKET);
        Access::at_socket(fs::read_link(&link).unwrap_or(link))
    }

    /// Returns once its control socket takes connections.
    pub async fn start(&self) -> Result<Supervisor, ChildError> {
        // tor has words of its own for a file that is missing.
        if let Some(torrc) = self.torrc.as_deref().filter(|torrc| torrc.exists()) {
            read_torrc(torrc, FORBIDDEN_TO_THE_DAEMON).map_err(ChildError::Torrc)?;
        }
        TorFolder::claim(&self.folder)?.start_tor(self.torrc.as_deref()).await
    }
}

/// A private folder for a tor's data, which no other onionbraid uses while we hold it.
pub struct TorFolder {
    as_given: PathBuf,
    path: PathBuf,
    _lock: File,
}

impl TorFolder {
    pub fn claim(as_given: &Path) -> Result<Self, ChildError> {
        let unusable = |error| ChildError::Folder(as_given.to_owned(), error);
        let path = private_folder(as_given).map_err(unusable)?;
        // A second tor would take the first one's socket before it noticed tor's own lock.
        let lock = File::create(path.join("onionbraid.lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => ChildError::Busy(as_given.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        Ok(Self { as_given: as_given.to_owned(), path, _lock: lock })
    }

    /// It is absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns once tor's control socket takes connections.
    pub async fn start_tor(self, torrc: Option<&Path>) -> Result<Supervisor, ChildError> {
        let unusable = |error| ChildError::Folder(self.as_given.clone(), error);
        let folder = &self.path;
        let (socket, socket_folder) = place_socket(folder).map_err(unusable)?;
        let defaults = folder.join("torrc-defaults");
        fs::write(
            &defaults,
            format!("DataDirectory {}\nSocksPort 0\nLog notice stdout\n", quoted_path(folder)),
        )
        .map_err(unusable)?;

        let mut command = Command::new("tor");
        // Without `-f`, tor would read the system's torrc. It takes only a regular file, and so not /dev/null.
        command.arg("--defaults-torrc").arg(&defaults).arg("-f").arg(torrc.unwrap_or(&defaults));
        command.args(["+ControlSocket", &format!("unix:{}", quoted_path(&socket))]);
        command.args(["CookieAuthentication", "1", "RunAsDaemon", "0", "__OwningControllerFD", "0"]);
        // tor must not speak to systemd in our name, nor get the terminal's Ctrl-C before we have stopped.
        command.env_remove("NOTIFY_SOCKET").env_remove("WATCHDOG_USEC").process_group(0);
        command.kill_on_drop(true);

        let mut running = Running::spawn(&mut command)?;
        let listening = async {
            while tokio::net::UnixStream::connect(&socket).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            why = running.ended() => return Err(ChildError::Start(why)),
            () = listening => info!("started a tor of our own, with its data in {}", self.as_given.display()),
        }
        Ok(Supervisor {
            command,
            socket,
            state: State::Running(Box::new(running)),
            failures: 0,
            _folder: self,
            _socket_folder: socket_folder,
        })
    }
}

pub struct Supervisor {
    command: Command,
    socket: PathBuf,
    state: State,
    failures: u32,
    _folder: TorFolder,
    _socket_folder: Option<TempDir>,
}

enum State {
    Running(Box<Running>),
    RestartAt(Instant),
}

impl Supervisor {
    pub fn access(&self) -> Access {
        Access::at_socket(self.socket.clone())
    }

    /// Passes on tor's log and restarts it, for ever. Safe to cancel.
    pub async fn run(&mut self) -> std::convert::Infallible {
        loop {
            let why = match &mut self.state {
                State::Running(running) => {
                    let why = running.ended().await;
                    if running.started.elapsed() > RESTART.longest {
                        self.failures = 0;
                    }
                    why
                }
                State::RestartAt(at) => {
                    sleep_until(*at).await;
                    match Running::spawn(&mut self.command) {
                        Ok(running) => {
                            self.state = State::Running(Box::new(running));
                            continue;
                        }
                        Err(error) => error.to_string(),
                    }
                }
            };
            self.failures += 1;
            let wait = RESTART.after(self.failures, Jitter::draw(&mut rand::rng()));
            warn!("our tor has ended ({why}); starting it again in {wait:.1?}");
            self.state = State::RestartAt(Instant::now() + wait);
        }
    }

    /// Has tor read its torrc again. One that is about to be restarted reads it then.
    pub fn reload(&self) {
        self.signal(Signal::HUP);
    }

    /// [`Self::run`] then starts another.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    fn signal(&self, signal: Signal) {
        if let State::Running(running) = &self.state
            && let Some(pid) = running.child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            _ = kill_process(pid, signal);
        }
    }

    /// Lets tor save its state, and returns when it is gone.
    pub async fn stop(self) {
        if let State::Running(running) = self.state {
            let Running { mut child, owning_controller, .. } = *running;
            drop(owning_controller);
            if timeout(Duration::from_secs(3), child.wait()).await.is_err() {
                _ = child.kill().await;
            }
        }
    }
}

struct Running {
    child: Child,
    /// tor's standard input, which is its `__OwningControllerFD`: it exits when this closes, even on our SIGKILL.
    owning_controller: UnixStream,
    output: Split<BufReader<pipe::Receiver>>,
    /// The last two, newest first. They say why tor gave up, if it does.
    last_warnings: VecDeque<String>,
    started: Instant,
}

impl Running {
    fn spawn(command: &mut Command) -> Result<Self, ChildError> {
        let (owning_controller, theirs) = UnixStream::pair().map_err(ChildError::Spawn)?;
        // Its standard error comes through our log too, since ours may block and would then stop tor.
        let (reader, writer) = io::pipe().map_err(ChildError::Spawn)?;
        let output = pipe::Receiver::from_owned_fd(reader.into()).map_err(ChildError::Spawn)?;
        command.stdout(writer.try_clone().map_err(ChildError::Spawn)?).stderr(writer);
        let child = command.stdin(OwnedFd::from(theirs)).spawn();
        // The command must not keep the pipe open, or it would never end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = child.map_err(ChildError::Spawn)?;
        let output = BufReader::new(output).split(b'\n');
        Ok(Self { child, owning_controller, output, last_warnings: VecDeque::new(), started: Instant::now() })
    }

    /// Passes on its log until it ends, and returns why it did. Safe to cancel.
    async fn ended(&mut self) -> String {
        while let Ok(Some(line)) = self.output.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            match line.split_once(" [").and_then(|(_time, rest)| rest.split_once("] ")) {
                Some(("warn" | "err", text)) => {
                    warn!("tor: {text}");
                    self.last_warnings.truncate(1);
                    self.last_warnings.push_front(text.to_owned());
                }
                // The steps before it are logged as we wait for them.
                Some((_, text)) if text.starts_with("Bootstrapped 100%") => info!("tor: {text}"),
                Some(_) => debug!("tor: {line}"),
                // Not a log line, so most likely the report of a crash.
                None => warn!("tor: {line}"),
            }
        }
        match self.child.wait().await {
            Ok(status) if status.code() == Some(1) && !self.last_warnings.is_empty() => {
                self.last_warnings.drain(..).rev().collect::<Vec<_>>().join(" ")
            }
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        }
    }
}

fn private_folder(path: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    path.canonicalize()
}

/// A socket's path can have about 100 bytes. If `folder` is too deep for that, the socket goes into a temporary
/// folder, which is returned with it, and a link leads there.
fn place_socket(folder: &Path) -> io::Result<(PathBuf, Option<TempDir>)> {
    let usual = folder.join(SOCKET);
    if usual.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        fs::remove_file(&usual)?;
    }
    if usual.as_os_str().len() < 100 {
        return Ok((usual, None));
    }
    let elsewhere = TempDir::with_prefix("onionbraid-")?;
    let socket = private_folder(elsewhere.path())?.join(SOCKET);
    std::os::unix::fs::symlink(&socket, usual)?;
    Ok((socket, Some(elsewhere)))
}

/// In the form that a torrc takes. Where the quotes are only part of a value, a bare `#` would start a comment.
pub fn quoted_path(path: &Path) -> String {
    let escaped = path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    format!("\"{}\"", escaped.replace('#', "\\x23"))
}

const SOCKET: &str = "control";
const RESTART: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
