//! Decodes server-sent events.

use memchr::memchr2;

use crate::Malformed;

const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct EventDecoder {
    partial_line: Vec<u8>,
    /// Each `data` line so far, with a newline after it.
    data: Vec<u8>,
    name: Vec<u8>,
    /// The last input ended in CR, so an LF that comes next belongs to it.
    after_carriage_return: bool,
}

impl EventDecoder {
    /// Calls `on_event` with the name, which may be empty, and the data of each whole event.
    #[inline]
    pub fn feed(
        &mut self,
        mut input: &[u8],
        mut on_event: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), Malformed> {
        if !input.is_empty() && std::mem::take(&mut self.after_carriage_return) {
            input = input.strip_prefix(b"\n").unwrap_or(input);
        }
        while let Some(end) = memchr2(b'\n', b'\r', input) {
            let (line, rest) = input.split_at(end);
            let is_fresh =
                self.partial_line.is_empty() && self.data.is_empty() && self.name.is_empty();
            // Nearly every event is one line within one read, and needs no copy.
            if is_fresh
                && let Some(data) = line.strip_prefix(b"data: ")
                && let Some(rest) = rest.strip_prefix(b"\n\n")
            {
                on_event(b"", data);
                input = rest;
                continue;
            }
            input = rest.strip_prefix(b"\r\n").unwrap_or(&rest[1..]);
            self.after_carriage_return = rest == b"\r";
            self.end_line(line, &mut on_event);
        }
        self.partial_line.extend_from_slice(input);
        if self.held_bytes() > MAX_EVENT_BYTES {
            return Err(Malformed::new("an event in the reply is over 16 MiB"));
        }
        Ok(())
    }

    /// The size of the event that is not whole yet.
    pub fn held_bytes(&self) -> usize {
        self.partial_line.len() + self.data.len()
    }

    /// At the end of the body: passes on an event that lacks only its closing blank line.
    pub fn flush(&mut self, mut on_event: impl FnMut(&[u8], &[u8])) {
        self.end_line(b"", &mut on_event);
        self.end_line(b"", &mut on_event);
    }

    fn end_line(&mut self, end_of_line: &[u8], on_event: &mut impl FnMut(&[u8], &[u8])) {
        self.partial_line.extend_from_slice(end_of_line);
        let line = &self.partial_line[..];
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.strip_prefix(b": ").or(value.get(1..)).unwrap_or_default();
        match field {
            _ if line.is_empty() => {
                if let Some((_, data)) = self.data.split_last() {
                    on_event(&self.name, data);
                }
                self.data.clear();
                self.name.clear();
            }
            b"data" => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => value.clone_into(&mut self.name),
            // Not a standard field, but older llama.cpp reports errors with it.
            b"error" => on_event(b"error", value),
            _ => {}
        }
        self.partial_line.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn events<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<(String, String)> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let (mut decoder, mut events) = (EventDecoder::default(), Vec::new());
        for read in reads {
            decoder.feed(read, |name, data| events.push((text(name), text(data)))).unwrap();
        }
        events
    }

    proptest! {
        #[test]
        fn any_spelling_in_any_reads_gives_the_events(
            sent in prop::collection::vec(
                ("[a-z]{0,3}", prop::collection::vec("([a-z:é🦀][a-z: é]{0,6})?", 1..3), any::<bool>()),
                0..6,
            ),
            newline in prop::sample::select(&["\n", "\r\n", "\r"]),
            colon in prop::sample::select(&[":", ": "]),
            start in prop::sample::select(&["", "\u{feff}"]),
            read_size in 1..60usize,
        ) {
            let mut stream = String::from(start);
            for (name, lines, has_comment) in &sent {
                if *has_comment {
                    stream += &format!(": ping{newline}{newline}id: 7{newline}");
                }
                if !name.is_empty() {
                    stream += &format!("event{colon}{name}{newline}");
                }
                stream.extend(lines.iter().map(|line| format!("data{colon}{line}{newline}")));
                stream += newline;
            }
            let expected: Vec<_> = sent.into_iter().map(|(name, lines, _)| (name, lines.join("\n"))).collect();
            prop_assert_eq!(events(stream.as_bytes().chunks(read_size)), expected);
        }
    }

    #[test]
    fn an_endless_event_is_refused() {
        assert!(EventDecoder::default().feed(&vec![b'a'; MAX_EVENT_BYTES + 1], |_, _| {}).is_err());
    }
}
