//! Fields for a request's body, as a flag gives them.

use serde_json::{Map, Value};

/// A JSON object, or `name:value` pairs between commas, whose numbers, booleans and null are typed.
pub fn fields(text: &str) -> Result<Map<String, Value>, String> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| format!("{error}; write a JSON object"));
    }
    let field = |pair: &str| {
        let (name, value) = pair.split_once(':').filter(|(name, _)| !name.trim().is_empty())?;
        let value = value.trim();
        let typed = serde_json::from_str(value)
            .or_else(|_| serde_json::from_str(&value.to_ascii_lowercase()));
        Some((name.trim().into(), typed.unwrap_or_else(|_| value.into())))
    };
    // A value that is JSON may hold commas of its own.
    let whole =
        field(text).filter(|(_, value): &(String, Value)| value.is_object() || value.is_array());
    let fields =
        whole.map(|field| Map::from_iter([field])).or_else(|| text.split(',').map(field).collect());
    fields.ok_or("write name:value, or a JSON object".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
            assert_eq!(json!(super::fields(text).unwrap()), expected);
        }
        assert!(super::fields("thinking").is_err() && super::fields("{a").is_err());
    }
}
