//! YAML becomes JSON values, with each word of text as it was written.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Spanned};

use super::syntax::{self, Fault};
use super::words::Expected;
use crate::merges::merged;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Strict,
    /// Keys may repeat, and so may `<<`.
    Python,
}

/// The parser's own budgets bound nesting and the expansion of aliases.
pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Value, Fault> {
    let mut options = serde_saphyr::options! {
        strict_booleans: true,
        null_as_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
    };
    if dialect == Dialect::Python {
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
        options.merge_keys = MergeKeyPolicy::AsOrdinary;
    }
    let root = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| syntax::explain(text, &error))?;
    Source { text, dialect }.value(root, Expected::Settings)
}

enum Node {
    Scalar(Value),
    /// A number that JSON cannot hold.
    OutOfRange,
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

struct Source<'a> {
    text: &'a str,
    dialect: Dialect,
}

impl Source<'_> {
    fn value(&self, node: Spanned<Node>, expected: Expected) -> Result<Value, Fault> {
        let (line, span) = (node.defined.line() as usize, node.defined.span());
        let written = span.byte_offset().zip(span.byte_len());
        let written = written
            .and_then(|(start, length)| self.text.get(start as usize..(start + length) as usize))
            .unwrap_or_default();
        let is_text = matches!(expected, Expected::Name | Expected::Word);
        Ok(match node.value {
            Node::Scalar(Value::Null) if expected != Expected::Word => Value::Null,
            Node::Scalar(Value::String(word)) => match word.as_str() {
                "True" | "False" if self.dialect == Dialect::Python && !is_text => {
                    (word == "True").into()
                }
                _ => word.into(),
            },
            // The parser may place a value that was left out at the mark before it.
            Node::Scalar(Value::Null) if !["~", "null"].contains(&&*written.to_lowercase()) => {
                "".into()
            }
            Node::Scalar(_) | Node::OutOfRange if is_text => written.into(),
            Node::Scalar(value) => value,
            Node::OutOfRange => {
                let problem = format!(
                    "{written} is out of range for a number; if it is text, put quotes around it"
                );
                return Err(Fault { line, problem });
            }
            Node::List(items) => {
                let items = items.into_iter().map(|item| self.value(item, expected.in_list()));
                items.collect::<Result<_, _>>()?
            }
            Node::Map(entries) => {
                let entry = |(key, node): (Spanned<String>, _)| {
                    syntax::check_key(&key.value, key.defined.line() as usize)?;
                    let value = self.value(node, expected.under_key(&key.value))?;
                    Ok((key.value, value))
                };
                let entries: Vec<_> = entries.into_iter().map(entry).collect::<Result<_, _>>()?;
                match self.dialect {
                    Dialect::Strict => Value::from_iter(entries),
                    Dialect::Python => Value::Object(merged(entries).ok_or_else(|| Fault {
                        line,
                        problem: "<< takes a map, or a list of maps".into(),
                    })?),
                }
            }
        })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

macro_rules! numbers {
    ($($method:ident: $kind:ty => $convert:path),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok($convert(value).map_or(Node::OutOfRange, |number| Node::Scalar(number.into())))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);
    numbers!(
        visit_i128: i128 => Number::from_i128,
        visit_u128: u128 => Number::from_u128,
        visit_f64: f64 => Number::from_f64
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
