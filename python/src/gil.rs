//! Lets go of the GIL for long work, and takes it back without falling asleep.
//!
//! A thread that finds the GIL held sleeps, and waking it takes longer than a whole call. When the
//! holder is another caller of ours, it is about to let go, so a short spin is much cheaper.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use pyo3::Python;

const MAX_SPIN_NS: u64 = 100_000;

/// Until when a caller of ours is taken to hold the GIL. It is 0 once that caller has let go.
static HELD_UNTIL_NS: AtomicU64 = AtomicU64::new(0);

pub fn without<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        HELD_UNTIL_NS.store(0, Relaxed);
        let result = work();
        let limit = now_ns() + MAX_SPIN_NS;
        while now_ns() < HELD_UNTIL_NS.load(Relaxed).min(limit) {
            std::hint::spin_loop();
        }
        HELD_UNTIL_NS.store(now_ns() + MAX_SPIN_NS, Relaxed);
        result
    })
}

fn now_ns() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}
