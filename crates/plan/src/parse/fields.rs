//! Fields for a request's body, as a flag gives them.

use serde_json::{Deserializer, Map, Value};

/// A JSON object, or `name:value` pairs between commas, whose numbers, booleans and null are typed.
/// Python's `True`, `False` and `None` are read too.
pub fn fields(text: &str) -> Result<Map<String, Value>, String> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(&with_json_constants(text))
            .map_err(|error| format!("{error}; write a JSON object"));
    }
    let (mut fields, mut rest) = (Map::new(), Some(text));
    while let Some(pairs) = rest {
        let (name, after) = pairs
            .split_once(':')
            .filter(|(name, _)| !name.trim().is_empty() && !name.contains(','))
            .ok_or("write name:value, or a JSON object")?;
        let (value, more) = leading_value(after).ok_or_else(|| {
            format!(
                "the value of {} is not JSON; use double quotes, and close each bracket",
                name.trim()
            )
        })?;
        fields.insert(name.trim().into(), value);
        rest = more;
    }
    Ok(fields)
}

/// The value that `text` starts with, and what follows its comma. Absent for broken JSON.
fn leading_value(text: &str) -> Option<(Value, Option<&str>)> {
    // A value that is JSON may hold commas of its own.
    let json = with_json_constants(text);
    let mut values = Deserializer::from_str(&json).into_iter();
    if let Some(Ok(value)) = values.next() {
        let after = text[values.byte_offset()..].trim_start();
        if after.is_empty() || after.starts_with(',') {
            return Some((value, after.strip_prefix(',')));
        }
    }
    let (word, more) = text.split_once(',').map_or((text, None), |(word, more)| (word, Some(more)));
    let word = word.trim();
    // A bracket alone can be text, as in `stop:[/INST]` or a regular expression.
    let opens_json = word.strip_prefix(['{', '[']).is_some_and(|inside| {
        inside.trim_start_matches(['{', '[', ' ']).starts_with(['"', '\'', '“', '‘'])
            || word.starts_with('{') && inside.contains(':')
    });
    (!opens_json).then(|| (word.into(), more))
}

/// Respells the constants outside strings. Every byte keeps its place.
fn with_json_constants(text: &str) -> String {
    let (mut json, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => string_length(rest),
            _ => rest
                .find(|c: char| !c.is_alphanumeric())
                .unwrap_or(rest.len())
                .max(first.len_utf8()),
        };
        let (token, after) = rest.split_at(length);
        let constant =
            ["true", "false", "null"].into_iter().find(|name| name.eq_ignore_ascii_case(token));
        json += if token == "None" { "null" } else { constant.unwrap_or(token) };
        rest = after;
    }
    json
}

/// Of the JSON string that `text` opens with, quotes included.
fn string_length(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => return at + 1,
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::fields;

    #[test]
    fn fields_are_typed() {
        for (text, expected) in [
            (
                "thinking:True,top_k:5,t:0.5,stop:null",
                json!({ "thinking": true, "top_k": 5, "t": 0.5, "stop": null }),
            ),
            ("url:http://A", json!({ "url": "http://A" })),
            (r#"kwargs:{"a":1,"B":2}"#, json!({ "kwargs": { "a": 1, "B": 2 } })),
            (r#"{"a":"1"}"#, json!({ "a": "1" })),
        ] {
            assert_eq!(json!(fields(text).unwrap()), expected);
        }
        assert!(fields("thinking").is_err() && fields("{a").is_err());
    }

    #[test]
    fn only_bare_constants_are_respelled() {
        for (text, expected) in [
            (
                r#"kwargs:{"enableThinking": True, "Name": "Bob"}"#,
                json!({ "kwargs": { "enableThinking": true, "Name": "Bob" } }),
            ),
            (
                r#"stop:["END", True, None, "a \" False É"]"#,
                json!({ "stop": ["END", true, null, "a \" False É"] }),
            ),
            (r#"{"True": False, "B": "None"}"#, json!({ "True": false, "B": "None" })),
            (
                "a:TRUE,b:None,c:none,d:True Story,e:NoneSuch",
                json!({ "a": true, "b": null, "c": "none", "d": "True Story", "e": "NoneSuch" }),
            ),
        ] {
            assert_eq!(json!(fields(text).unwrap()), expected);
        }
    }

    #[test]
    fn json_among_pairs_keeps_its_commas_and_broken_json_is_refused() {
        assert_eq!(
            json!(fields(r#"n:1,kwargs:{"A":1,"b":False},say:"x,y:z",stop:[/INST]"#).unwrap()),
            json!({ "n": 1, "kwargs": { "A": 1, "b": false }, "say": "x,y:z", "stop": "[/INST]" })
        );
        for text in ["kwargs:{'a': True}", r#"kwargs:{"a":1,"b":2"#, "kwargs:{a:1}"] {
            assert!(fields(text).unwrap_err().contains("kwargs is not JSON"), "{text}");
        }
    }
}
