use std::io::Read;
use std::path::Path;

use crate::Error;
use crate::files::{open_text, read_error, visible_entries};

/// More would cost start-up time, and no prompt is long enough to gain from it.
const MAX_BYTES: usize = 32 << 20;
const MAX_DEPTH: u32 = 32;

/// The first 32 MiB of text in a file, or in a folder's files in name order.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let mut text = String::new();
    if path.is_dir() {
        append_folder(path, 0, &mut text)?;
    } else {
        append_file(path, &mut text).map_err(read_error(path))?;
    }
    Ok(text)
}

fn append_folder(folder: &Path, depth: u32, text: &mut String) -> Result<(), Error> {
    for path in visible_entries(folder)? {
        if text.len() >= MAX_BYTES {
            break;
        } else if path.is_file() {
            match append_file(&path, text) {
                // A folder of source code or documents usually holds images and archives too.
                Err(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {}
                other => other.map_err(read_error(&path))?,
            }
        } else if path.is_dir() && !path.is_symlink() && depth < MAX_DEPTH {
            append_folder(&path, depth + 1, text)?;
        }
    }
    Ok(())
}

fn append_file(path: &Path, text: &mut String) -> std::io::Result<()> {
    let mut bytes = Vec::new();
    open_text(path)?.take((MAX_BYTES - text.len()) as u64).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        let cause = "it is not text; give --corpus a text file or a folder of them";
        return Err(std::io::Error::new(std::io::ErrorKind::InvalidData, cause));
    }
    let decoded = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    text.push_str(decoded.trim());
    text.push('\n');
    Ok(())
}
