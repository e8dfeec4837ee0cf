//! Counts the long lists of plain numbers in a JSON text, many times faster than a parser reads them.

use memchr::{memchr, memchr_iter, memrchr};

/// Shorter lists are left to the parser.
const LEAST_BYTES: usize = 256;

/// A JSON text in which each long list of plain numbers has become `[0]`.
pub(crate) struct Abridged {
    pub json: Vec<u8>,
    /// Where each of those is in `json`, and how many numbers it had.
    lists: Vec<(usize, u32)>,
}

impl Abridged {
    /// What looks like such a list within a string is cut too, which leaves the string valid.
    pub fn of(mut rest: &[u8]) -> Self {
        let (mut json, mut lists) = (Vec::new(), Vec::new());
        while let Some(end) = memchr(b']', rest) {
            let start = memrchr(b'[', &rest[..end]).map(|bracket| bracket + 1);
            match start.filter(|&start| is_long_and_plain(&rest[start..end])) {
                Some(start) => {
                    json.extend_from_slice(&rest[..start]);
                    let commas = memchr_iter(b',', &rest[start..end]).count();
                    lists.push((json.len() - 1, commas as u32 + 1));
                    json.extend_from_slice(b"0]");
                }
                None => json.extend_from_slice(&rest[..=end]),
            }
            rest = &rest[end + 1..];
        }
        json.extend_from_slice(rest);
        Self { json, lists }
    }

    /// How many numbers `value` had, if it is one of the lists that were cut from `json`.
    pub fn count(&self, value: &str) -> Option<u32> {
        let place = self.json.element_offset(value.as_bytes().first()?)?;
        let index = self.lists.binary_search_by_key(&place, |&(place, _)| place).ok()?;
        Some(self.lists[index].1)
    }
}

/// Whether each byte may follow the one before it in numbers that have no positive exponent, and so
/// cannot overflow. It has no branches, so that the compiler turns it into vector instructions.
fn is_long_and_plain(list: &[u8]) -> bool {
    let [b'0'..=b'9' | b'-', .., b'0'..=b'9'] = list else { return false };
    let may_follow = |all: bool, (&before, &byte): (&u8, &u8)| {
        let (is_digit, is_after_digit) = (byte.is_ascii_digit(), before.is_ascii_digit());
        let is_after_e = before == b'e';
        all & (is_digit & !is_after_e
            | is_after_digit & ((byte == b'.') | (byte == b',') | (byte == b'e'))
            | (byte == b'-') & ((before == b',') | (before == b' ') | is_after_e)
            | (byte == b' ') & (before == b','))
    };
    list.len() >= LEAST_BYTES && list.iter().zip(&list[1..]).fold(true, may_follow)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn count(list: &str) -> Option<u32> {
        let abridged = Abridged::of(list.as_bytes());
        abridged.count(str::from_utf8(&abridged.json).unwrap())
    }

    #[test]
    fn a_list_with_anything_but_plain_numbers_is_left_whole() {
        let with = |item: &str| format!("[{0}{item},{0}1]", "-0.5,".repeat(100));
        assert_eq!(count(&with("2e-5")), Some(202));
        for item in
            ["", "NaN", "null", "-Infinity", "1e39", "1e+39", "1.", ".5", "-", "1 2", "\"1\""]
        {
            assert_eq!(Abridged::of(with(item).as_bytes()).json, with(item).as_bytes());
        }
    }

    proptest! {
        #[test]
        fn plain_numbers_are_counted(
            numbers in prop::collection::vec(prop_oneof![-9.0..9.0f64, -1e-9..1e-9f64], 100..300),
            separator in ", ?",
        ) {
            let list = serde_json::to_string(&numbers).unwrap().replace(',', &separator);
            prop_assert_eq!(count(&list), Some(numbers.len() as u32));
        }
    }
}
