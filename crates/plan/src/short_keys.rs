//! A plan's file may name its commonest settings as the flags do, such as `concurrency: 8`.

use schemars::Schema;
use serde_json::{Map, Value, json};

use crate::file::{Document, FORMAT_VERSION, unknown_name};
use crate::{Class, InvalidValue, Plan};

/// A short key, and the section and the key that it stands for.
type ShortKey = (&'static str, &'static str, &'static str);

const SHORT_KEYS: [ShortKey; 13] = [
    ("url", "target", "url"),
    ("model", "target", "models"),
    ("api", "target", "api"),
    ("input_tokens", "workload", "input_tokens"),
    ("isl", "workload", "input_tokens"),
    ("output_tokens", "workload", "output_tokens"),
    ("osl", "workload", "output_tokens"),
    ("concurrency", "pacing", "concurrency"),
    ("rate", "pacing", "per_second"),
    ("duration", "stop", "duration"),
    ("precision", "stop", "precision"),
    ("requests", "stop", "requests"),
    ("sessions", "stop", "sessions"),
];

/// Other spellings that are read for a key. Stored plans have most of them.
const ALIASES: [(&str, &str); 7] = [
    ("concurrency", "lanes"),
    ("max_concurrency", "max_lanes"),
    ("max_concurrency", "concurrency"),
    ("per_second", "rate"),
    ("sessions", "plays"),
    ("requests_per_slot", "requests_per_lane"),
    ("goodput", "goals"),
];

/// Flags that people write as keys, and where their settings go.
const MISPLACED: [(&str, &str); 5] = [
    ("prompts", PROMPTS_ADVICE),
    ("grace", "write stop: { grace: TIME }"),
    ("out", "a plan does not name its folder; give --out"),
    ("api_key", "a plan holds no secret; give --api-key"),
    ("header", "a plan holds no header's value; give --header"),
];
const PROMPTS_ADVICE: &str = "write workload: { kind: prompts, path: FILE }";

impl Plan {
    /// Moves the short keys of a plan into their sections. `written` stands in `file` under `parents`.
    pub fn expand_short_keys(
        file: &Document,
        written: &mut Value,
        parents: &[&str],
    ) -> Result<(), InvalidValue> {
        let Some(plan) = written.as_object_mut() else { return Ok(()) };
        let fault = |key: &str, problem: &str| file.fault(&[parents, &[key]].concat(), problem);
        if let Some((key, advice)) = MISPLACED.into_iter().find(|(key, _)| plan.contains_key(*key))
        {
            return Err(fault(key, advice));
        }
        expand(plan, &Self::schema(), &SHORT_KEYS, &fault)?;
        let classes = plan.get_mut("classes").and_then(Value::as_object_mut).into_iter().flatten();
        for (name, class) in classes {
            let Some(class) = class.as_object_mut() else { continue };
            let fault = |key: &str, problem: &str| {
                file.fault(&[parents, &["classes", name, key]].concat(), problem)
            };
            if let Some(model) = class.shift_remove("model") {
                let models = if model.is_array() { model } else { json!([model]) };
                if class.insert("models".into(), models).is_some() {
                    return Err(fault("model", "models is also given; keep one of them"));
                }
            }
            if class.contains_key("prompts") {
                return Err(fault("prompts", PROMPTS_ADVICE));
            }
            expand(class, &schemars::schema_for!(Class), class_keys(), &fault)?;
        }
        Ok(())
    }
}

/// Those that set a workload or a pacing, which is all that a class has of them.
fn class_keys() -> &'static [ShortKey] {
    &SHORT_KEYS[3..9]
}

fn expand(
    plan: &mut Map<String, Value>,
    schema: &Schema,
    short_keys: &[ShortKey],
    fault: &dyn Fn(&str, &str) -> InvalidValue,
) -> Result<(), InvalidValue> {
    let known = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    if let Some(wrong) = plan.keys().find(|key| known.clone().all(|(name, _)| name != *key)) {
        let current = known.filter(|(_, property)| property.get("deprecated").is_none());
        let names = Vec::from_iter(current.map(|(name, _)| name.as_str()));
        return Err(fault(wrong, &unknown_name("key", wrong, &names)));
    }
    for &(short, section, key) in short_keys {
        let Some(value) = plan.shift_remove(short) else { continue };
        if let Some(problem) = problem_of(key, &value) {
            return Err(fault(short, problem));
        }
        let value = if key == "models" && !value.is_array() { json!([value]) } else { value };
        let Some(settings) = plan.entry(section).or_insert(json!({})).as_object_mut() else {
            return Err(fault(section, "write keys and their values here"));
        };
        if settings.insert(key.into(), value).is_some() {
            return Err(fault(
                short,
                &format!("it sets {section}.{key}, which is also given; keep one of them"),
            ));
        }
    }
    if let Some(path) = plan.shift_remove("trace") {
        let workload = json!({ "kind": "traces", "source": { "kind": "file", "path": path } });
        if plan.insert("workload".into(), workload).is_some() {
            return Err(fault(
                "trace",
                "it is the whole workload; leave out workload, input_tokens and output_tokens",
            ));
        }
    }
    default_kind(plan, "workload", |_| "synthetic");
    default_kind(plan, "pacing", |pacing| {
        if pacing.contains_key("per_second") || pacing.contains_key("rate") {
            "rate"
        } else {
            "closed_loop"
        }
    });
    Ok(())
}

/// What is found later would be reported under the section's name, which the user never wrote.
fn problem_of(key: &str, value: &Value) -> Option<&'static str> {
    match key {
        "models" | "url" | "api" | "duration" | "precision" => None,
        _ if value.is_array() => {
            Some("a plan takes one value; a list goes under `axes` in a sweep's file")
        }
        "per_second" => (value.as_f64() <= Some(0.0)).then_some("write a number above 0"),
        _ => {
            (!value.is_null() && value.as_u64() < Some(1)).then_some("write a whole number above 0")
        }
    }
}

fn default_kind(
    plan: &mut Map<String, Value>,
    section: &str,
    kind: fn(&Map<String, Value>) -> &'static str,
) {
    if let Some(settings) = plan.get_mut(section).and_then(Value::as_object_mut) {
        let kind = kind(settings);
        settings.entry("kind").or_insert(kind.into());
    }
}

/// Adds the short keys to a plan's schema, and takes out the seed's default, which is drawn anew each time.
pub(crate) fn add_to_schema(schema: &mut Schema) {
    let Some(properties) = schema.get_mut("properties") else { return };
    properties["seed"].as_object_mut().and_then(|seed| seed.remove("default"));
    describe(&SHORT_KEYS, properties);
}

pub(crate) fn add_to_class_schema(schema: &mut Schema) {
    let Some(properties) = schema.get_mut("properties") else { return };
    properties["model"] =
        json!({ "type": ["string", "array"], "description": "Short for `models`." });
    describe(class_keys(), properties);
}

fn describe(short_keys: &[ShortKey], properties: &mut Value) {
    properties["trace"] = json!({ "type": "string", "description": "Short for a `workload` that replays this trace or log." });
    for &(short, section, key) in short_keys {
        let description = format!("Short for `{key}` under `{section}`.");
        properties[short] = match key {
            "url" | "api" => json!({ "type": "string" }),
            "models" => json!({ "type": ["string", "array"] }),
            "per_second" => json!({ "type": "number" }),
            "duration" | "precision" => json!({ "type": ["string", "number"] }),
            _ => json!({ "type": "integer", "minimum": 1 }),
        };
        properties[short]["description"] = description.into();
    }
}

/// The JSON Schema of a file that people write, with its version and every spelling of its keys.
pub fn file_schema<T: schemars::JsonSchema>() -> Schema {
    let settings = schemars::generate::SchemaSettings::default();
    let aliases = schemars::transform::RecursiveTransform(add_aliases);
    let mut schema = settings.with_transform(aliases).into_generator().into_root_schema_for::<T>();
    if let Some(properties) = schema.get_mut("properties") {
        properties["format_version"] = json!({ "const": FORMAT_VERSION });
    }
    schema
}

fn add_aliases(schema: &mut Schema) {
    // A short key has no other spelling, and neither has a class's or an axis of a sweep.
    let is_of_a_plan = schema.pointer("/properties/goodput").is_some();
    let has_axes = schema.pointer("/properties/concurrency/items").is_some()
        || schema.pointer("/properties/is_off").is_some();
    for (key, alias) in
        ALIASES.into_iter().filter(|&(key, _)| !has_axes && is_of_a_plan == (key == "goodput"))
    {
        let Some(mut property) = schema.pointer(&format!("/properties/{key}")).cloned() else {
            continue;
        };
        if !["concurrency", "rate"].contains(&alias) {
            property["deprecated"] = true.into();
        }
        schema.ensure_object()["properties"][alias] = property;
        if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
            required.retain(|name| name != key);
        }
    }
}
