//! Embeddings and rerank: reads a request in any dialect, and writes its reply.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokendyno_tokenizer::Tokenizer;

use crate::request::Request;

const ROUTES: [&str; 8] = [
    "/v1/embeddings",
    "/pooling",
    "/v1/rerank",
    "/v2/rerank",
    "/rerank",
    "/v1/ranking",
    "/v1/score",
    "/score",
];
const USUAL_DIMENSIONS: u64 = 1024;

pub(crate) fn is_route(path: &str) -> bool {
    ROUTES.contains(&path)
}

pub(crate) struct Pooling {
    fields: Value,
    path: String,
    /// The tokens of each input, or of each pair of the query and a document.
    pub lengths: Vec<usize>,
}

impl Pooling {
    /// Also returns all its tokens as one prompt.
    pub fn parse(
        path: &str,
        body: &[u8],
        tokenizer: &Tokenizer,
    ) -> Result<(Self, Request), String> {
        let fields: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        let first = |names: &[&str]| names.iter().find_map(|name| fields.get(name));
        let encode = |text: &Value| {
            let text =
                text.as_str().or(text["text"].as_str()).ok_or("each input must be a text")?;
            tokenizer.encode_with_special_tokens(text).map_err(|error| error.to_string())
        };
        let (lengths, request) = if fields.get("messages").is_some() {
            let request = Request::parse(body, tokenizer, false)?;
            (vec![request.ids.len()], request)
        } else {
            let is_embedding = ROUTES[..2].contains(&path);
            let query =
                first(&["query", "text_1"]).filter(|_| !is_embedding).map(encode).transpose()?;
            let texts = if is_embedding {
                first(&["input"])
            } else {
                query.as_ref().and(first(&["documents", "texts", "passages", "text_2", "items"]))
            };
            let texts = texts.ok_or("the request lacks its input, or its query and documents")?;
            // A pair has one opening token, where the tokenizer adds any.
            let skipped = usize::from(query.is_some() && !encode(&"".into())?.is_empty());
            let pair = |text| {
                Ok([query.as_deref().unwrap_or_default(), &encode(text)?[skipped..]].concat())
            };
            let inputs = texts
                .as_array()
                .map_or(std::slice::from_ref(texts), Vec::as_slice)
                .iter()
                .map(pair)
                .collect::<Result<Vec<_>, String>>()?;
            let model = fields["model"].as_str().map(Into::into);
            (
                inputs.iter().map(Vec::len).collect(),
                Request { model, ids: inputs.concat(), ..Request::default() },
            )
        };
        Ok((Self { fields, path: path.into(), lengths }, request))
    }

    /// A reply that `is_short` lacks its last result, and one that `is_broken` has a NaN.
    pub fn reply(&self, is_short: bool, is_broken: bool) -> String {
        let (tokens, count) = (self.lengths.iter().sum::<usize>(), self.lengths.len());
        let count = self.fields["top_n"].as_u64().map_or(count, |most| count.min(most as usize))
            - usize::from(is_short);
        let number = if is_broken { "NaN" } else { "0.03125" };
        let (list, field, value) = match &*self.path {
            "/v1/embeddings" => ("data", "embedding", self.vector(number)),
            "/pooling" => ("data", "data", self.vector(number)),
            "/v1/ranking" => ("rankings", "logit", number.into()),
            "/v1/score" | "/score" => ("data", "score", number.into()),
            _ if self.fields.get("texts").is_some() => ("", "score", number.into()),
            _ => ("results", "relevance_score", number.into()),
        };
        let kind = if field == "embedding" { r#""object":"embedding","# } else { "" };
        let items = Vec::from_iter(
            (0..count).map(|index| format!(r#"{{"index":{index},{kind}"{field}":{value}}}"#)),
        )
        .join(",");
        let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
        match list {
            "" => format!("[{items}]"),
            _ if self.fields.get("items").is_some() => format!(
                r#"{{"scores":[{}],"usage":{usage}}}"#,
                vec![format!("[{value}]"); count].join(",")
            ),
            _ => format!(r#"{{"object":"list","{list}":[{items}],"usage":{usage}}}"#),
        }
    }

    fn vector(&self, first: &str) -> String {
        let length = self.fields["dimensions"].as_u64().unwrap_or(USUAL_DIMENSIONS).min(1 << 16);
        let rest = (1..length).map(|place| (place as f32).sin() / 32.0);
        if self.fields["encoding_format"] == "base64" {
            let bytes = first.parse().into_iter().chain(rest).flat_map(f32::to_le_bytes);
            return format!("\"{}\"", BASE64_STANDARD.encode(Vec::from_iter(bytes)));
        }
        format!(
            "[{first}{}]",
            String::from_iter(rest.map(|value| format!(",{}", f64::from(value))))
        )
    }
}
