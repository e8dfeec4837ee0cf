//! Kimi K2 and K2.5, whose tokenizer ships as ranks and Python code.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use fastokens::TiktokenConfig;
use fastokens::tiktoken::parse_tiktoken_model;

use crate::engine::Engine;

pub(crate) const WINDOW_CHARS: usize = 400_000;
/// The longest run of whitespace, or of anything else, that is encoded in one piece.
const RUN_CHARS: usize = 25_000;
const MARKER_SLOTS: u32 = 256;

pub(crate) fn build(
    ranks: &str,
    named_markers: Vec<(u32, String)>,
) -> Result<(Engine, LongTextCuts), String> {
    let ranks = parse_tiktoken_model(ranks).map_err(|error| error.to_string())?;
    let first_slot = ranks.len() as u32;
    // A file cut off at the end of a line would otherwise load, and give wrong ids.
    let slots = first_slot..first_slot + MARKER_SLOTS;
    let first = named_markers.iter().min().filter(|(id, _)| *id != first_slot);
    if let Some((id, name)) = first.or(named_markers.iter().find(|(id, _)| !slots.contains(id))) {
        return Err(format!("its {first_slot} tokens do not lead up to {name}, whose id is {id}"));
    }
    let cuts = LongTextCuts::new(named_markers.iter().map(|(_, name)| name))?;
    Ok((Engine::from_ranks(&ranks, TiktokenConfig::kimi(first_slot, named_markers))?, cuts))
}

/// Kimi's code encodes long text in pieces, which changes ids. Servers run it, so we cut alike.
pub(crate) struct LongTextCuts {
    named_markers: AhoCorasick,
}

impl LongTextCuts {
    fn new(names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self, String> {
        let matcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(names);
        Ok(Self { named_markers: matcher.map_err(|error| error.to_string())? })
    }

    /// The byte offsets at which `text` is cut. Counting starts afresh after each named marker.
    pub fn find(&self, text: &str) -> Vec<usize> {
        let mut cuts = Vec::new();
        if text.len() > RUN_CHARS {
            let markers = self.named_markers.find_iter(text).map(|marker| marker.range());
            let mut start = 0;
            for marker in markers.chain(std::iter::once(text.len()..text.len())) {
                cut_segment(text, start..marker.start, &mut cuts);
                start = marker.end;
            }
        }
        cuts
    }
}

fn cut_segment(text: &str, segment: Range<usize>, cuts: &mut Vec<usize>) {
    if segment.len() <= RUN_CHARS {
        return;
    }
    let (mut window, mut run, mut run_is_space) = (0, 0, false);
    for (offset, character) in text[segment.clone()].char_indices() {
        let is_space = character.is_whitespace() || ('\x1c'..='\x1f').contains(&character);
        run *= usize::from(is_space == run_is_space);
        run_is_space = is_space;
        if window == WINDOW_CHARS || run == RUN_CHARS {
            cuts.push(segment.start + offset);
            window %= WINDOW_CHARS;
            run = 0;
        }
        window += 1;
        run += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cuts(text: &str) -> Vec<usize> {
        LongTextCuts::new(["<|im_end|>"]).unwrap().find(text)
    }

    #[test]
    fn long_runs_are_cut_by_characters() {
        assert_eq!(cuts(&"a".repeat(25_000)), [0; 0]);
        assert_eq!(cuts(&"é".repeat(50_001)), [50_000, 100_000]);
        assert_eq!(cuts(&format!("a{}", " \x1f".repeat(12_501))), [25_001]);
    }

    #[test]
    fn windows_start_afresh_after_a_marker() {
        let words = "abc ".repeat(100_001);
        assert_eq!(cuts(&words), [400_000]);
        assert_eq!(cuts(&format!("hi<|im_end|>{words}")), [400_012]);
    }
}
