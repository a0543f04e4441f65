//! A connection that has nothing to read until something has been written.
//!
//! A script behind inetd or netcat answers without waiting for the request, and hyper takes bytes that come before
//! its request for an error.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

/// One task must do both the reading and the writing.
pub(super) struct WriteFirst<'c> {
    connection: &'c mut dyn Connection,
    has_written: bool,
}

impl<'c> WriteFirst<'c> {
    pub fn new(connection: &'c mut dyn Connection) -> Self {
        Self { connection, has_written: false }
    }
}

impl AsyncRead for WriteFirst<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_written {
            return Poll::Pending;
        }
        Pin::new(&mut *self.connection).poll_read(cx, buf)
    }
}

impl AsyncWrite for WriteFirst<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut *self.connection).poll_write(cx, buf));
        if !self.has_written {
            self.has_written = true;
            cx.waker().wake_by_ref();
        }
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.connection).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.connection).poll_shutdown(cx)
    }
}
