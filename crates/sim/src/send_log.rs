//! The server's own account of its timing, against which a client's figures can be checked.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Instant, SystemTime};

use crate::Error;

pub(crate) struct SendLog(Option<File>);

impl SendLog {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file =
            File::create(path).map_err(|cause| Error::SendLog { path: path.into(), cause })?;
        Ok(Self(Some(file)))
    }

    pub fn append(&mut self, request_id: Option<&str>, arrived: Instant, chunk_times: &[Instant]) {
        let Some(file) = &mut self.0 else { return };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let chunks: Vec<u64> =
            chunk_times.iter().map(|&at| (at - arrived).as_nanos() as u64).collect();
        let line = serde_json::json!({
            "format_version": 1,
            "request_id": request_id,
            "arrived_unix_ns": now.saturating_sub(arrived.elapsed()).as_nanos() as u64,
            "chunks_sent_ns": chunks,
        });
        if let Err(error) = file.write_all(format!("{line}\n").as_bytes()) {
            eprintln!("warning: the send log stops here: {error}");
            self.0 = None;
        }
    }
}
