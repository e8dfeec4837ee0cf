//! Reads a folder's files, however they were saved, and tells what is wrong with one.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use crate::Error;

/// The largest real file has about 35 MB.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub(crate) struct Files<'a> {
    pub folder: &'a Path,
    fingerprint: Xxh3,
}

pub(crate) struct Text {
    pub path: PathBuf,
    pub text: String,
}

impl<'a> Files<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, fingerprint: Xxh3::new() }
    }

    /// A broken link counts, so that a cache which lost a blob is not read as if it were whole.
    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).symlink_metadata().is_ok()
    }

    pub fn read(&mut self, name: &str) -> Result<Option<Text>, Error> {
        let file = self.has(name).then(|| Text::read(&self.folder.join(name))).transpose()?;
        file.iter().for_each(|file| self.fingerprint.update(file.text.as_bytes()));
        Ok(file)
    }

    pub fn json<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Error> {
        self.read(name)?.map(|file| file.json()).transpose()
    }

    /// A hash of every file that was read.
    pub fn fingerprint(&self) -> u128 {
        self.fingerprint.digest128()
    }
}

impl Text {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut file = Self { path: path.into(), text: String::new() };
        let unreadable = |cause| Error::Read { path: path.into(), cause };
        let mut source = BufReader::new(File::open(path).map_err(unreadable)?);
        let size = source.get_ref().metadata().map_err(unreadable)?.len();
        let start = source.fill_buf().map_err(unreadable)?;
        if start.starts_with(b"version https://git-lfs") {
            return Err(Error::LfsPointer(path.into()));
        }
        let bytes = if start.starts_with(&[0x1f, 0x8b]) {
            read_utf8(flate2::bufread::GzDecoder::new(source), size * 8).map_err(|error| {
                file.fault(error.kind() == ErrorKind::UnexpectedEof, error.to_string())
            })?
        } else {
            read_utf8(source, size).map_err(unreadable)?
        };
        file.text = String::from_utf8(bytes).map_err(|error| {
            let ends_in_a_character = error.utf8_error().error_len().is_none();
            file.fault(ends_in_a_character, "it is not valid UTF-8".into())
        })?;
        Ok(file)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(&self.text)
            .map_err(|error| self.fault(error.is_eof(), error.to_string()))
    }

    /// Python writes `Infinity` for a length that has no limit.
    pub fn python_json<T: DeserializeOwned>(self) -> Result<T, Error> {
        self.json()
            .or_else(|_| Self { text: self.text.replace(": Infinity", ": null"), ..self }.json())
    }

    pub fn fault(&self, is_truncated: bool, cause: String) -> Error {
        let path = self.path.clone();
        if is_truncated { Error::Truncated { path, cause } } else { Error::Damaged { path, cause } }
    }
}

/// Converts UTF-16 and drops a byte order mark. Other bytes pass unchecked.
fn read_utf8(source: impl Read, likely_bytes: u64) -> std::io::Result<Vec<u8>> {
    let source = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    // Growing it step by step would leave twice its size behind.
    let mut bytes = Vec::with_capacity(likely_bytes.min(MAX_FILE_BYTES) as usize + 1);
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other("it is over 256 MiB, which no tokenizer's file is"));
    }
    Ok(bytes)
}
