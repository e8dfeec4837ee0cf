//! What requests carry that no file and no screen may show.

use std::fmt;
use std::str::FromStr;

use crate::{HeaderName, InvalidValue};

/// Shorter values, such as `1`, are no secrets, and hiding them would garble messages.
const MIN_SECRET_BYTES: usize = 8;

/// An API key, and the values of the user's own headers. It can be neither printed nor stored.
#[derive(Clone, Default)]
pub struct Secrets {
    key: Option<String>,
    headers: Vec<(HeaderName, String)>,
}

impl Secrets {
    /// Each header is `Name: value`. Errors never repeat a value.
    pub fn new(key: Option<&str>, headers: &[String]) -> Result<Self, InvalidValue> {
        let key = key.map(str::trim).filter(|key| !key.is_empty());
        if key.is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(InvalidValue(
                "an API key is printable ASCII, without spaces; check --api-key and OPENAI_API_KEY"
                    .into(),
            ));
        }
        let mut secrets = Self { key: key.map(Into::into), headers: Vec::new() };
        for header in headers {
            let is_text =
                |value: &str| value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
            let Some((name, value)) = header.split_once(':').filter(|(_, value)| is_text(value))
            else {
                return Err(InvalidValue(
                    "write each --header as Name:value, in printable ASCII".into(),
                ));
            };
            let name = HeaderName::of_the_user(name.trim())?;
            secrets.key.take_if(|_| name.is("authorization"));
            secrets.headers.push((name, value.trim().into()));
        }
        Ok(secrets)
    }

    /// With the headers that Anthropic's API asks for, unless the user gave them.
    pub fn for_messages_api(&self) -> Self {
        let mut secrets = self.clone();
        for (name, value) in self
            .key
            .as_deref()
            .map(|key| ("x-api-key", key))
            .into_iter()
            .chain([("anthropic-version", "2023-06-01")])
        {
            if !self.headers.iter().any(|(own, _)| own.is(name)) {
                secrets.headers.push((HeaderName(name.into()), value.into()));
            }
        }
        secrets
    }

    pub fn header_names(&self) -> Vec<String> {
        self.headers.iter().map(|(name, _)| name.to_string()).collect()
    }

    /// With the key as a bearer token.
    pub fn headers(&self) -> impl Iterator<Item = (String, String)> {
        let key = self.key.iter().map(|key| ("Authorization".into(), format!("Bearer {key}")));
        key.chain(self.headers.iter().map(|(name, value)| (name.to_string(), value.clone())))
    }

    /// Removes the secrets from text that a server sent, since some repeat them in their errors.
    pub fn redact(&self, text: &str) -> String {
        let words = self.headers.iter().flat_map(|(_, value)| value.split(' '));
        let secrets =
            words.filter(|word| word.len() >= MIN_SECRET_BYTES).chain(self.key.as_deref());
        secrets.fold(text.into(), |text, secret| text.replace(secret, "[API key]"))
    }

    /// For a model's output. It never saw the key, so a short one is there by chance, as `1` is.
    pub fn redact_output(&self, text: &str) -> String {
        Self { key: self.key.clone().filter(|key| key.len() >= MIN_SECRET_BYTES), ..self.clone() }
            .redact(text)
    }

    pub fn is_empty(&self) -> bool {
        self.key.is_none() && self.headers.is_empty()
    }
}

/// Whether a flag or a variable of this name is likely to hold a key.
pub fn names_a_secret(name: &str) -> bool {
    ["key", "token", "secret", "password"].iter().any(|end| name.to_lowercase().ends_with(end))
}

/// A command line, without what looks like a key.
pub fn without_keys(words: &[&str]) -> Vec<String> {
    let hide = |(index, word): (usize, &&str)| match word.split_once('=') {
        Some((name, _)) if names_a_secret(name) => format!("{name}=…"),
        _ if index > 0
            && words[index - 1].starts_with('-')
            && !words[index - 1].contains('=')
            && names_a_secret(words[index - 1]) =>
        {
            "…".into()
        }
        _ => word.to_string(),
    };
    words.iter().enumerate().map(hide).collect()
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

impl HeaderName {
    /// Unlike a header for ids, it may replace the key.
    fn of_the_user(name: &str) -> Result<Self, InvalidValue> {
        if name.eq_ignore_ascii_case("authorization") {
            Ok(Self(name.into()))
        } else {
            Self::from_str(name)
        }
    }

    pub fn is(&self, name: &str) -> bool {
        self.0.eq_ignore_ascii_case(name)
    }
}
