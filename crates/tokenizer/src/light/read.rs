//! Reads the `model` of a `tokenizer.json` straight into its tables.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::Model;
use super::vocabulary::{Spellings, Vocabulary};

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Model {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a model")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut merges = Merges::default();
        while let Some(key) = entries.next_key::<String>()? {
            match key.as_str() {
                "vocab" => {
                    self.vocabulary = Vocabulary::of(entries.next_value()?)
                        .ok_or_else(|| A::Error::custom("a token is listed twice"))?;
                }
                "merges" => merges = entries.next_value()?,
                _ => _ = self.settings.insert(key, entries.next_value()?),
            }
        }
        self.takes_whole = self.settings.get("ignore_merges") == Some(&Value::Bool(true));
        self.merges.reserve(merges.bounds.len());
        self.merged.reserve(merges.bounds.len());
        let mut start = 0;
        for (bounds, rank) in merges.bounds.into_iter().zip(0..) {
            let [cut, end] = bounds.map(|at| at as usize);
            let [Some(left), Some(right), Some(made)] = [start..cut, cut..end, start..end]
                .map(|part| self.vocabulary.id(&merges.text[part]))
            else {
                return Err(A::Error::custom("a merge has unknown tokens"));
            };
            self.merges.insert((left, right), rank);
            self.merged.push(made);
            start = end;
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Spellings {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Spellings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(start) = entries.next_key_seed(Append(&mut self.text))? {
            self.assign(start, entries.next_value()?)
                .ok_or_else(|| A::Error::custom("an unusual token"))?;
        }
        Ok(self)
    }
}

#[derive(Default)]
struct Merges {
    /// The tokens that are made, one after the other.
    text: String,
    /// Where each one's second part starts, and where it ends.
    bounds: Vec<[u32; 2]>,
}

impl<'de> Deserialize<'de> for Merges {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Merges {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("merges")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut merges: A) -> Result<Self, A::Error> {
        while let Some(cut) = merges.next_element_seed(AppendPair(&mut self.text))? {
            self.bounds.push([cut, self.text.len()].map(|at| at as u32));
        }
        Ok(self)
    }
}

/// Appends a token to the text, and gives where it starts.
struct Append<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<usize, D::Error> {
        source.deserialize_str(self)
    }
}

impl Visitor<'_> for Append<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a token")
    }

    fn visit_str<E: Error>(self, token: &str) -> Result<usize, E> {
        self.0.push_str(token);
        Ok(self.0.len() - token.len())
    }
}

/// Appends the two tokens of a merge, and gives where the second starts.
struct AppendPair<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for AppendPair<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<usize, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AppendPair<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("two tokens")
    }

    fn visit_str<E: Error>(self, both: &str) -> Result<usize, E> {
        let (left, right) = both.split_once(' ').ok_or_else(|| E::custom("one token"))?;
        self.0.push_str(left);
        Append(self.0).visit_str(right)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<usize, A::Error> {
        match (
            parts.next_element_seed(Append(self.0))?,
            parts.next_element_seed(Append(self.0))?,
            parts.next_element::<IgnoredAny>()?,
        ) {
            (Some(_), Some(cut), None) => Ok(cut),
            _ => Err(A::Error::custom("not two tokens")),
        }
    }
}
