//! Opens text files however they were saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::Error;

/// UTF-16 is converted in memory, so it has a limit that UTF-8 does not.
const MAX_UTF16_BYTES: u64 = 1 << 30;

pub(crate) fn read_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Read { path: path.into(), cause }
}

/// The file as UTF-8 without a byte order mark.
pub(crate) fn open_text(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    let refuse = |cause| Err(io::Error::new(ErrorKind::InvalidData, cause));
    let mut file = BufReader::with_capacity(256 * 1024, File::open(path)?);
    let unit: fn([u8; 2]) -> u16 = match file.fill_buf()? {
        [0xef, 0xbb, 0xbf, ..] => {
            file.consume(3);
            return Ok(Box::new(file));
        }
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            return refuse("it is compressed; unpack it first");
        }
        start if start.starts_with(b"version https://git-lfs") => {
            return refuse("it is a Git LFS pointer; run `git lfs pull` in its folder");
        }
        _ => return Ok(Box::new(file)),
    };
    if file.get_ref().metadata()?.len() > MAX_UTF16_BYTES {
        return refuse("it is UTF-16 and over 1 GiB; save it as UTF-8");
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let units = bytes[2..].as_chunks().0.iter().map(|&pair| unit(pair));
    let text: String = char::decode_utf16(units).map(|read| read.unwrap_or('\u{fffd}')).collect();
    Ok(Box::new(Cursor::new(text)))
}

/// A folder's entries in name order, without hidden ones.
pub(crate) fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(read_error(folder))? {
        let entry = entry.map_err(read_error(folder))?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
