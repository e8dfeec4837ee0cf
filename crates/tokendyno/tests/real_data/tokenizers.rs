//! Golden vectors made with each family's reference tokenizer.

use serde_json::{Value, from_value, json};
use sha2::{Digest, Sha256};
use tokendyno_tokenizer::Tokenizer;

use crate::support::json_lines;
use crate::{FAMILIES, tokenizer_folder};

fn vectors(family: &str, kind: &str) -> Vec<Value> {
    let vectors = json_lines(&tokenizer_folder(family).join(format!("golden-{kind}.jsonl")));
    assert!(!vectors.is_empty());
    vectors
}

fn sha256(ids: &[u32]) -> String {
    let bytes: Vec<u8> = ids.iter().flat_map(|id| id.to_le_bytes()).collect();
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn every_family_matches_its_vectors() {
    for family in FAMILIES {
        let tokenizer = Tokenizer::from_folder(&tokenizer_folder(family)).unwrap();
        let encode = |text: &str| tokenizer.encode(text).unwrap();
        let decode =
            |ids: &Value| tokenizer.decode(&from_value::<Vec<u32>>(ids.clone()).unwrap()).unwrap();
        for vector in vectors(family, "text") {
            let (text, id) = (&vector["text"], &vector["id"]);
            assert_eq!(json!(encode(text.as_str().unwrap())), vector["ids"], "{family} {id}");
            assert_eq!(
                decode(&vector["ids"]),
                *vector.get("decoded").unwrap_or(text),
                "{family} {id}"
            );
        }
        for vector in vectors(family, "decode") {
            let (text, id) = (decode(&vector["ids"]), &vector["id"]);
            assert_eq!(
                (json!(encode(&text)), json!(text)),
                (vector["reencoded"].clone(), vector["text"].clone()),
                "{family} {id}"
            );
        }
        for vector in vectors(family, "long") {
            let recipe: Vec<(String, usize)> = from_value(vector["recipe"].clone()).unwrap();
            let text: String = recipe.iter().map(|(part, repeats)| part.repeat(*repeats)).collect();
            assert_eq!(sha256(&encode(&text)), vector["sha256"], "{family} {}", vector["id"]);
        }
    }
}
