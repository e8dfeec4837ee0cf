//! Any bytes as a response, in reads of any size.
#![no_main]

use tokendyno_wire::{Progress, ReplyDecoder};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut decoder = ReplyDecoder::default();
    let mut reads = bytes.chunks(1 + bytes.len() % 97).zip(0..);
    reads.any(|(read, at)| decoder.feed(read, at) != Progress::NeedsMore);
    decoder.finish(None);
});
