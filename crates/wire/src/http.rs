//! Decodes one HTTP/1.1 response, with a chunked, sized or until-close body.

use std::time::SystemTime;

use crate::{Malformed, backoff};

const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 128;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Head {
    pub status: u16,
    pub keep_alive: bool,
    pub location: Option<String>,
    pub retry_after_ms: Option<u32>,
    /// How the body is compressed, if it is.
    pub coding: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Part<'a> {
    Head(Head),
    Body(&'a [u8]),
}

#[derive(Default)]
pub(crate) struct ResponseDecoder {
    state: State,
    partial_head: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Sized {
        left: u64,
    },
    UntilClose,
    ChunkSize {
        size: Option<u64>,
    },
    /// The rest of the size's line.
    ChunkExtension {
        size: u64,
    },
    ChunkData {
        left: u64,
    },
    ChunkEnd,
    Trailers {
        at_line_start: bool,
    },
    Done,
}

impl ResponseDecoder {
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// What is still to come of a body whose length was stated.
    pub fn stated_bytes_left(&self) -> usize {
        if let State::Sized { left } = self.state { left as usize } else { 0 }
    }

    /// Whether closing the connection is how this body ends.
    pub fn ends_at_close(&self) -> bool {
        self.state == State::UntilClose
    }

    /// Takes the next part from the front of `input`. `None`: the input or the response is over.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, Malformed> {
        while let Some(&byte) = input.first() {
            match self.state {
                State::Done => break,
                State::Head => {
                    if let Some(head) = self.head(input)? {
                        return Ok(Some(Part::Head(head)));
                    }
                }
                State::UntilClose => return Ok(Some(Part::Body(std::mem::take(input)))),
                State::Sized { left } | State::ChunkData { left } => {
                    let (body, rest) = input.split_at(left.min(input.len() as u64) as usize);
                    *input = rest;
                    self.state = match (self.state, left - body.len() as u64) {
                        (State::Sized { .. }, 0) => State::Done,
                        (State::Sized { .. }, left) => State::Sized { left },
                        (_, 0) => State::ChunkEnd,
                        (_, left) => State::ChunkData { left },
                    };
                    return Ok(Some(Part::Body(body)));
                }
                // Nearly every chunk of a stream is short, and follows the one before in its read.
                State::ChunkEnd if let Some((left, rest)) = short_chunk_header(input) => {
                    (self.state, *input) = (State::ChunkData { left }, rest);
                }
                framing => {
                    self.state = after_framing_byte(framing, byte)?;
                    *input = &input[1..];
                }
            }
        }
        Ok(None)
    }

    #[cold]
    fn head(&mut self, input: &mut &[u8]) -> Result<Option<Head>, Malformed> {
        let earlier = self.partial_head.len();
        let available = &input[..input.len().min(MAX_HEAD_BYTES - earlier)];
        if earlier > 0 {
            self.partial_head.extend_from_slice(available);
        }
        let bytes = if earlier > 0 { &self.partial_head } else { available };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let parsed = response.parse(bytes).map_err(|error| {
            Malformed::new(format!(
                "the reply is not HTTP/1.1 ({error}); check the URL's scheme and port"
            ))
        })?;
        let httparse::Status::Complete(length) = parsed else {
            if bytes.len() == MAX_HEAD_BYTES {
                return Err(Malformed::new("the reply's headers are over 64 KiB"));
            }
            if earlier == 0 {
                self.partial_head.extend_from_slice(available);
            }
            *input = &[];
            return Ok(None);
        };
        let (head, state) = interpret(&response)?;
        *input = &input[length - earlier..];
        self.partial_head = Vec::new();
        self.state = state;
        Ok((state != State::Head).then_some(head))
    }
}

fn interpret(response: &httparse::Response) -> Result<(Head, State), Malformed> {
    let values = |name: &'static str| {
        let named =
            response.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| String::from_utf8_lossy(header.value))
    };
    let lists = |name, word: &str| {
        values(name)
            .any(|value| value.split(',').any(|item| item.trim().eq_ignore_ascii_case(word)))
    };
    let status = response.code.unwrap_or_default();
    let state = if status < 200 {
        State::Head
    } else if status == 204 || status == 304 {
        State::Done
    } else if lists("transfer-encoding", "chunked") {
        State::ChunkSize { size: None }
    } else if let Some(length) = values("content-length").next() {
        match length.trim().parse() {
            Ok(0) => State::Done,
            Ok(left) => State::Sized { left },
            Err(_) => return Err(Malformed::new("the reply's Content-Length is not a number")),
        }
    } else {
        State::UntilClose
    };
    let keep_alive = state != State::UntilClose
        && !lists("connection", "close")
        && (response.version == Some(1) || lists("connection", "keep-alive"));
    let asked = (status >= 400)
        .then(|| backoff::asked_wait(|name| values(name).next(), SystemTime::now))
        .flatten();
    let retry_after_ms = asked.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX));
    let coding = values("content-encoding").chain(values("transfer-encoding")).find_map(|value| {
        let is_plain = |name: &&str| {
            ["", "identity", "chunked"].iter().any(|plain| name.eq_ignore_ascii_case(plain))
        };
        value.split(',').map(str::trim).find(|name| !is_plain(name)).map(String::from)
    });
    Ok((
        Head {
            status,
            keep_alive,
            location: values("location").next().map(Into::into),
            retry_after_ms,
            coding,
        },
        state,
    ))
}

/// The end of one chunk, and the size of the next in two digits.
#[inline]
fn short_chunk_header(input: &[u8]) -> Option<(u64, &[u8])> {
    let [b'\r', b'\n', high, low, b'\r', b'\n', rest @ ..] = input else { return None };
    let size = 16 * char::from(*high).to_digit(16)? + char::from(*low).to_digit(16)?;
    (size > 0).then_some((size.into(), rest))
}

#[inline]
fn after_framing_byte(state: State, byte: u8) -> Result<State, Malformed> {
    let broken = || Malformed::new("the reply's chunked encoding is broken");
    Ok(match (state, byte) {
        (State::ChunkSize { size: Some(0) } | State::ChunkExtension { size: 0 }, b'\n') => {
            State::Trailers { at_line_start: true }
        }
        (State::ChunkSize { size: Some(left) } | State::ChunkExtension { size: left }, b'\n') => {
            State::ChunkData { left }
        }
        (State::ChunkSize { size: Some(size) }, b'\r' | b';' | b' ' | b'\t') => {
            State::ChunkExtension { size }
        }
        (State::ChunkSize { size }, _) => {
            let digit = char::from(byte).to_digit(16).ok_or_else(broken)?;
            let shifted = size.unwrap_or(0).checked_mul(16).ok_or_else(broken)?;
            State::ChunkSize { size: Some(shifted + u64::from(digit)) }
        }
        (State::ChunkExtension { .. }, _) | (State::ChunkEnd | State::Trailers { .. }, b'\r') => {
            state
        }
        (State::ChunkEnd, b'\n') => State::ChunkSize { size: None },
        (State::Trailers { at_line_start: true }, b'\n') => State::Done,
        (State::Trailers { .. }, _) => State::Trailers { at_line_start: byte == b'\n' },
        _ => return Err(broken()),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decode(reads: &[&[u8]]) -> Result<(Option<Head>, Vec<u8>, bool), Malformed> {
        let (mut decoder, mut head, mut body) = (ResponseDecoder::default(), None, Vec::new());
        for mut input in reads.iter().copied() {
            while let Some(part) = decoder.next(&mut input)? {
                match part {
                    Part::Head(parsed) => head = Some(parsed),
                    Part::Body(bytes) => body.extend(bytes),
                }
            }
        }
        Ok((head, body, decoder.is_done()))
    }

    #[test]
    fn every_framing_gives_the_body_at_every_split() {
        for (response, keep_alive, done) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello", true, true),
            (
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello",
                true,
                true,
            ),
            ("HTTP/1.1 200 OK\r\nConnection: Close\r\nContent-Length: 5\r\n\r\nhello", false, true),
            ("HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello", false, true),
            ("HTTP/1.1 200 OK\r\n\r\nhello", false, false),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n03\r\nllo\r\n0\r\nX: y\r\n\r\n",
                true,
                true,
            ),
        ] {
            for split in 0..response.len() {
                let (first, second) = response.as_bytes().split_at(split);
                let head = Head { status: 200, keep_alive, ..Head::default() };
                assert_eq!(decode(&[first, second]), Ok((Some(head), b"hello".to_vec(), done)));
            }
        }
    }

    #[test]
    fn broken_framing_and_endless_heads_are_refused() {
        let chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        for body in ["zz\r\n", "\r\n", "1\r\nab\r\n", "11111111111111111\r\n"] {
            assert!(decode(&[chunked, body.as_bytes()]).is_err(), "{body:?}");
        }
        assert!(decode(&[b"HTTP/1.1 200 OK\r\nX: ", &[b'a'; MAX_HEAD_BYTES]]).is_err());
    }

    proptest! {
        #[test]
        fn any_chunking_in_any_reads_gives_the_body(
            chunks in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..40), 0..8),
            read_size in 1..50usize,
        ) {
            let mut response = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
            for chunk in chunks.iter().chain([&Vec::new()]) {
                response.extend([format!("{:X}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            }
            let (_, body, done) = decode(&response.chunks(read_size).collect::<Vec<_>>()).unwrap();
            prop_assert_eq!((body, done), (chunks.concat(), true));
        }
    }
}
