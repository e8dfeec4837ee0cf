//! The first signal ends a command in good order. A second ends the process.

use std::io::{self, IsTerminal};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use crate::Exit;

static HAVE_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch() -> io::Result<()> {
    static ARE_CAUGHT: AtomicBool = AtomicBool::new(false);

    if ARE_CAUGHT.swap(true, Relaxed) {
        return Ok(());
    }
    // Under nohup the output is no terminal, and a hang-up must stay ignored.
    let hang_up = io::stderr().is_terminal().then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        if signal != SIGHUP {
            flag::register_conditional_shutdown(
                signal,
                Exit::Interrupted as i32,
                Arc::clone(&HAVE_COME),
            )?;
        }
        flag::register(signal, Arc::clone(&HAVE_COME))?;
    }
    // A limit on file size then fails a write, as a full disk does.
    flag::register(SIGXFSZ, Arc::default()).map(drop)
}

pub fn have_come() -> bool {
    HAVE_COME.load(Relaxed)
}
