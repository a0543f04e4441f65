//! The framing of replies (control-spec, section 2.3), read without ever holding a whole one.

use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use tokio::io::{AsyncRead, AsyncReadExt};

pub(super) struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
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

/// Whole lines of a data block. They are not copied, since a directory has megabytes of them.
#[derive(Clone, Copy)]
pub(super) struct DataLines<'a> {
    /// With tor's line ends, and with the dot at the start of a line doubled.
    pub as_sent: &'a [u8],
}

impl<'a> DataLines<'a> {
    /// Each line without its end, and with a doubled dot undone.
    pub fn each(self) -> impl Iterator<Item = &'a [u8]> {
        crate::encoding::lines(self.as_sent).map(|line| {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            line.strip_prefix(b".").unwrap_or(line)
        })
    }

    /// Adds the lines to `text` with LF as their end.
    pub fn append_to(self, text: &mut Vec<u8>) {
        text.reserve(self.as_sent.len());
        for line in self.each() {
            text.extend_from_slice(line);
            text.push(b'\n');
        }
    }
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::with_capacity(READ_SIZE), start: 0 }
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

    /// Passes a data block to `sink` in runs of whole lines.
    pub async fn block(&mut self, mut sink: impl FnMut(DataLines<'_>)) -> io::Result<()> {
        let mut total = 0;
        loop {
            let unread = &self.buffer[self.start..];
            if let Some(closing) = closing_line(unread) {
                sink(DataLines { as_sent: &unread[..closing.start] });
                self.start += closing.end;
                return Ok(());
            }
            let length = memchr::memrchr(b'\n', unread).map_or(0, |last| last + 1);
            sink(DataLines { as_sent: &unread[..length] });
            self.start += length;
            total += length;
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

/// Where `text` has the line with a lone dot that ends a data block. `text` must start at the start of a line.
fn closing_line(text: &[u8]) -> Option<Range<usize>> {
    static DOTTED_LINE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\n."));
    let later_starts = DOTTED_LINE.find_iter(text).map(|line_end| line_end + 1);
    std::iter::once(0).chain(later_starts).find_map(|start| match text[start..] {
        [b'.', b'\r', b'\n', ..] => Some(start..start + 3),
        [b'.', b'\n', ..] => Some(start..start + 2),
        _ => None,
    })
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
            reader.block(|lines| lines.append_to(&mut block)).await.unwrap();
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
    async fn a_block_may_be_empty_or_have_bare_line_feeds() {
        for (stream, text) in [(".\r\n250 OK\r\n", ""), ("one\n..\n.\n250 OK\n", "one\n.\n")] {
            let mut reader = Reader::new(stream.as_bytes());
            let mut block = Vec::new();
            reader.block(|lines| lines.append_to(&mut block)).await.unwrap();
            assert_eq!(block, text.as_bytes());
            assert_eq!(reader.line().await.unwrap().unwrap().text, "OK");
        }
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        let error = Reader::new(tokio::io::repeat(b'x')).line().await.unwrap_err();
        assert!(error.to_string().contains("over 1 MiB"));
    }
}
