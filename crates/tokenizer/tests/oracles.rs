//! Small random tokenizers of every kind, beside the libraries that define them.

use std::fs;

use base64::Engine;
use fastokens::tiktoken;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokendyno_tokenizer::Tokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const TEXT: &str =
    r"([abAB]{1,4}| {1,3}|\n|\r\n|\t|'s|'LL|[0-9]{1,4}|[.,/<>]|é|e\u{301}|中|<m>|<n>|\PC){0,24}";
const PATTERNS: [&str; 8] = [
    tiktoken::CL100K_BASE_PATTERN,
    tiktoken::O200K_BASE_PATTERN,
    tiktoken::QWEN2_PATTERN,
    tiktoken::QWEN35_PATTERN,
    tiktoken::TEKKEN_PATTERN,
    tiktoken::DEEPSEEK_SPLIT3_PATTERN,
    r"\s?\p{L}+|\p{N}{1,3}+|\s+$",
    r"^\s+|\w+",
];

fn load(files: &[(&str, String)]) -> Tokenizer {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    Tokenizer::from_folder(folder.path()).unwrap()
}

/// Each pair of picks joins two earlier tokens. Returns the new tokens' halves.
fn grow(seeds: &[&str], picks: &[(Index, Index)]) -> Vec<(String, String)> {
    let (mut tokens, mut merges): (Vec<String>, _) =
        (seeds.iter().map(|&seed| seed.into()).collect(), Vec::new());
    for (left, right) in picks {
        let halves = (left.get(&tokens).clone(), right.get(&tokens).clone());
        let joined = format!("{}{}", halves.0, halves.1);
        if joined.len() < 9 && !tokens.contains(&joined) {
            tokens.push(joined);
            merges.push(halves);
        }
    }
    merges
}

fn picks() -> impl Strategy<Value = Vec<(Index, Index)>> {
    prop::collection::vec(any::<(Index, Index)>(), 0..80)
}

fn numbered(tokens: impl IntoIterator<Item = String>) -> Map<String, Value> {
    tokens.into_iter().zip(0..).map(|(token, id)| (token, id.into())).collect()
}

fn byte_level_bpe() -> impl Strategy<Value = Value> {
    let behaviours = [
        "Isolated",
        "Isolated",
        "Isolated",
        "Removed",
        "MergedWithPrevious",
        "MergedWithNext",
        "Contiguous",
    ];
    let split = (select(&PATTERNS[..]), select(behaviours.to_vec()), any::<bool>()).prop_map(|(pattern, behavior, invert)| {
        json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": behavior, "invert": invert })
    });
    let digits =
        any::<bool>().prop_map(|each| json!({ "type": "Digits", "individual_digits": each }));
    let splits = prop::collection::vec(prop_oneof![3 => split, 1 => digits], 0..3);
    (picks(), splits, any::<[bool; 4]>()).prop_map(|(picks, mut splits, [prefix, regex, whole, nfc])| {
        let merges = grow(&["a", "b", "A", "Ġ", "Ċ", "'", "s", "1", "2", "."], &picks);
        let mut alphabet: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
        alphabet.sort();
        let vocab = numbered(alphabet.into_iter().chain(merges.iter().map(|(a, b)| format!("{a}{b}"))));
        let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": false, "use_regex": regex });
        splits.push(byte_level.clone());
        json!({
            "normalizer": nfc.then(|| json!({ "type": "NFC" })),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": splits }, "decoder": byte_level,
            "model": { "type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": whole },
        })
    })
}

fn other_models() -> impl Strategy<Value = Value> {
    (picks(), 0..3).prop_map(|(picks, kind)| {
        let seeds = ["?", "a", "b", "▁", "s", "1", "##a", "##b"];
        let merges = grow(&seeds[1..6], &picks);
        let tokens = seeds.map(String::from).into_iter().chain(merges.iter().map(|(a, b)| format!("{a}{b}")));
        let metaspace = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": kind == 0 });
        let (model, pre_tokenizer, decoder) = match kind {
            0 => {
                let scored: Vec<_> = tokens.zip(1..).map(|(token, n)| json!([token, -f64::from(n % 7 + 1)])).collect();
                (json!({ "type": "Unigram", "unk_id": 0, "vocab": scored }), metaspace.clone(), metaspace)
            }
            1 => (json!({ "type": "BPE", "unk_token": "?", "vocab": numbered(tokens), "merges": merges }), metaspace.clone(), metaspace),
            _ => (
                json!({ "type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9, "vocab": numbered(tokens) }),
                json!({ "type": "BertPreTokenizer" }),
                json!({ "type": "WordPiece", "prefix": "##", "cleanup": true }),
            ),
        };
        json!({ "normalizer": { "type": "Lowercase" }, "pre_tokenizer": pre_tokenizer, "decoder": decoder, "model": model })
    })
}

/// Adds two markers with random flags, and a post-processor that puts them around a text.
fn with_markers(mut definition: Value, flags: [[bool; 5]; 2]) -> Value {
    let vocab = &definition["model"]["vocab"];
    let first = vocab.as_array().map_or_else(|| vocab.as_object().unwrap().len(), Vec::len);
    let marker = |content, id, [single_word, lstrip, rstrip, normalized, special]: [bool; 5]| json!({ "id": id, "content": content, "single_word": single_word, "lstrip": lstrip, "rstrip": rstrip, "normalized": normalized, "special": special });
    definition["added_tokens"] =
        json!([marker("<m>", first, flags[0]), marker("<n>", first + 1, flags[1])]);
    let piece = |kind: &str, id| json!({ kind: { "id": id, "type_id": 0 } });
    let special = |text, id| json!({ "id": text, "ids": [id], "tokens": [text] });
    definition["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [piece("SpecialToken", "<m>"), piece("Sequence", "A"), piece("SpecialToken", "<n>")],
        "pair": [piece("Sequence", "A"), piece("Sequence", "B")],
        "special_tokens": { "<m>": special("<m>", first), "<n>": special("<n>", first + 1) },
    });
    definition
}

proptest! {
    #[test]
    fn any_tokenizer_json_agrees_with_tokenizers(
        definition in prop_oneof![3 => byte_level_bpe(), 1 => other_models()],
        flags in any::<[[bool; 5]; 2]>(),
        texts in prop::collection::vec(TEXT, 12),
    ) {
        let definition = with_markers(definition, flags).to_string();
        let oracle: tokenizers::Tokenizer = definition.parse().unwrap();
        let ours = load(&[("tokenizer.json", definition)]);
        prop_assert_eq!(ours.vocabulary_size(), oracle.get_vocab_size(true));
        for text in texts {
            let ids = ours.encode_with_special_tokens(&text).unwrap();
            prop_assert_eq!(&ids, &oracle.encode_fast(&*text, true).unwrap().get_ids().to_vec(), "{:?}", text);
            prop_assert_eq!(ours.decode(&ids).unwrap(), oracle.decode(&ids, false).unwrap());
            prop_assert_eq!(ours.decode_without_special_tokens(&ids).unwrap(), oracle.decode(&ids, true).unwrap());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn any_kimi_rank_file_agrees_with_tiktoken(picks in picks(), texts in prop::collection::vec(TEXT, 50)) {
        // In a trained rank file, each token is the merge of two that it splits into.
        let pattern = tiktoken::KIMI_PATTERN;
        let mut ranks: Vec<(Vec<u8>, u32)> = (0..=255).map(|byte| (vec![byte], byte.into())).collect();
        for (left, right) in grow(&["a", "b", "A", " ", "\n", "'", "s", "1", "2", "."], &picks) {
            let token = (left + &right).into_bytes();
            if tiktoken_rs::byte_pair_split(&token, &ranks.iter().cloned().collect()).len() == 2 {
                ranks.push((token, ranks.len() as u32));
            }
        }
        let line = |(token, rank): &(Vec<u8>, u32)| format!("{} {rank}\n", base64::engine::general_purpose::STANDARD.encode(token));
        let marker = ranks.len() as u32;
        let config = json!({
            "tokenizer_class": "TikTokenTokenizer", "auto_map": ["tokenization_kimi.TikTokenTokenizer"],
            "added_tokens_decoder": { marker.to_string(): { "content": "<m>" } },
        });
        let ours = load(&[("tiktoken.model", ranks.iter().map(line).collect()), ("tokenizer_config.json", config.to_string())]);
        let markers = [("<m>".into(), marker)].into_iter().collect();
        let oracle = tiktoken_rs::CoreBPE::new(ranks.into_iter().collect(), markers, pattern).unwrap();
        for text in texts {
            prop_assert_eq!(ours.encode(&text).unwrap(), oracle.encode_with_special_tokens(&text), "{:?}", text);
        }
    }
}
