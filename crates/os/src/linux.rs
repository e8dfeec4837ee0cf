use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant, SystemTime};

use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::Received;

/// Asks the kernel to stamp what arrives on `socket`, and says whether it will.
pub fn enable_receive_stamps(socket: &impl AsFd) -> bool {
    setsockopt(socket, sockopt::ReceiveTimestampns, &true).is_ok()
}

/// Reads once from `socket`, with the kernel's receive timestamp if [`enable_receive_stamps`]
/// turned it on.
pub fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<Received> {
    #[repr(align(8))]
    struct Control([u8; 64]);

    let mut control = Control([0; 64]);
    let mut slices = [IoSliceMut::new(buffer)];
    let socket = socket.as_fd().as_raw_fd();
    let message = recvmsg::<()>(socket, &mut slices, Some(&mut control.0), MsgFlags::empty())?;
    let stamp = message.cmsgs().into_iter().flatten().find_map(|part| match part {
        ControlMessageOwned::ScmTimestampns(stamp) => Some(Duration::from(stamp)),
        _ => None,
    });
    // The stamp is wall-clock time, so only its age carries over to the monotonic clock.
    let lag = stamp.and_then(|stamp| (SystemTime::UNIX_EPOCH + stamp).elapsed().ok());
    let now = Instant::now();
    let at = lag.and_then(|lag| now.checked_sub(lag)).unwrap_or(now);
    Ok(Received { len: message.bytes, at, lag })
}

/// Asks for a short time slice, with which Linux 6.12 and later lets the calling thread run as soon
/// as it wakes. It needs no privilege and gains no larger share of the CPU.
pub fn wake_promptly() {
    const SLICE_NS: u64 = 100_000;
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: the struct is plain numbers, and both calls are given its size.
    #[allow(unsafe_code)]
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, SIZE, 0) == 0 {
            settings.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

/// Lowers the calling thread's priority for good, so that other threads run first.
pub fn yield_to_others() {
    // SAFETY: it takes and returns a number. On Linux it applies to this thread alone.
    #[allow(unsafe_code)]
    unsafe {
        libc::nice(15);
    }
}

/// Starts to load `value` into the CPU's cache, on x86-64.
#[inline]
pub fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    for _line in (0..size_of::<T>()).step_by(64).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: it is a hint that reads nothing, and every x86-64 has the instruction.
        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_code)]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line);
        }
    }
}

/// CPU time used by the calling thread.
pub fn thread_cpu_time() -> Option<Duration> {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok().map(Duration::from)
}

/// A timer that an event loop can wait on, free of the millisecond rounding of its timeouts.
pub struct Alarm(TimerFd);

impl Alarm {
    /// Creates a `timerfd` that is not set yet.
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        Ok(Self(TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?))
    }

    /// Becomes readable when the alarm rings. Register it edge-triggered; it needs no reading.
    pub fn descriptor(&self) -> Option<RawFd> {
        Some(self.0.as_fd().as_raw_fd())
    }

    /// Makes the alarm ring once at `at`, in place of any earlier setting. A past time rings at
    /// once.
    pub fn set(&self, at: Instant) -> io::Result<()> {
        // Zero would disarm the timer.
        let wait = at.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        Ok(self.0.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?)
    }
}
