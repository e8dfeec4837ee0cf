//! Why a file is not YAML, in words for the person who wrote it.

use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

/// A problem with its remedy, at a line that counts from 1.
pub(super) struct Fault {
    pub line: usize,
    pub problem: String,
}

pub(super) fn explain(text: &str, error: &Error) -> Fault {
    let (line, column) =
        error.location().map_or((1, 1), |at| (at.line().max(1) as usize, at.column()));
    let said = UserMessageFormatter.format_message(error.original_error());
    let said = said.lines().next().unwrap_or_default();
    let written = text.lines().nth(line - 1).unwrap_or_default();
    let problem = match (error.original_error(), odd_space(text)) {
        (Error::DuplicateMappingKey { key, .. }, _) => {
            format!("the key {:?} is given twice; remove one of them", key.as_deref().unwrap_or_default())
        }
        (Error::MultipleDocuments { .. }, _) => {
            "a second document is here, and the file can hold only one; remove the --- above it, or give it a file of its own".into()
        }
        (_, Some(fault)) if fault.line <= line => return fault,
        _ if written.trim_start_matches(' ').starts_with('\t') => {
            "the line is indented with a tab; indent it with spaces".into()
        }
        _ if written.starts_with("```") => "this is a Markdown fence; remove the line".into(),
        _ if said.contains("mapping values are not allowed") => format!(
            "no key can end at the colon in column {column}; check the indentation and the colon of the line above, or put quotes around a value that holds a colon"
        ),
        _ => format!("{said}, at column {column}; correct the YAML there"),
    };
    Fault { line, problem }
}

/// The first character that looks like a space where YAML needs one. Text from a web page has them.
pub(super) fn odd_space(text: &str) -> Option<Fault> {
    text.lines().zip(1..).find_map(|(written, line)| {
        let content = written.trim_start_matches([' ', '-']);
        let after_key = content.split_once(':').filter(|_| !content.starts_with('#'));
        let first =
            [content, after_key.map_or("", |(_, value)| value)].map(|part| part.chars().next());
        first.into_iter().flatten().find(|&c| is_odd_space(c)).map(|space| space_fault(space, line))
    })
}

/// With such a space, YAML takes the indentation or the value for a part of the key.
pub(super) fn check_key(key: &str, line: usize) -> Result<(), Fault> {
    let edges = key.split(':').flat_map(|part| [part.chars().next(), part.chars().next_back()]);
    edges.flatten().find(|&c| is_odd_space(c)).map_or(Ok(()), |space| Err(space_fault(space, line)))
}

fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

fn space_fault(space: char, line: usize) -> Fault {
    let name = if matches!(space, '\u{a0}' | '\u{202f}') { "a no-break" } else { "an unusual" };
    let problem = format!(
        "it has {name} space (U+{:04X}), which YAML takes for text; replace it with a plain space",
        u32::from(space)
    );
    Fault { line, problem }
}
