//! Binds a call's arguments as Python does: by position, or by name.

use minijinja::{Error, ErrorKind, State, Value};

use super::python::fault;

/// An argument that was left out is `None`, as most defaults in Python are.
pub(super) struct Argument {
    name: &'static str,
    pub value: Value,
    is_given: bool,
}

pub(super) fn bind<const N: usize>(
    given: &[Value],
    names: [&'static str; N],
) -> Result<[Argument; N], Error> {
    let (by_position, by_name) = match given {
        [rest @ .., last] if last.is_kwargs() => (rest, Some(last)),
        all => (all, None),
    };
    if by_position.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut bound = names.map(|name| Argument { name, value: Value::from(()), is_given: false });
    bound.iter_mut().zip(by_position).for_each(|(argument, value)| argument.set(value.clone()));
    if let Some(by_name) = by_name {
        for key in by_name.try_iter()? {
            let mut open = bound[by_position.len()..].iter_mut();
            let argument = open.find(|argument| key.as_str() == Some(argument.name));
            argument
                .ok_or_else(|| fault(format!("the argument {key} is unknown or repeated")))?
                .set(by_name.get_item(&key)?);
        }
    }
    Ok(bound)
}

impl Argument {
    fn set(&mut self, value: Value) {
        (self.value, self.is_given) = (value, true);
    }

    pub fn value_or(self, default: impl Into<Value>) -> Value {
        if self.is_given { self.value } else { default.into() }
    }

    pub fn text(&self) -> Result<&str, Error> {
        self.value.as_str().ok_or_else(|| self.is_not("text"))
    }

    pub fn optional_text(&self) -> Result<Option<&str>, Error> {
        (!self.value.is_none()).then(|| self.text()).transpose()
    }

    pub fn integer_or(&self, default: i64) -> Result<i64, Error> {
        if self.value.is_none() {
            return Ok(default);
        }
        i64::try_from(self.value.clone()).map_err(|_| self.is_not("a whole number"))
    }

    /// A width or a length, for which a negative number does what 0 does.
    pub fn size_or(&self, default: i64) -> Result<usize, Error> {
        Ok(usize::try_from(self.integer_or(default)?).unwrap_or(0))
    }

    /// How often to do something. A negative number sets no limit.
    pub fn limit(&self) -> Result<usize, Error> {
        Ok(usize::try_from(self.integer_or(-1)?).unwrap_or(usize::MAX))
    }

    pub fn flag_or(&self, default: bool) -> bool {
        if self.value.is_none() { default } else { self.value.is_true() }
    }

    fn is_not(&self, kind: &str) -> Error {
        fault(format!("the argument {} must be {kind}", self.name))
    }
}

/// Pays for `count` pieces of text before they are made, since an argument can ask for any number.
pub(super) fn pay_for(state: &State, count: usize, piece: &str) -> Result<(), Error> {
    const BYTES_PER_FUEL: usize = 64;

    state.consume_fuel((count.saturating_mul(piece.len()) / BYTES_PER_FUEL) as u64)
}
