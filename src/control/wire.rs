//! The framing of replies (control-spec, section 2.3), read without ever holding a whole one.

use std::io;
use std::ops::Range;

use tokio::io::{AsyncRead, AsyncReadExt};

pub(super) struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    block: Vec<u8>,
}

/// One line of a reply or event.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Line<'a> {
    pub code: u16,
    pub next: Next,
    pub text: &'a str,
}

/// What follows a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Line,
    Block,
    Nothing,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::with_capacity(READ_SIZE), start: 0, block: Vec::new() }
    }

    /// `None` for a line that is not in the protocol's form.
    pub async fn line(&mut self) -> io::Result<Option<Line<'_>>> {
        let range = loop {
            match self.buffered_line() {
                Some(range) => break range,
                None => self.fill().await?,
            }
        };
        let Some((&[digits @ .., separator], text)) = self.buffer[range].split_first_chunk::<4>() else {
            return Ok(None);
        };
        let next = match separator {
            b'-' => Next::Line,
            b'+' => Next::Block,
            b' ' => Next::Nothing,
            _ => return Ok(None),
        };
        // The code matters even where the text is not UTF-8, or the replies would fall out of step.
        let text = str::from_utf8(text)
            .unwrap_or_else(|_| text.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        Ok(crate::encoding::number(&digits).map(|code| Line { code, next, text }))
    }

    /// Passes a data block to `sink` in runs of whole lines, with LF line ends and doubled dots undone.
    pub async fn block(&mut self, mut sink: impl FnMut(&[u8])) -> io::Result<()> {
        let mut total = 0;
        loop {
            self.block.clear();
            let mut ended = false;
            while !ended && let Some(range) = self.buffered_line() {
                match &self.buffer[range] {
                    b"." => ended = true,
                    [b'.', line @ ..] | line => {
                        self.block.extend_from_slice(line);
                        self.block.push(b'\n');
                    }
                }
            }
            sink(&self.block);
            total += self.block.len();
            if ended {
                return Ok(());
            }
            if total > MAX_BLOCK {
                return Err(io::Error::other("tor sent a reply of over 64 MiB"));
            }
            self.fill().await?;
        }
    }

    /// Takes the next line, if all of it has arrived.
    fn buffered_line(&mut self) -> Option<Range<usize>> {
        let start = self.start;
        let rest = &self.buffer[start..];
        let length = memchr::memchr(b'\n', rest)?;
        self.start += length + 1;
        Some(start..start + length - usize::from(rest[..length].ends_with(b"\r")))
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() > MAX_LINE {
            return Err(io::Error::other("tor sent a line of over 1 MiB"));
        }
        self.buffer.reserve(READ_SIZE / 2);
        match self.input.read_buf(&mut self.buffer).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "tor closed it")),
            _ => Ok(()),
        }
    }
}

/// Appends `text` to a command as its data block.
pub(super) fn append_block(command: &mut Vec<u8>, text: &[u8]) {
    command.reserve(text.len() + text.len() / 32 + 8);
    for line in crate::encoding::lines(text) {
        if line.starts_with(b".") {
            command.push(b'.');
        }
        command.extend_from_slice(line);
        command.extend_from_slice(b"\r\n");
    }
    command.extend_from_slice(b".\r\n");
}

const READ_SIZE: usize = 64 << 10;
const MAX_LINE: usize = 1 << 20;
const MAX_BLOCK: usize = 64 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn framing_does_not_depend_on_where_the_reads_fall() {
        let text = b"one\n.dotted\n\n.\n";
        let mut stream = b"250+key=\r\n".to_vec();
        append_block(&mut stream, text);
        stream.extend(b"junk\r\n250 OK\xff\r\n");
        for cut in 0..stream.len() {
            let mut reader = Reader::new(stream[..cut].chain(&stream[cut..]));
            let mut block = Vec::new();
            assert_eq!(
                reader.line().await.unwrap(),
                Some(Line { code: 250, next: Next::Block, text: "key=" })
            );
            reader.block(|lines| block.extend_from_slice(lines)).await.unwrap();
            assert_eq!(block, text);
            assert_eq!(reader.line().await.unwrap(), None);
            assert_eq!(
                reader.line().await.unwrap(),
                Some(Line { code: 250, next: Next::Nothing, text: "OK" })
            );
            assert!(reader.line().await.is_err());
        }
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        let error = Reader::new(tokio::io::repeat(b'x')).line().await.unwrap_err();
        assert!(error.to_string().contains("over 1 MiB"));
    }
}
