//! Wakes tasks on time. Tokio's own timers round up to a millisecond, a tenth of a token's time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Instant;

use tokendyno_os::Alarm;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;

pub(crate) struct Clock {
    /// Declared before the alarm, so that it is dropped while the descriptor is still open.
    ringing: Option<AsyncFd<RawFd>>,
    alarm: Alarm,
    sleepers: RefCell<BTreeMap<Instant, Vec<Waker>>>,
}

impl Clock {
    pub fn start() -> io::Result<Rc<Self>> {
        let alarm = Alarm::new()?;
        // SAFETY: the alarm owns the descriptor, never replaces it, and outlives the registration.
        #[allow(unsafe_code)]
        let register =
            |descriptor| unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let ringing = alarm.descriptor().map(register).transpose()?;
        let clock = Rc::new(Self { ringing, alarm, sleepers: RefCell::default() });
        spawn_local(Rc::clone(&clock).ring());
        Ok(clock)
    }

    pub fn wake_at(&self, at: Instant, waker: Waker) {
        if self.ringing.is_none() {
            spawn_local(async move {
                tokio::time::sleep_until(at.into()).await;
                waker.wake();
            });
            return;
        }
        let mut sleepers = self.sleepers.borrow_mut();
        if sleepers.first_key_value().is_none_or(|(&first, _)| at < first) {
            self.set_alarm(at);
        }
        sleepers.entry(at).or_default().push(waker);
    }

    pub async fn sleep_until(&self, at: Instant) {
        let mut is_waiting = false;
        // Always yields once, so that a loop of steps that take no time cannot starve the sockets.
        poll_fn(|context| {
            if !std::mem::replace(&mut is_waiting, true) {
                self.wake_at(at, context.waker().clone());
                return Poll::Pending;
            }
            if Instant::now() >= at { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    async fn ring(self: Rc<Self>) {
        let Some(ringing) = &self.ringing else { return };
        while let Ok(mut ready) = ringing.readable().await {
            ready.clear_ready();
            let (mut sleepers, now) = (self.sleepers.borrow_mut(), Instant::now());
            while let Some(first) = sleepers.first_entry() {
                if *first.key() > now {
                    self.set_alarm(*first.key());
                    break;
                }
                first.remove().into_iter().for_each(Waker::wake);
            }
        }
    }

    fn set_alarm(&self, at: Instant) {
        self.alarm.set(at).expect("a timer that was created can be set");
    }
}
