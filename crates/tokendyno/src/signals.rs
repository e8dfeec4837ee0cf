//! The first signal ends a command in good order. A later one ends the process.

use std::io::{self, IsTerminal};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use crate::Exit;

/// `timeout` and job schedulers signal a process and then its group, which is one interrupt.
const SAME_INTERRUPT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

static HAVE_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch() -> io::Result<()> {
    static ARE_CAUGHT: AtomicBool = AtomicBool::new(false);
    if ARE_CAUGHT.swap(true, Relaxed) {
        return Ok(());
    }
    // Under nohup the output is no terminal, and a hang-up must stay ignored.
    let hang_up = io::stderr().is_terminal().then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        flag::register(signal, Arc::clone(&HAVE_COME))?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut times = signals.forever().map(|_| Instant::now());
        let first = times.next();
        if times.any(|time| first.is_some_and(|first| time - first > SAME_INTERRUPT)) {
            signal_hook::low_level::exit(Exit::Interrupted as i32);
        }
    })?;
    Ok(())
}

/// Makes a limit on file size fail a write, as a full disk does, and not end the process.
pub fn survive_file_limit() {
    // Without the handler, that limit is only as fatal as it is to any program.
    let _ = flag::register(SIGXFSZ, Arc::default());
}

pub fn have_come() -> bool {
    HAVE_COME.load(Relaxed)
}

/// Sleeps unless a signal comes, and returns whether it slept for the whole time.
pub fn sleep(time: Duration) -> bool {
    let end = Instant::now() + time;
    while !have_come() && Instant::now() < end {
        thread::sleep(POLL_INTERVAL.min(end - Instant::now()));
    }
    !have_come()
}
