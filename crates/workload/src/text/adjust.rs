//! The slow way to an exact count, for tokenizers that merge across cuts.

use super::{TextPool, cuts, unescape};
use crate::Error;

const ATTEMPTS: usize = 200;

/// Drops or adds words at the end of `text` until, with `closing` after it, it has `wanted` tokens.
pub(super) fn to_count(
    pool: &TextPool,
    mut text: String,
    closing: &str,
    wanted: usize,
) -> Result<String, Error> {
    let mut words = pool.words.iter().cycle().map(|word| unescape(pool.bytes(word)));
    let mut actual = 0;
    for _ in 0..ATTEMPTS {
        let whole = format!("{text}{closing}");
        actual = pool.tokenizer.count(&whole)?;
        if actual == wanted {
            return Ok(whole);
        }
        if actual < wanted {
            let at_opening = text.is_empty() || text.ends_with('\n');
            let added: String = words.by_ref().take(wanted - actual).collect();
            text.push_str(&added[usize::from(at_opening)..]);
        } else {
            // A word has at least one token, and often more, so half the excess is a safe step.
            let cut = cuts(&text).rev().take((actual - wanted).div_ceil(2)).last();
            let after_marker = text.find("]\n\n").map(|at| at + 3).filter(|&at| at < text.len());
            text.truncate(cut.or(after_marker).unwrap_or(0));
        }
    }
    Err(Error::Inexact { wanted, actual })
}
