//! Any bytes as a stream of events. How they are split into reads must change nothing.
#![no_main]

use tokendyno_wire::ReplyDecoder;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let [whole, split] = [body.len().max(1), 1 + body.len() % 13].map(|read_size| {
        let mut decoder = ReplyDecoder::default();
        decoder.feed(b"HTTP/1.1 200 OK\r\n\r\n:\n", 0);
        body.chunks(read_size).for_each(|read| _ = decoder.feed(read, 0));
        decoder.finish(None)
    });
    assert_eq!(whole, split);
});
