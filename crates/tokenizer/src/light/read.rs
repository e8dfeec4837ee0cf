//! Reads the `model` of a `tokenizer.json` straight into its tables.

use std::fmt;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::Model;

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
        let mut merges = Vec::new();
        while let Some(key) = entries.next_key::<String>()? {
            match key.as_str() {
                "vocab" => self.ids = FxHashMap::from_iter(entries.next_value::<Entries>()?.0),
                "merges" => merges = entries.next_value::<Vec<Merge>>()?,
                _ => _ = self.settings.insert(key, entries.next_value()?),
            }
        }
        self.takes_whole = self.settings.get("ignore_merges") == Some(&Value::Bool(true));
        self.merges.reserve(merges.len());
        for (Merge(made, cut), rank) in merges.into_iter().zip(0..) {
            let [Some(&left), Some(&right), Some(_)] =
                [&made[..cut], &made[cut..], &made].map(|token| self.ids.get(token))
            else {
                return Err(A::Error::custom("a merge has unknown tokens"));
            };
            self.merges.insert((left, right), rank);
        }
        Ok(self)
    }
}

/// A vocabulary as a list, so that its table is sized once.
struct Entries(Vec<(Box<str>, u32)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

/// The token that is made, and where its second part starts.
struct Merge(String, usize);

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Self(String::new(), 0))
    }
}

impl<'de> Visitor<'de> for Merge {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("two tokens")
    }

    fn visit_str<E: Error>(self, both: &str) -> Result<Self, E> {
        let (left, right) = both.split_once(' ').ok_or_else(|| E::custom("one token"))?;
        Ok(Self([left, right].concat(), left.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self, A::Error> {
        match (
            parts.next_element::<String>()?,
            parts.next_element::<String>()?,
            parts.next_element::<IgnoredAny>()?,
        ) {
            (Some(left), Some(right), None) => Ok(Self([&*left, &right].concat(), left.len())),
            _ => Err(A::Error::custom("not two tokens")),
        }
    }
}
