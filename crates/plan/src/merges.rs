//! YAML as PyYAML merges it: of several `<<` in one map the later wins, and of a list the earlier.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub(crate) struct Merged(pub Value);

impl<'de> Deserialize<'de> for Merged {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Merger).map(Self)
    }
}

struct Merger;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Merger {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(match text {
            "True" | "False" => (text == "True").into(),
            _ => text.into(),
        })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Merged>().transpose())
            .map(|item| Ok(item?.0))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut merged, mut own) = (Map::new(), Map::new());
        while let Some((Merged(key), Merged(value))) = entries.next_entry()? {
            if key != "<<" {
                own.insert(key.as_str().map_or_else(|| key.to_string(), Into::into), value);
                continue;
            }
            for source in
                value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice).iter().rev()
            {
                merged.extend(
                    source
                        .as_object()
                        .ok_or_else(|| A::Error::custom("<< takes a map, or a list of maps"))?
                        .clone(),
                );
            }
        }
        merged.extend(own);
        Ok(merged.into())
    }
}
