use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, recv};

use crate::Received;

/// Returns false, since this platform has no receive timestamps.
pub fn enable_receive_stamps(_socket: &impl AsFd) -> bool {
    false
}

/// Reads once from `socket`, and takes the current time as the arrival time.
pub fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<Received> {
    let len = recv(socket.as_fd().as_raw_fd(), buffer, MsgFlags::empty())?;
    Ok(Received { len, at: Instant::now(), lag: None })
}

/// Does nothing, since only Linux lets a thread ask for a short time slice.
pub fn wake_promptly() {}

/// Does nothing, since a priority here would apply to the whole process.
pub fn yield_to_others() {}

/// Returns `None`, since a thread's CPU time is read only on Linux.
pub fn thread_cpu_time() -> Option<Duration> {
    None
}

/// Has no descriptor, which tells an event loop to use its own timeout.
pub struct Alarm;

impl Alarm {
    /// Never fails, since there is no timer to create.
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    /// Returns `None`, so that the event loop uses a timeout.
    pub fn descriptor(&self) -> Option<RawFd> {
        None
    }

    /// Does nothing, since the event loop's timeout does the waiting.
    pub fn set(&self, _at: Instant) -> io::Result<()> {
        Ok(())
    }
}

/// Does nothing here.
pub fn prefetch<T>(_: &T) {}
