//! The methods of Python's lists and dictionaries that change nothing, as Jinja's sandbox allows.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value, functions};
use minijinja_contrib::pycompat;

use super::arguments::bind;
use super::python::fault;
use super::text::positions;

pub(super) fn call(
    state: &mut State,
    value: &Value,
    method: &str,
    given: &[Value],
) -> Result<Value, Error> {
    // Lists that were added or sliced are lazy.
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    match method {
        // Nothing can change either of the two.
        "copy" if is_list || value.kind() == ValueKind::Map => {
            bind(given, []).map(|_| value.clone())
        }
        "fromkeys" if value.kind() == ValueKind::Map => from_keys(state, given),
        "count" if is_list => {
            let [sought] = bind(given, ["value"])?;
            Ok(items(state, value)?.iter().filter(|item| **item == sought.value).count().into())
        }
        "index" if is_list => {
            let ([sought, start, end], items) =
                (bind(given, ["value", "start", "stop"])?, items(state, value)?);
            let found = positions(items.len(), &start, &end)?.find(|&at| items[at] == sought.value);
            found.map(Value::from).ok_or_else(|| fault("index does not find its value in the list"))
        }
        _ => pycompat::unknown_method_callback(state, value, method, given),
    }
}

fn items(state: &State, value: &Value) -> Result<Vec<Value>, Error> {
    value.try_iter()?.map(|item| state.consume_fuel(1).map(|()| item)).collect()
}

fn from_keys(state: &State, given: &[Value]) -> Result<Value, Error> {
    let [keys, shared] = bind(given, ["iterable", "value"])?;
    let keys = items(state, &keys.value)?;
    Ok(Value::from_pairs(keys.into_iter().map(|key| (key, shared.value.clone()))))
}

/// The global `dict`, which is both a function and the owner of `fromkeys`.
#[derive(Debug)]
pub(super) struct Dict;

impl Object for Dict {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State, given: &[Value]) -> Result<Value, Error> {
        let (mut first, by_name): (Option<Value>, _) = from_args(given)?;
        let is_list =
            |first: &&mut Value| matches!(first.kind(), ValueKind::Seq | ValueKind::Iterable);
        if let Some(list) = first.as_mut().filter(is_list) {
            let pair = |item: Value| match &items(state, &item)?[..] {
                [key, value] => Ok((key.clone(), value.clone())),
                _ => Err(fault("dict needs pairs of a key and a value")),
            };
            let pairs: Result<Vec<_>, _> = items(state, list)?.into_iter().map(pair).collect();
            *list = Value::from_pairs(pairs?);
        }
        let made = functions::dict(first, by_name)?;
        state.consume_fuel(made.len().unwrap_or(0) as u64).map(|()| made)
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State,
        method: &str,
        given: &[Value],
    ) -> Result<Value, Error> {
        match method {
            "fromkeys" => from_keys(state, given),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
