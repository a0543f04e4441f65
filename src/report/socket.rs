//! The status socket: it writes one JSON document to each connection and closes it.

use std::fs;
use std::io::{self, BufWriter};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;

use super::reporter::Reporter;
use super::server::{Permit, Server};
use super::status;

const CHUNK_SIZE: usize = 64 << 10;

/// Removes its file when dropped.
pub struct StatusSocket {
    pub path: PathBuf,
    inode: u64,
    _server: Server,
}

impl StatusSocket {
    pub async fn open(path: &Path, reporter: Reporter) -> io::Result<Self> {
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                return Err(io::Error::other("something that is not a socket is there"));
            }
            Ok(_) => remove_if_dead(path).await?,
            Err(_) => {}
        }
        let listener = Arc::new(UnixListener::bind(path)?);
        let accept = move || {
            let listener = listener.clone();
            async move { Ok(listener.accept().await?.0) }
        };
        let server = Server::spawn("the status socket", accept, move |stream, permit| {
            answer(stream, permit, reporter.clone())
        });
        Ok(Self { path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino(), _server: server })
    }

    /// Whether the path still leads to this socket.
    pub fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path)
            .is_ok_and(|found| found.file_type().is_socket() && found.ino() == self.inode)
    }
}

impl Drop for StatusSocket {
    fn drop(&mut self) {
        if self.is_in_place() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// An error on our own side, such as a lack of file descriptors, says nothing about the socket.
async fn remove_if_dead(socket: &Path) -> io::Result<()> {
    use io::ErrorKind::{ConnectionRefused, PermissionDenied};
    match UnixStream::connect(socket).await {
        Ok(_) => Err(io::Error::other("another process is listening on it")),
        Err(error) if matches!(error.kind(), ConnectionRefused | PermissionDenied) => fs::remove_file(socket),
        Err(error) => Err(error),
    }
}

async fn answer(mut stream: UnixStream, permit: Permit, reporter: Reporter) {
    let (sender, mut chunks) = mpsc::unbounded_channel();
    // It never waits for the peer, who could otherwise hold up every other.
    let rendering = async {
        let render = move |report: &_| {
            let mut output = BufWriter::with_capacity(CHUNK_SIZE, Chunks { sender, length: 0 });
            status::write(report, &mut output).ok()?;
            Some(output.into_inner().ok()?.length)
        };
        permit.count_unread(reporter.render(render).await.flatten().unwrap_or_default());
    };
    let writing = async move {
        while let Some(chunk) = chunks.recv().await {
            if stream.write_all(&chunk).await.is_err() {
                return;
            }
        }
    };
    _ = permit.run(async { tokio::join!(rendering, writing) }).await;
}

/// Passes on what the rendering thread writes.
struct Chunks {
    sender: mpsc::UnboundedSender<Vec<u8>>,
    length: usize,
}

impl io::Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sender.send(bytes.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.length += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
