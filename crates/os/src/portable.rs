use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, recv};

use crate::Received;

pub fn enable_receive_stamps(_socket: &impl AsFd) -> bool {
    false
}

pub fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<Received> {
    let len = recv(socket.as_fd().as_raw_fd(), buffer, MsgFlags::empty())?;
    Ok(Received { len, at: Instant::now(), lag: None })
}

pub fn wake_promptly() {}

pub fn yield_to_others() {}

pub fn thread_cpu_time() -> Option<Duration> {
    None
}

/// Has no descriptor, which tells an event loop to use its own timeout.
pub struct Alarm;

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        None
    }

    pub fn set(&self, _at: Instant) -> io::Result<()> {
        Ok(())
    }
}
