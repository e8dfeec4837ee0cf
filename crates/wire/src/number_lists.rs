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

/// Whether it holds only numbers like `-0.25` and `3.1e-12`, which are valid and finite.
fn is_long_and_plain(list: &[u8]) -> bool {
    let &[a, b, c, d, .., b'0'..=b'9'] = list else { return false };
    let all_follow =
        |bytes: &[u8]| bytes.array_windows().fold(true, |all, five| all & follows(five));
    list.len() >= LEAST_BYTES
        && all_follow(&[b',', b',', b',', b',', a, b, c, d])
        && all_follow(list)
}

/// Whether the last byte may follow the others. A number has one digit before its point and at most
/// two in its exponent, so five bytes tell. It has no branches, and becomes vector instructions.
#[inline]
fn follows(&[fourth, third, second, before, byte]: &[u8; 5]) -> bool {
    let is_separator = |byte: u8| (byte == b',') | (byte == b' ');
    let is_after_digit = before.is_ascii_digit();
    let is_after_whole_part =
        is_after_digit & (is_separator(second) | (second == b'-') & (third != b'e'));
    let is_after_two_of_exponent = is_after_digit & (fourth == b'e');
    byte.is_ascii_digit() & (before != b'e') & !is_after_whole_part & !is_after_two_of_exponent
        | (byte == b'.') & is_after_whole_part
        | (byte == b'e') & is_after_digit & (third != b'e') & (fourth != b'e')
        | (byte == b',') & is_after_digit
        | (byte == b'-') & (is_separator(before) | (before == b'e'))
        | (byte == b' ') & (before == b',')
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
        let malformed = ["1.", ".5", "-", "1 2", "0.12.5", "007", "1e-5e-5", "1e-5.5", "1e-123e-5"];
        for item in
            ["", "NaN", "null", "-Infinity", "1e39", "1e+39", "\"1\""].iter().chain(&malformed)
        {
            assert_eq!(Abridged::of(with(item).as_bytes()).json, with(item).as_bytes());
        }
    }

    #[test]
    fn every_short_text_that_is_taken_for_plain_is_a_list_of_small_numbers() {
        const BYTES: &[u8] = b"07.e-, ";
        let (filler, mut taken) = ("0.5,".repeat(LEAST_BYTES / 4), 0);
        for (length, number) in (1..=7).flat_map(|n| (0..7usize.pow(n)).map(move |at| (n, at))) {
            let text = (0..length).map(|place| BYTES[number / 7usize.pow(place) % 7] as char);
            let list = format!("{},{filler}0", String::from_iter(text));
            if is_long_and_plain(list.as_bytes()) {
                let numbers: Vec<f64> = serde_json::from_str(&format!("[{list}]")).expect(&list);
                assert!(numbers.iter().all(|number| number.abs() < 10.0), "{list}");
                taken += 1;
            }
        }
        assert!(taken > 1000, "{taken}");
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
