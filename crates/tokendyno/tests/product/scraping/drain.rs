//! A sweep waits until the server has nothing left of the point before.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::{answer, get_or_post};
use crate::stand_in::reply;
use crate::support::{Run, tokendyno};

#[test]
fn a_sweep_sends_nothing_while_any_servers_page_shows_requests() {
    for (path, gauge) in [
        ("/prometheus/metrics", "trtllm_num_requests_running"),
        ("/metrics", "llamacpp:requests_deferred"),
        ("/metrics", "vllm:num_requests_waiting"),
    ] {
        // Each request leaves work behind that lasts for more looks than a point's scrapes.
        let (looks_left, too_early) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
        let (left, early) = (Arc::clone(&looks_left), Arc::clone(&too_early));
        let server = get_or_post(
            move |target| {
                if target != path {
                    return reply(200, &[], "[{}]");
                }
                let was_busy =
                    left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                reply(200, &[], &format!("{gauge} {}\n", u8::from(was_busy)))
            },
            move || {
                early.fetch_add(looks_left.swap(8, SeqCst), SeqCst);
                answer()
            },
        );
        let sweep = Run::of(&mut tokendyno(&format!(
            "sweep --url {} --model m --tokenizer builtin --no-preflight --concurrency 1,2 \
             --requests 1 --scrape-interval 1h --api-key vllm",
            server.url
        )));
        assert_eq!(sweep.printed.code, Some(0), "{:#?}", sweep.printed);
        let sent = server.take_log().iter().filter(|asked| asked.head.starts_with("POST")).count();
        assert_eq!((sent, too_early.load(SeqCst)), (2, 0), "{gauge}");
    }
}
