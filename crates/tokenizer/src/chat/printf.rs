//! Python's `%` on text. minijinja writes the numbers, but pads text by its bytes.

use std::sync::LazyLock;

use minijinja::formatting::{self, FormatStyle};
use minijinja::{Error, State, Value};
use regex::Regex;

use super::arguments::pay_for;
use super::python::{fault, to_repr, to_str};
use super::{markup, text};

/// `values` is a tuple, a map for specifiers with names, or else the one value.
pub(super) fn format(state: &State, template: &Value, values: &Value) -> Result<Value, Error> {
    static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?s)%(?:\((?<name>[^)]*)\))?(?<flags>[-+ #0]*)(?<width>[0-9]*)(?:\.(?<precision>[0-9]*))?(?<kind>.?)";
        Regex::new(pattern).expect("the pattern is valid")
    });

    let source = to_str(template)?;
    let listed =
        if values.is_tuple() { values.try_iter()?.collect() } else { vec![values.clone()] };
    let (mut unused, mut written, mut copied) = (listed.into_iter(), String::new(), 0);
    for found in SPECIFIER.captures_iter(&source) {
        written += &source[copied..found.get_match().start()];
        copied = found.get_match().end();
        let value = match (&found[0], found.name("name")) {
            ("%%", _) => {
                written.push('%');
                continue;
            }
            (_, Some(name)) => values.get_attr(name.as_str())?,
            _ => unused.next().ok_or_else(|| fault("a format has more places than values"))?,
        };
        let size = |name| found.name(name).map(|digits| read_size(digits.as_str()));
        let (flags, kind, width) = (&found["flags"], &found["kind"], size("width").unwrap_or(0));
        let piece = if let "s" | "r" = kind {
            let spelled = if kind == "r" { to_repr(&value)?.into() } else { to_str(&value)? };
            let spelled = markup::entering(template, &markup::like(&value, spelled))?.to_string();
            let cut =
                String::from_iter(spelled.chars().take(size("precision").unwrap_or(usize::MAX)));
            text::pad(state, &cut, if flags.contains('-') { "ljust" } else { "rjust" }, width, " ")?
        } else {
            pay_for(state, width.saturating_add(size("precision").unwrap_or(0)), " ")?;
            let after_name = found.name("flags").map_or(copied, |flags| flags.start());
            number(&format!("%{}", &source[after_name..copied]), value)?
        };
        pay_for(state, 1, &piece)?;
        state.consume_fuel(1)?;
        written += &piece;
    }
    if unused.next().is_some() && (values.is_tuple() || values.as_object().is_none()) {
        return Err(fault("a format has more values than places"));
    }
    Ok(markup::like(template, written + &source[copied..]))
}

fn read_size(digits: &str) -> usize {
    if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) }
}

fn number(specifier: &str, value: Value) -> Result<String, Error> {
    let is_cut = specifier.ends_with(['d', 'i']) && value.is_number() && !value.is_integer();
    let value = if is_cut { Value::from(f64::try_from(value)? as i128) } else { value };
    formatting::format(FormatStyle::Printf, specifier, &[value])
}
