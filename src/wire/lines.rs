//! One message a line: the framing of stdio.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{MAX_MESSAGE_BYTES, Malformed, Message, Queue};

const MAX_LINE_BYTES: usize = MAX_MESSAGE_BYTES + "\r\n".len();
const READ_SIZE: usize = 16 << 10;
/// How much of each end of an oversized line is kept, to find its id in.
const END_SIZE: usize = 512;

pub struct LineReader<R> {
    input: R,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no line break.
    scanned: usize,
    discarding: Option<Discarding>,
    /// Long lines come in runs, so the last one's length saves growing the buffer in steps.
    last_length: usize,
}

/// The rest of an oversized line is being skipped.
enum Discarding {
    Reported,
    /// Its id was not in this, its start, so it may be at its end.
    Unreported(Vec<u8>),
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: BytesMut::new(), scanned: 0, discarding: None, last_length: 0 }
    }

    /// The next message, or `None` once the input has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Message, Malformed>> {
        loop {
            let length = match memchr::memchr(b'\n', &self.buffer[self.scanned..]) {
                Some(offset) => self.scanned + offset + 1,
                None => {
                    if let Some(oversized) = self.make_room() {
                        return Some(Err(oversized));
                    }
                    if self.input.read_buf(&mut self.buffer).await.unwrap_or(0) > 0 {
                        continue;
                    }
                    Some(self.buffer.len()).filter(|&rest| rest > 0)?
                }
            };
            let line = self.take(length);
            match self.discarding.take() {
                Some(Discarding::Reported) => {}
                Some(Discarding::Unreported(mut ends)) => {
                    ends.extend(&line[length.saturating_sub(END_SIZE)..]);
                    return Some(Err(Malformed::oversized(&ends)));
                }
                None if length > MAX_LINE_BYTES => return Some(Err(Malformed::oversized(&line))),
                None if line.trim_ascii().is_empty() => {}
                None => return Some(Message::parse(line)),
            }
        }
    }

    fn take(&mut self, length: usize) -> Bytes {
        let line = self.buffer.split_to(length).freeze();
        if length > READ_SIZE {
            // Sharing the allocation with the next line would keep it for as long as we idle.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        (self.scanned, self.last_length) = (0, length);
        line
    }

    /// Prepares for a read. A line that passes the limit is reported at once if its id is known,
    /// since it may never end.
    fn make_room(&mut self) -> Option<Malformed> {
        let (held, mut report) = (self.buffer.len(), None);
        if self.discarding.is_some() {
            self.buffer.advance(held.saturating_sub(END_SIZE));
        } else if held > MAX_LINE_BYTES {
            let start = &self.buffer[..END_SIZE];
            report = Some(Malformed::oversized(start)).filter(|report| report.id.is_some());
            self.discarding = Some(match report {
                Some(_) => Discarding::Reported,
                None => Discarding::Unreported(start.to_vec()),
            });
            self.buffer = BytesMut::from(&self.buffer[held - END_SIZE..]);
        }
        self.scanned = self.buffer.len();
        if self.buffer.capacity() - self.scanned < READ_SIZE / 8 {
            let is_long = self.scanned > READ_SIZE / 2;
            self.buffer
                .reserve(READ_SIZE + if is_long { self.last_length.min(8 << 20) } else { 0 });
        }
        report
    }
}

/// Writes queued messages until every sender is gone. Those that are waiting share a write.
pub async fn write_lines(mut queue: Queue, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    let (mut batch, mut buffer) = (Vec::new(), Vec::new());
    while queue.recv_many(&mut batch, 64).await > 0 {
        let mut messages = batch.drain(..).peekable();
        while let Some(queued) = messages.next() {
            queued.message.write(&mut buffer);
            buffer.push(b'\n');
            if buffer.len() >= READ_SIZE || messages.peek().is_none() {
                output.write_all(&buffer).await?;
                output.flush().await?;
                buffer.clear();
            }
        }
        if buffer.capacity() > 4 * READ_SIZE {
            buffer = Vec::new();
        }
    }
    Ok(())
}
