//! The status socket: it writes one JSON document to each connection and closes it.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};

use super::reporter::Reporter;
use super::server::{Permit, Server};
use super::status::Status;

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
    let writing = async {
        let json = reporter.render(|report| serde_json::to_vec(&Status::new(report))).await?.ok()?;
        permit.count_unread(json.capacity());
        stream.write_all(&json).await.ok()
    };
    _ = permit.run(writing).await;
}
