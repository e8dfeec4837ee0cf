//! The methods of Python's `str`. Positions count characters.

use std::ops::Range;
use std::sync::LazyLock;

use minijinja::value::{Kwargs, Tuple};
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat;
use regex::Regex;

use super::arguments::{Argument, bind, pay_for};
use super::markup;
use super::python::{fault, is_printable};
use crate::kimi::is_space;

/// `value` is text.
pub(super) fn call(
    state: &mut State,
    value: &Value,
    method: &str,
    given: &[Value],
) -> Result<Value, Error> {
    let text = value.as_str().unwrap_or_default();
    let made = match method {
        "strip" | "lstrip" | "rstrip" => {
            let [characters] = bind(given, ["chars"])?;
            strip(text, characters.optional_text()?, method != "rstrip", method != "lstrip").into()
        }
        "split" | "rsplit" => {
            let [separator, limit] = bind(given, ["sep", "maxsplit"])?;
            let parts =
                split(text, separator.optional_text()?, limit.limit()?, method == "rsplit")?;
            list(state, parts)?
        }
        "splitlines" => {
            let [keeps_ends] = bind(given, ["keepends"])?;
            list(state, lines(text, keeps_ends.flag_or(false)))?
        }
        "partition" | "rpartition" => {
            let [separator] = bind(given, ["sep"])?;
            let separator = separator.text()?;
            let parts = match split(text, Some(separator), 1, method == "rpartition")?[..] {
                [before, after] => [before, separator, after],
                _ if method == "partition" => [text, "", ""],
                _ => ["", "", text],
            };
            Tuple::from(parts.map(Value::from)).into()
        }
        "removeprefix" => {
            text.strip_prefix(bind(given, ["prefix"])?[0].text()?).unwrap_or(text).into()
        }
        "removesuffix" => {
            text.strip_suffix(bind(given, ["suffix"])?[0].text()?).unwrap_or(text).into()
        }
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => {
            search(state, text, method, given)?
        }
        "replace" => {
            let [old, new, limit] = bind(given, ["old", "new", "count"])?;
            let (old, limit) = (old.text()?, limit.limit()?);
            let new = markup::entering(value, &new.text().map(|_| new.value.clone())?)?.to_string();
            pay_for(state, text.matches(old).take(limit).count(), &new)?;
            text.replacen(old, &new, limit).into()
        }
        "center" | "ljust" | "rjust" => {
            let [width, fill] = bind(given, ["width", "fillchar"])?;
            pad(state, text, method, width.size_or(0)?, fill.optional_text()?.unwrap_or(" "))?
                .into()
        }
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let width = bind(given, ["width"])?[0].size_or(0)?.saturating_sub(sign.len());
            (sign.to_owned() + &pad(state, digits, "rjust", width, "0")?).into()
        }
        "expandtabs" => expand_tabs(state, text, bind(given, ["tabsize"])?[0].size_or(8)?)?.into(),
        "join" if value.is_safe() => {
            let [items] = bind(given, ["iterable"])?;
            let items: Result<Value, _> =
                items.value.try_iter()?.map(|item| markup::escape(&item)).collect();
            pycompat::unknown_method_callback(state, value, method, &[items?])?
        }
        "format_map" => {
            let [map] = bind(given, ["mapping"])?;
            let pair = |key: Value| Ok((key.to_string(), map.value.get_item(&key)?));
            let by_name: Result<Kwargs, Error> = map.value.try_iter()?.map(pair).collect();
            call(state, value, "format", &[by_name?.into()])?
        }
        "format" if value.is_safe() => {
            let given: Result<Vec<_>, _> =
                given.iter().map(|item| markup::entering(value, item)).collect();
            pycompat::unknown_method_callback(state, value, method, &given?)?
        }
        _ => match without_arguments(text, method) {
            Some(made) => bind(given, []).map(|_| made)?,
            None => pycompat::unknown_method_callback(state, value, method, given)?,
        },
    };
    Ok(markup::like(value, made))
}

fn without_arguments(text: &str, method: &str) -> Option<Value> {
    static DECIMAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\d+$").expect("the pattern is valid"));
    static DIGITS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[\d¹²³⁰⁴-⁹₀-₉①-⑨]+$").expect("the pattern is valid"));
    static IDENTIFIER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[_\p{XID_Start}]\p{XID_Continue}*$").expect("the pattern is valid")
    });

    Some(match method {
        "title" => title(text).into(),
        "swapcase" => String::from_iter(text.chars().map(swap_case)).into(),
        "casefold" => {
            String::from_iter(text.to_uppercase().chars().flat_map(char::to_lowercase)).into()
        }
        "istitle" => (text.chars().any(is_cased) && title(text) == text).into(),
        "isspace" => (!text.is_empty() && text.chars().all(is_space)).into(),
        "isdecimal" => DECIMAL.is_match(text).into(),
        "isdigit" => DIGITS.is_match(text).into(),
        "isidentifier" => IDENTIFIER.is_match(text).into(),
        "isprintable" => is_printable(text).into(),
        _ => return None,
    })
}

fn is_cased(character: char) -> bool {
    character.is_lowercase() || character.is_uppercase()
}

fn title(text: &str) -> String {
    let mut titled = String::with_capacity(text.len());
    for (character, previous) in text.chars().zip([' '].into_iter().chain(text.chars())) {
        if is_cased(previous) {
            titled.extend(character.to_lowercase());
        } else {
            // Of a letter that becomes two, as ß does, only the first is raised.
            let mut raised = character.to_uppercase();
            titled.extend(raised.next().into_iter().chain(raised.flat_map(char::to_lowercase)));
        }
    }
    titled
}

fn swap_case(character: char) -> String {
    match character.is_lowercase() {
        true => character.to_uppercase().collect(),
        false => character.to_lowercase().collect(),
    }
}

pub(super) fn strip<'a>(text: &'a str, listed: Option<&str>, start: bool, end: bool) -> &'a str {
    let is_stripped =
        |character| listed.map_or_else(|| is_space(character), |listed| listed.contains(character));
    let text = if start { text.trim_start_matches(is_stripped) } else { text };
    if end { text.trim_end_matches(is_stripped) } else { text }
}

fn list(state: &State, parts: Vec<&str>) -> Result<Value, Error> {
    state.consume_fuel(parts.len() as u64)?;
    Ok(parts.into_iter().map(Value::from).collect())
}

fn split<'a>(
    text: &'a str,
    separator: Option<&str>,
    limit: usize,
    from_end: bool,
) -> Result<Vec<&'a str>, Error> {
    let mut parts = match separator {
        Some("") => return Err(fault("it splits text at an empty separator")),
        Some(separator) if from_end => text.rsplitn(limit.saturating_add(1), separator).collect(),
        Some(separator) => text.splitn(limit.saturating_add(1), separator).collect(),
        None => {
            let (mut words, mut rest) = (Vec::new(), strip(text, None, !from_end, from_end));
            while !rest.is_empty() {
                let cut = match from_end {
                    _ if words.len() == limit => None,
                    true => rest.rsplit_once(is_space).map(|(others, word)| (word, others)),
                    false => rest.split_once(is_space),
                };
                let (word, others) = cut.unwrap_or((rest, ""));
                words.push(word);
                rest = strip(others, None, !from_end, from_end);
            }
            words
        }
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

/// Python knows more line ends than Rust does.
pub(super) fn lines(text: &str, keeps_ends: bool) -> Vec<&str> {
    static LINE_END: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029]").expect("the pattern is valid")
    });

    let (mut lines, mut start) = (Vec::new(), 0);
    for end in LINE_END.find_iter(text) {
        lines.push(&text[start..if keeps_ends { end.end() } else { end.start() }]);
        start = end.end();
    }
    lines.extend(Some(&text[start..]).filter(|last| !last.is_empty()));
    lines
}

/// The methods that look for something between an optional start and end.
fn search(state: &mut State, text: &str, method: &str, given: &[Value]) -> Result<Value, Error> {
    let [sought, start, end] = bind(given, ["sub", "start", "end"])?;
    let window = between(text, &start, &end)?;
    if matches!(method, "startswith" | "endswith") {
        let Some((_, window)) = window else { return Ok(false.into()) };
        return pycompat::unknown_method_callback(state, &window.into(), method, &[sought.value]);
    }
    let sought = sought.text()?;
    if method == "count" {
        return Ok(window.map_or(0, |(_, window)| window.matches(sought).count()).into());
    }
    let position = window.and_then(|(skipped, window)| {
        let byte = if method.starts_with('r') { window.rfind(sought) } else { window.find(sought) };
        Some(skipped + window[..byte?].chars().count())
    });
    match position {
        Some(position) => Ok(position.into()),
        None if method.ends_with("find") => Ok((-1).into()),
        None => Err(fault(format!("{method} does not find {sought:?} in the text"))),
    }
}

/// The characters skipped, and the text from there. Absent if the start is past the end.
fn between<'a>(
    text: &'a str,
    start: &Argument,
    end: &Argument,
) -> Result<Option<(usize, &'a str)>, Error> {
    if start.value.is_none() && end.value.is_none() {
        return Ok(Some((0, text)));
    }
    let Range { start, end } = positions(text.chars().count(), start, end)?;
    let byte = |position| text.char_indices().nth(position).map_or(text.len(), |(byte, _)| byte);
    Ok((start <= end).then(|| (start, &text[byte(start)..byte(end)])))
}

/// Negative positions count from the end.
pub(super) fn positions(
    length: usize,
    start: &Argument,
    end: &Argument,
) -> Result<Range<usize>, Error> {
    let from_start = |position: i64| match usize::try_from(position) {
        Ok(position) => position,
        Err(_) => length.saturating_sub(position.unsigned_abs() as usize),
    };
    Ok(from_start(start.integer_or(0)?)..from_start(end.integer_or(i64::MAX)?).min(length))
}

pub(super) fn pad(
    state: &State,
    text: &str,
    method: &str,
    width: usize,
    fill: &str,
) -> Result<String, Error> {
    if fill.chars().count() != 1 {
        return Err(fault(format!("{method} needs one character to fill with")));
    }
    let room = width.saturating_sub(text.chars().count());
    pay_for(state, room, fill)?;
    let before = match method {
        "ljust" => 0,
        "rjust" => room,
        // An odd character goes before the text only in an odd width.
        _ => (room + width % 2) / 2,
    };
    Ok([&fill.repeat(before), text, &fill.repeat(room - before)].concat())
}

fn expand_tabs(state: &State, text: &str, size: usize) -> Result<String, Error> {
    pay_for(state, size.saturating_mul(text.matches('\t').count()), " ")?;
    let (mut expanded, mut column) = (String::new(), 0_usize);
    for character in text.chars() {
        let (written, count) = match character {
            '\t' => (' ', size - column.checked_rem(size).unwrap_or(0)),
            other => (other, 1),
        };
        expanded.extend(std::iter::repeat_n(written, count));
        column = if matches!(character, '\n' | '\r') { 0 } else { column + count };
    }
    Ok(expanded)
}
