//! Jinja as transformers sets it up.

use std::path::Path;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, State, Value};
use regex::Regex;
use serde_json::{Map, Value as Json};

use super::{bounds, python};
use crate::Error;
use crate::files::Text;
use crate::kimi::is_space;

const NAME: &str = "template";

pub struct ChatTemplate {
    source: String,
    compiled: Result<Environment<'static>, String>,
}

impl ChatTemplate {
    pub fn new(source: impl Into<String>) -> Result<Self, Error> {
        let template = Self::lenient(source.into());
        template.compiled.as_ref().map_err(|cause| Error::Chat(cause.clone()))?;
        Ok(template)
    }

    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Self::new(Text::read(path)?.text)
    }

    /// Keeps a fault for whoever renders.
    pub(super) fn lenient(source: String) -> Self {
        Self { compiled: compile(&source), source }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub(super) fn render(
        &self,
        messages: &[Json],
        variables: &Map<String, Json>,
    ) -> Result<String, Error> {
        let mut environment = self.compiled.clone().map_err(Error::Chat)?;
        let mut output = bounds::impose(
            &mut environment,
            messages.len(),
            messages.iter().chain(variables.values()),
        );
        let variables =
            variables.iter().map(|(name, value)| (name.as_str(), Value::from(Serde(value))));
        let context =
            Value::from_pairs(variables.chain([("messages", Value::from(Serde(messages)))]));
        let template = environment.get_template(NAME);
        let rendered = template
            .and_then(|template| template.render_captured_to(context, &mut output).map(drop));
        rendered.map_err(|error| Error::Chat(describe(&error)))?;
        Ok(String::from_utf8(output.bytes).expect("a template writes only text"))
    }
}

fn compile(source: &str) -> Result<Environment<'static>, String> {
    static GENERATION_TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("the pattern is valid")
    });

    // Jinja reads every kind of line end as a newline.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    // These tags only mark the assistant's text for training. An empty `with` does nothing either.
    let source = GENERATION_TAG.replace_all(&source, "${1}with${2}");
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    let syntax = syntax.expect("the delimiters are the usual ones");
    let source = bounds::add_checks(&source, &syntax)?;
    environment.set_syntax(syntax);
    environment.set_debug(false);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    speak_python(&mut environment);
    environment.add_function("raise_exception", |message: Value| -> Result<Value, _> {
        Err(python::fault(format!("it says: {}", python::to_str(&message)?)))
    });
    environment.add_function("strftime_now", strftime_now);
    environment.add_template_owned(NAME, source).map_err(|error| describe(&error))?;
    Ok(environment)
}

/// Replaces what minijinja spells or judges otherwise than Jinja does.
fn speak_python(environment: &mut Environment) {
    environment.set_formatter(|out, _, value| Ok(out.write_str(&python::to_str(value)?)?));
    environment.add_filter("tojson", python::tojson);
    environment.add_filter("string", |value: &Value| python::to_str(value).map(Value::from));
    environment.add_filter("trim", |value: &Value, characters: Option<&str>| {
        let is_trimmed =
            |own| characters.map_or_else(|| is_space(own), |listed| listed.contains(own));
        python::to_str(value).map(|text| Value::from(text.trim_matches(is_trimmed)))
    });
    let has_items = |value: &Value| !value.is_none() && value.try_iter().is_ok();
    environment.add_test("iterable", has_items);
    environment.add_test("sequence", move |value: &Value| {
        has_items(value) && value.kind() != ValueKind::Iterable
    });
    environment.set_unknown_method_callback(call_method);
}

fn call_method(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, minijinja::Error> {
    match (value.as_str(), method, arguments) {
        (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
    }
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let now = match std::env::var("SOURCE_DATE_EPOCH").ok().filter(|epoch| !epoch.is_empty()) {
        Some(epoch) => {
            let time =
                epoch.trim().parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
            let advice = "SOURCE_DATE_EPOCH is not a time; set it to whole seconds since 1970";
            time.ok_or_else(|| python::fault(advice))?.to_zoned_datetime(TimeZone::UTC)
        }
        None => ZonedDateTime::now(),
    };
    jiff::fmt::strtime::format(format, &now).map_err(|error| python::fault(error.to_string()))
}

fn describe(error: &minijinja::Error) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => bounds::TOO_MUCH_WORK.into(),
        (ErrorKind::WriteFailure, _) => "it writes far more text than this conversation has".into(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.into(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    error.line().map_or_else(|| cause.clone(), |line| format!("line {line}: {cause}"))
}
