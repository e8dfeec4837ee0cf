//! System calls, tuned for Linux, with a portable fallback.

#![warn(missing_docs)]

#[cfg(all(target_os = "linux", not(feature = "portable")))]
#[path = "linux.rs"]
mod platform;
#[cfg(not(all(target_os = "linux", not(feature = "portable"))))]
#[path = "portable.rs"]
mod platform;
mod process;

use std::time::{Duration, Instant};

pub use platform::{
    Alarm, enable_receive_stamps, prefetch, receive, thread_cpu_time, wake_promptly,
    yield_to_others,
};
pub use process::{
    ResourceUsage, free_bytes, is_exhaustion, raise_file_limit, resource_usage, signal_group,
};

/// One read from a socket.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The number of bytes read. 0 means that the peer has closed.
    pub len: usize,
    /// When the newest of these bytes reached the kernel or, without a stamp, when they were read.
    pub at: Instant,
    /// How long the bytes waited in the kernel before the read. `None` without a kernel timestamp.
    pub lag: Option<Duration>,
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_late_read_keeps_its_arrival_time_where_the_kernel_stamps() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let stamped = enable_receive_stamps(&client);
        let (mut server, _) = listener.accept().unwrap();
        // The kernel switches stamping on in the background, so early packets may go without.
        let saw_stamp = (0..100).any(|_| {
            server.write_all(b"token").unwrap();
            std::thread::sleep(Duration::from_millis(10));
            let read_at = Instant::now();
            let received = receive(&client, &mut [0; 16]).unwrap();
            assert_eq!(received.len, 5);
            received.lag.is_some() && received.at < read_at
        });
        assert_eq!(saw_stamp, stamped);
    }
}
