//! Embeddings and rerank: their bodies in each dialect, and the check of their replies.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokendyno_plan::{Api, Dialect, Target};
use tokendyno_record::{Cause, Expected, Failure, Outcome, Record};

use crate::failure;
use crate::number_lists::Abridged;

/// What a reply to this many inputs must hold, given the fields that the run adds.
pub fn expected_results(target: &Target, inputs: u32) -> Option<Expected> {
    let number = |name: &str| {
        u32::try_from(target.extra_body.get(name)?.as_u64()?).ok().filter(|&given| given > 0)
    };
    match target.api {
        Api::Embeddings if target.shown_path(&target.url).ends_with("/pooling") => {
            Some(Expected::Tensors)
        }
        Api::Embeddings => Some(Expected::Vectors(number("dimensions"))),
        Api::Rerank => {
            Some(Expected::Scores(number("top_n").map_or(inputs, |most| most.min(inputs))))
        }
        _ => None,
    }
}

/// Writes the fields that hold the texts. For rerank, the first is the query.
pub(crate) fn write_texts<'t>(
    target: &Target,
    mut texts: impl Iterator<Item = &'t [u8]> + Clone,
    body: &mut Vec<u8>,
) {
    let [query, list] = match (target.api, target.dialect) {
        (Api::Embeddings, _) => ["", "input"],
        (_, Some(Dialect::Tei)) => ["query", "texts"],
        (_, Some(Dialect::Nim)) => ["query", "passages"],
        (_, Some(Dialect::Score)) => ["text_1", "text_2"],
        (_, Some(Dialect::SglangScore)) => ["query", "items"],
        _ => ["query", "documents"],
    };
    let [opening, closing]: [&[u8]; 2] = if target.dialect == Some(Dialect::Nim) {
        [br#"{"text":""#, br#""},"#]
    } else {
        [b"\"", b"\","]
    };
    let push = |body: &mut Vec<u8>, text| {
        [opening, text, closing].iter().for_each(|part| body.extend_from_slice(part))
    };
    if !query.is_empty() {
        body.extend(format!("\"{query}\":").bytes());
        push(body, texts.next().unwrap_or_default());
    }
    let is_list = !query.is_empty() || texts.clone().nth(1).is_some();
    body.extend(format!("\"{list}\":{}", if is_list { "[" } else { "" }).bytes());
    texts.for_each(|text| push(body, text));
    if is_list {
        body.pop();
        body.extend(b"],");
    }
}

#[derive(Default, Deserialize)]
struct Results<'a> {
    #[serde(borrow, alias = "results", alias = "rankings")]
    data: Option<Vec<Item<'a>>>,
    /// SGLang's, with a list for each document.
    #[serde(borrow)]
    scores: Option<Vec<&'a RawValue>>,
    usage: Option<Counts>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl<'a> Results<'a> {
    fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        match body.trim_ascii_start().first() {
            Some(b'[') => serde_json::from_slice(body).map(|data| Self { data, ..Self::default() }),
            _ => serde_json::from_slice(body),
        }
    }
}

#[derive(Default, Deserialize)]
struct Item<'a> {
    index: Option<u32>,
    #[serde(borrow, alias = "data", alias = "score", alias = "relevance_score", alias = "logit")]
    embedding: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Counts {
    #[serde(alias = "input_tokens")]
    prompt_tokens: Option<u32>,
    total_tokens: Option<u32>,
}

/// Checks the vectors or scores that a record still holds, and frees them. It fails the record if they are wrong.
pub fn check_results(record: &mut Record) {
    let body = std::mem::take(&mut record.reply.unchecked);
    if let (Outcome::Succeeded, Some(expected)) = (&record.outcome, record.request.expected)
        && let Err(failure) = check(&body, expected, record)
    {
        record.outcome = Outcome::Failed(failure);
    }
}

fn check(
    body: &[u8],
    expected: Expected,
    Record { request, reply, .. }: &mut Record,
) -> Result<(), Failure> {
    let wrong = |message: String| Failure::new(Cause::WrongResults, message);
    let abridged = Abridged::of(body);
    // An error is to name its place in the reply as it came.
    let results =
        Results::parse(&abridged.json).or_else(|_| Results::parse(body)).map_err(|error| {
            let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
            // Python writes these, though JSON has no such numbers.
            match ["NaN", "Infinity"]
                .iter()
                .any(|word| memchr::memmem::find(body, word.as_bytes()).is_some())
            {
                true => wrong("the reply has a value that is not finite".into()),
                false => Failure::new(Cause::Malformed, format!("{error}, in {start}")),
            }
        })?;
    if results.error.is_some() {
        return Err(failure::from_server(None, body));
    }
    reply.usage.input = results
        .usage
        .and_then(|usage| usage.prompt_tokens.or(usage.total_tokens))
        .filter(|&tokens| tokens > 0);
    let has_lists = results.data.is_none();
    let listed = results
        .scores
        .into_iter()
        .flatten()
        .map(|scores| Item { index: None, embedding: Some(scores) });
    let items = results.data.unwrap_or_else(|| listed.collect());
    let (wanted, mut length) = match expected {
        Expected::Vectors(length) => (request.inputs, length),
        Expected::Tensors => (request.inputs, None),
        Expected::Scores(count) => (count, None),
    };
    if items.len() != wanted as usize {
        return Err(wrong(format!(
            "the reply has {} results, and should have {wanted}",
            items.len()
        )));
    }
    let mut is_taken = vec![false; request.inputs as usize];
    for (place, item) in (0..).zip(items) {
        let index = item.index.unwrap_or(place);
        if is_taken.get_mut(index as usize).is_none_or(|taken| std::mem::replace(taken, true)) {
            return Err(wrong(format!(
                "the reply has the index {index} twice, or no input has it"
            )));
        }
        let raw = item.embedding.map_or("null", RawValue::get);
        let is_vector = matches!(expected, Expected::Vectors(_));
        let has_shape = match expected {
            Expected::Vectors(_) => {
                raw.starts_with('"')
                    || raw.strip_prefix('[').is_some_and(|rest| !rest.contains('['))
            }
            Expected::Scores(_) => has_lists || !raw.starts_with(['[', '"']),
            Expected::Tensors => true,
        };
        let values = abridged.count(raw).or_else(|| finite_values(raw)).filter(|_| has_shape);
        let values = values.ok_or_else(|| {
            wrong(format!("the result {index} is missing, has the wrong shape, or has a value that is not finite"))
        })?;
        if is_vector && *length.get_or_insert(values) != values {
            return Err(wrong(format!(
                "the vector {index} has {values} values, and should have {}",
                length.unwrap_or(0)
            )));
        }
    }
    reply.dimensions = length;
    Ok(())
}

/// How many numbers this valid JSON holds, if it has some and all are finite.
fn finite_values(raw: &str) -> Option<u32> {
    if raw.starts_with('"') {
        let text: Cow<str> = serde_json::from_str(raw).ok()?;
        let bytes = BASE64_STANDARD.decode(&*text).ok()?;
        let (floats, rest) = bytes.as_chunks();
        let is_sound =
            rest.is_empty() && floats.iter().all(|&float| f32::from_le_bytes(float).is_finite());
        return Some(floats.len() as u32).filter(|&count| count > 0 && is_sound);
    }
    let bytes = raw.as_bytes();
    let is_plain =
        bytes.iter().fold(true, |all, byte| all & !matches!(byte, b'"' | b'{' | b'l' | b't'));
    let is_finite =
        |number: &str| number.trim().is_empty() || number.trim().parse().is_ok_and(f32::is_finite);
    let is_sound = is_plain
        && bytes.iter().any(u8::is_ascii_digit)
        && raw.split(['[', ',', ']']).all(is_finite);
    is_sound.then(|| memchr::memchr_iter(b',', bytes).count() as u32 + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn outcome(expected: Expected, body: &str) -> Result<Option<u32>, String> {
        let mut record = Record::default();
        (record.request.inputs, record.request.expected, record.reply.unchecked) =
            (2, Some(expected), body.into());
        check_results(&mut record);
        match record.outcome {
            Outcome::Failed(failure) => Err(failure.message),
            _ => Ok(record.reply.dimensions),
        }
    }

    #[test]
    fn only_the_right_number_of_finite_vectors_of_one_length_passes() {
        let second = |vector: &str| {
            format!(
                r#"{{"data":[{{"index":0,"embedding":[1,-2e-3]}},{{"index":1,"embedding":{vector}}}]}}"#
            )
        };
        for right in ["[0.5, 1E+2]", r#""AACAPwAAAEA=""#] {
            assert_eq!(outcome(Expected::Vectors(None), &second(right)), Ok(Some(2)));
        }
        for wrong in [
            "[1]",
            "[[1,2]]",
            "[]",
            "[1,null]",
            "[1,NaN]",
            "[1,-Infinity]",
            "[1,1e39]",
            "[1,true]",
            "null",
            "7",
            r#""AACAPwAAwH8=""#,
        ] {
            assert!(outcome(Expected::Vectors(None), &second(wrong)).is_err(), "{wrong}");
        }
        assert!(outcome(Expected::Vectors(Some(3)), &second("[1,2]")).is_err());
        assert!(outcome(Expected::Vectors(None), &second("[1,2]").replace(":1,", ":0,")).is_err());
        assert!(outcome(Expected::Vectors(None), r#"{"data":[{"embedding":[1]}]}"#).is_err());
        assert!(outcome(Expected::Vectors(None), r#"{"choices":[]}"#).is_err());
    }

    #[test]
    fn long_vectors_are_checked_as_short_ones_are() {
        let reply = |last: &str| {
            let start = "-0.25,".repeat(99);
            format!(r#"{{"data":[{{"embedding":[{start}1]}},{{"embedding":[{start}{last}]}}]}}"#)
        };
        for right in ["2e-7", "1e+2"] {
            assert_eq!(outcome(Expected::Vectors(None), &reply(right)), Ok(Some(100)));
        }
        for wrong in ["1,2", "", "NaN", "1e39", "[1]", "0.12.5", "007", &"9".repeat(46)] {
            assert!(outcome(Expected::Vectors(None), &reply(wrong)).is_err(), "{wrong}");
        }
    }

    #[test]
    fn scores_are_read_in_each_dialect() {
        for body in [
            r#"{"results":[{"index":1,"relevance_score":0.9},{"index":0,"relevance_score":-3}]}"#,
            r#"[{"index":1,"score":0.9,"document":"a"},{"index":0,"score":0.1}]"#,
            r#"{"rankings":[{"index":0,"logit":2.5},{"index":1,"logit":-1}]}"#,
            r#"{"data":[{"index":0,"score":0.9},{"index":1,"score":0.2}]}"#,
            r#"{"scores":[[0.9,0.1],[0.3,0.7]]}"#,
        ] {
            assert_eq!(outcome(Expected::Scores(2), body), Ok(None), "{body}");
            assert!(
                body.contains("scores")
                    || outcome(
                        Expected::Scores(2),
                        &body.replace("0.9", "[1]").replace("2.5", "[1]")
                    )
                    .is_err()
            );
            assert!(outcome(Expected::Scores(1), body).is_err());
            assert!(
                outcome(Expected::Scores(2), &body.replace("0.9", "null").replace("2.5", "null"))
                    .is_err()
            );
        }
    }

    proptest! {
        #[test]
        fn the_quick_count_agrees_with_a_full_parse(numbers in prop::collection::vec(any::<f64>(), 1..20)) {
            let is_finite = numbers.iter().all(|&number| (number as f32).is_finite());
            let raw = serde_json::to_string(&numbers).unwrap();
            prop_assert_eq!(finite_values(&raw), is_finite.then_some(numbers.len() as u32));
        }
    }
}
