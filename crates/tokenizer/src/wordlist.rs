//! Grows a small BPE vocabulary from a list of words.

use fastokens::TiktokenConfig;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3;

use crate::Tokenizer;
use crate::engine::Engine;

type Ranks = FxHashMap<Vec<u8>, u32>;

pub(crate) fn build<'a>(words: impl IntoIterator<Item = &'a str>) -> Tokenizer {
    let mut ranks: Ranks = (0..=u8::MAX).map(|byte| (vec![byte], byte.into())).collect();
    let mut fingerprint = Xxh3::new();
    for word in words {
        let mut capitalised = word.to_owned();
        if let Some(first) = capitalised.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        for form in [word, &capitalised] {
            let spaced = format!(" {form}");
            learn(spaced.as_bytes(), &mut ranks);
            learn(form.as_bytes(), &mut ranks);
            fingerprint.update(spaced.as_bytes());
        }
    }
    let mut ranks: Vec<_> = ranks.into_iter().collect();
    ranks.sort_unstable_by_key(|&(_, rank)| rank);
    let pattern = TiktokenConfig::cl100k_base().pattern;
    let engine =
        Engine::from_ranks(&ranks, &pattern, &[]).expect("every token merges two earlier ones");
    Tokenizer::new(engine, fingerprint.digest128())
}

/// Adds merges until `word` is one token. They rank last, so earlier words stay whole.
fn learn(word: &[u8], ranks: &mut Ranks) {
    let mut bounds: Vec<usize> = (0..=word.len()).collect();
    while bounds.len() > 2 {
        let pairs = bounds.windows(3).enumerate();
        let known = pairs.filter_map(|(at, pair)| Some((*ranks.get(&word[pair[0]..pair[2]])?, at)));
        let at = known.min().map(|(_, at)| at).unwrap_or_else(|| {
            ranks.insert(word[..bounds[2]].to_vec(), ranks.len() as u32);
            0
        });
        bounds.remove(at + 1);
    }
}
