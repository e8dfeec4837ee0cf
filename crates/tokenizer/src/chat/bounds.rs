//! What one rendering may cost. Anyone can publish a template, so none is trusted.
//!
//! minijinja's fuel counts instructions and bytes. It misses a value that holds another twice,
//! which doubles its size for one instruction, and one so deep that it overflows the stack. Both
//! need a name for the value, so each tag that binds a name gets a check after it.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, Value};
use serde_json::Value as Json;

use super::python::fault;

pub(super) const TOO_MUCH_WORK: &str = "it does far more work than this conversation can need";
const CHECK_FILTER: &str = "within_bounds";

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The compiler recurses once for each operator, and for each `elif`.
const MAX_TOKENS_IN_TAG: usize = 1_000;
const MAX_ELIFS: usize = 300;
const MAX_DEPTH: usize = 200;
const BYTES_PER_ITEM: usize = 32;

/// A unit of fuel is one instruction, or 64 bytes made. A plain chat takes a few hundred.
const BASE_FUEL: u64 = 1_000_000;
const FUEL_PER_MESSAGE: u64 = 2_000;
/// Some templates look through all messages for each one.
const FUEL_PER_PAIR_OF_MESSAGES: u64 = 32;
const MAX_FUEL_FOR_PAIRS: u64 = 64_000_000;
const BASE_BYTES: usize = 4 << 20;
const BYTES_PER_INPUT_BYTE: usize = 8;
const MAX_TIME: Duration = Duration::from_secs(10);

/// The source with its checks. They write nothing, and keep every line and whitespace control.
pub(super) fn add_checks(source: &str, syntax: &SyntaxConfig) -> Result<String, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err("it is over 1 MiB, which no real template is".into());
    }
    let (mut checked, mut copied) = (String::new(), 0);
    let (mut tag, mut tag_end, mut elifs) = (Vec::new(), 0, 0);
    // The compiler meets the same syntax error, and reports it.
    for (token, span) in tokenize(source, false, syntax.clone()).map_while(Result::ok) {
        match token {
            Token::BlockStart | Token::VariableStart => tag.clear(),
            Token::BlockEnd => {
                elifs += usize::from(matches!(tag.first(), Some(Token::Ident("elif"))));
                if let names @ [_, ..] = &bound_names(&tag)[..] {
                    let (before, names) = (&source[copied..tag_end], names.join(", "));
                    checked +=
                        &format!("{before} %}}{{% if [{names}] | {CHECK_FILTER} %}}{{% endif");
                    copied = tag_end;
                }
            }
            _ => tag.push(token),
        }
        tag_end = span.end_offset as usize;
        if tag.len() > MAX_TOKENS_IN_TAG || elifs > MAX_ELIFS {
            return Err(format!(
                "line {}: it is far more involved than any real template",
                span.start_line
            ));
        }
    }
    Ok(checked + &source[copied..])
}

fn bound_names<'a>(tag: &[Token<'a>]) -> Vec<&'a str> {
    let [Token::Ident(keyword), rest @ ..] = tag else { return Vec::new() };
    let end = match *keyword {
        // A `set` without `=` captures text, which fuel does count.
        "set" => rest.iter().position(|token| matches!(token, Token::Assign)),
        "for" => rest.iter().position(|token| matches!(token, Token::Ident("in"))),
        "macro" | "call" | "with" => Some(rest.len()),
        _ => None,
    };
    // Taking too many names is harmless, since an undefined one passes.
    let names = rest[..end.unwrap_or(0)].iter().filter_map(|token| match token {
        Token::Ident(name) if *name != "not" => Some(*name),
        _ => None,
    });
    names.collect()
}

/// Bounds `environment` for one conversation, and returns the place to render it to.
pub(super) fn impose<'a>(
    environment: &mut Environment,
    messages: usize,
    inputs: impl Iterator<Item = &'a Json>,
) -> Output {
    let (input_bytes, count) = (inputs.map(size).sum::<usize>(), messages as u64);
    let for_pairs =
        (count * count).saturating_mul(FUEL_PER_PAIR_OF_MESSAGES).min(MAX_FUEL_FOR_PAIRS);
    environment
        .set_fuel(Some(BASE_FUEL + count * FUEL_PER_MESSAGE + for_pairs + input_bytes as u64 * 2));
    let (room, deadline) =
        (BASE_BYTES + input_bytes * BYTES_PER_INPUT_BYTE, Instant::now() + MAX_TIME);
    environment.add_filter(CHECK_FILTER, move |values: &Value| {
        if Instant::now() > deadline {
            return Err(fault(TOO_MUCH_WORK));
        }
        values.try_iter()?.try_for_each(|value| fit(&value, 0, &mut { room })).map(|()| false)
    });
    Output { bytes: Vec::with_capacity(input_bytes), room }
}

fn fit(value: &Value, depth: usize, room: &mut usize) -> Result<(), Error> {
    let left = room.checked_sub(BYTES_PER_ITEM + value.as_str().map_or(0, str::len));
    *room = left
        .filter(|_| depth <= MAX_DEPTH)
        .ok_or_else(|| fault("it makes a value that is too deep or too large"))?;
    let is_map = value.kind() == ValueKind::Map;
    for item in value.as_object().and_then(|object| object.try_iter()).into_iter().flatten() {
        fit(&item, depth + 1, room)?;
        if is_map {
            fit(&value.get_item(&item)?, depth + 1, room)?;
        }
    }
    Ok(())
}

/// About the bytes of its JSON.
fn size(value: &Json) -> usize {
    8 + match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(size).sum(),
        Json::Object(fields) => fields.iter().map(|(name, value)| name.len() + size(value)).sum(),
        _ => 0,
    }
}

pub(super) struct Output {
    pub bytes: Vec<u8>,
    room: usize,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
