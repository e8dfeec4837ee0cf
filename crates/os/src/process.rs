use std::io;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;

/// The CPU time and memory that this process has used.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    /// User and system time of all threads.
    pub cpu: Duration,
    /// The largest resident set since the process began.
    pub peak_memory_bytes: u64,
}

/// Asks the system for this process's usage so far, without that of its children.
pub fn resource_usage() -> io::Result<ResourceUsage> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    Ok(ResourceUsage {
        cpu: Duration::from_micros(micros.unsigned_abs()),
        peak_memory_bytes: peak_since_exec().unwrap_or(usage.max_rss().unsigned_abs() * unit),
    })
}

/// On Linux, `getrusage` also counts the memory of the program that started this one.
fn peak_since_exec() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// Raises the limit on open files as far as is allowed, makes room for them, and returns it.
pub fn raise_file_limit() -> io::Result<u64> {
    // macOS reports no hard limit, yet may refuse more than this.
    const ALWAYS_ALLOWED: u64 = 10_240;

    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let raised = [hard, ALWAYS_ALLOWED.min(hard)]
        .into_iter()
        .find(|&limit| limit > soft && setrlimit(Resource::RLIMIT_NOFILE, limit, hard).is_ok());
    let limit = raised.unwrap_or(soft);
    grow_descriptor_table(limit);
    Ok(limit)
}

/// Linux doubles the table as it fills. In a process with threads, that stops the caller for tens
/// of milliseconds, which an I/O thread would meet at its 64th connection, its 128th, and so on.
fn grow_descriptor_table(limit: u64) {
    let highest = limit.min(1 << 16) as i32 - 1;
    _ = fcntl(io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(highest)).and_then(nix::unistd::close);
}

/// Whether `error` means that this machine is out of descriptors, ports or buffers.
pub fn is_exhaustion(error: &io::Error) -> bool {
    use nix::errno::Errno;

    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL | Errno::ENOBUFS))
}

/// The bytes that this user may still write on the file system of `path`.
#[allow(clippy::useless_conversion, reason = "the types differ between systems")]
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = nix::sys::statvfs::statvfs(path)?;
    Ok(u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into()))
}

/// Sends `signal` to the process group of `leader`, and returns whether the group has any process.
/// Signal 0 only checks that.
pub fn signal_group(leader: u32, signal: i32) -> bool {
    nix::sys::signal::killpg(
        nix::unistd::Pid::from_raw(leader as i32),
        nix::sys::signal::Signal::try_from(signal).ok(),
    )
    .is_ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn the_table_of_descriptors_need_not_grow_during_a_run() {
        let limit = super::raise_file_limit().unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
        assert!(size.trim().parse::<u64>().unwrap() >= limit.min(1 << 16));
    }
}
