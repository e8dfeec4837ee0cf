//! A sweep's file, and the server variants that it spells out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokendyno_plan::Seconds;
use tokendyno_plan::file::Document;

use super::search::Search;
use crate::commands::run::Base;

const OWN_KEYS: [&str; 6] = ["plan", "axes", "variants", "server", "search", "scenario"];
const MAX_VARIANTS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SweepFile {
    plan: Map<String, Value>,
    pub scenario: Option<String>,
    pub unsafe_override: bool,
    pub axes: Axes,
    pub repeats: Option<u32>,
    pub search: Option<Search>,
    pub server: ServerSettings,
    /// For each dimension, a list of values, or a map from each value to what it changes.
    variants: Map<String, Value>,
    #[serde(skip)]
    dimensions: Vec<(String, Vec<(String, ServerSettings)>)>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Axes {
    #[serde(deserialize_with = "numbers")]
    pub concurrency: Vec<f64>,
    #[serde(deserialize_with = "numbers")]
    pub rate: Vec<f64>,
    #[serde(deserialize_with = "numbers")]
    pub input_tokens: Vec<f64>,
    #[serde(deserialize_with = "numbers")]
    pub output_tokens: Vec<f64>,
}

fn numbers<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Vec<f64>, D::Error> {
    // YAML may mark thousands with underscores.
    let words = Vec::from_iter(
        Vec::deserialize(source)?.into_iter().map(|Word(word)| word.replace('_', "")),
    );
    if words.is_empty() {
        return Ok(Vec::new());
    }
    tokendyno_plan::parse::list(&words.join(",")).map_err(serde::de::Error::custom)
}

/// A variant adds to the arguments and the environment, and replaces the rest.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    pub command: Vec<Word>,
    pub args: Vec<Word>,
    pub env: BTreeMap<String, Word>,
    pub url: Option<Word>,
    pub model: Option<Word>,
    pub gpus: Option<Word>,
    pub ready_timeout: Option<Seconds>,
    pub reset_cache: Option<bool>,
}

/// Any scalar, as the file spells it.
#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "Value")]
pub struct Word(pub String);

impl TryFrom<Value> for Word {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("write one word here; put one that starts with { or [ in quotes"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Variant {
    /// Each dimension, and this variant's value in it.
    pub labels: Vec<(String, String)>,
    /// Only `{port}` and `{tokendyno}` are still to be filled in.
    pub server: ServerSettings,
}

impl SweepFile {
    /// A plan's file or an earlier run is a sweep with nothing but a plan.
    pub fn read(path: &Path) -> Result<(Self, Base)> {
        let file = (!path.is_dir()).then(|| Document::read(path)).transpose()?;
        let is_sweep = |file: &Document| {
            file.value.get("tokendyno_version").is_none()
                && OWN_KEYS.iter().any(|key| file.value.get(key).is_some())
        };
        match file.filter(is_sweep) {
            Some(file) => Self::of(&file.versioned()?),
            None => Ok((Self::default(), Base::read(path)?)),
        }
    }

    pub fn of(file: &Document) -> Result<(Self, Base)> {
        let mut sweep: Self = file.typed()?;
        for (dimension, values) in &sweep.variants {
            let values = match values {
                Value::Object(named) => {
                    let read = |(name, own): (&String, &Value)| {
                        Ok((
                            name.clone(),
                            file.typed_part::<Option<_>>(own, &["variants", dimension, name])?
                                .unwrap_or_default(),
                        ))
                    };
                    named.iter().map(read).collect::<Result<Vec<_>>>()?
                }
                listed => file
                    .typed_part::<Vec<Word>>(listed, &["variants", dimension])?
                    .into_iter()
                    .map(|name| (name.0, Default::default()))
                    .collect(),
            };
            ensure!(
                !values.is_empty(),
                file.fault(&["variants", dimension], "it has no value; give it some")
            );
            sweep.dimensions.push((dimension.clone(), values));
        }
        sweep.scenario =
            sweep.scenario.map(|name| file.locate(name.as_ref()).to_string_lossy().into());
        let base = Base::written_in(file, sweep.plan.clone().into(), &["plan"])?;
        Ok((sweep, base))
    }

    /// The product of the dimensions.
    pub fn variants(&self) -> Result<Vec<Variant>> {
        let mut variants = vec![Variant { labels: Vec::new(), server: self.server.clone() }];
        for (dimension, values) in &self.dimensions {
            ensure!(
                variants.len() * values.len() <= MAX_VARIANTS,
                "there are over {MAX_VARIANTS} variants; give fewer"
            );
            variants = variants
                .iter()
                .flat_map(|variant| {
                    values.iter().map(|(value, own)| variant.with(dimension, value, own))
                })
                .collect();
        }
        variants.iter_mut().for_each(Variant::fill_in);
        let (mut seen, mut named) = (BTreeMap::new(), BTreeSet::new());
        for variant in &variants {
            variant.check().with_context(|| {
                format!(
                    "the server{}",
                    variant
                        .labels
                        .first()
                        .map(|_| format!(" of {}", variant.name()))
                        .unwrap_or_default()
                )
            })?;
            if let Some(other) = seen.insert(serde_json::to_string(&variant.server)?, variant) {
                bail!(
                    "{} and {} are the same server; give each its own args, env or url, or use its {{dimension}} in the command",
                    other.name(),
                    variant.name()
                );
            }
            ensure!(
                named.insert(variant.name()),
                "two variants would share the folder name {}; give their values other letters or digits",
                variant.name()
            );
        }
        Ok(variants)
    }
}

impl Variant {
    fn with(&self, dimension: &str, value: &str, own: &ServerSettings) -> Self {
        let (base, own) = (self.server.clone(), own.clone());
        let server = ServerSettings {
            command: if own.command.is_empty() { base.command } else { own.command },
            args: [base.args, own.args].concat(),
            env: base.env.into_iter().chain(own.env).collect(),
            url: own.url.or(base.url),
            model: own.model.or(base.model),
            gpus: own.gpus.or(base.gpus),
            ready_timeout: own.ready_timeout.or(base.ready_timeout),
            reset_cache: own.reset_cache.or(base.reset_cache),
        };
        Self {
            labels: [self.labels.clone(), vec![(dimension.into(), value.into())]].concat(),
            server,
        }
    }

    fn fill_in(&mut self) {
        self.labels.iter().for_each(|(dimension, value)| self.server.fill(dimension, value));
    }

    fn check(&self) -> Result<()> {
        let server = &self.server;
        let is_for_a_command =
            !server.args.is_empty() || !server.env.is_empty() || server.ready_timeout.is_some();
        ensure!(
            self.has_command() || !is_for_a_command,
            "args, env and ready_timeout need a command"
        );
        ensure!(server.gpus.is_none() || self.gpus().is_some(), "gpus must be a number above 0");
        let words = server
            .command
            .iter()
            .chain(&server.args)
            .chain(server.env.values())
            .chain(&server.url)
            .chain(&server.model);
        let names = words.flat_map(|word| {
            word.0.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
        });
        let is_name = |name: &&str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        if let Some(unknown) = names
            .filter(is_name)
            .find(|name| !self.has_command() || !["port", "tokendyno"].contains(name))
        {
            bail!(
                "nothing fills in {{{unknown}}}; write a dimension of the variants or, with a command, {{port}} or {{tokendyno}}"
            );
        }
        Ok(())
    }

    pub fn has_command(&self) -> bool {
        !self.server.command.is_empty()
    }

    pub fn gpus(&self) -> Option<f64> {
        self.server
            .gpus
            .as_ref()?
            .0
            .parse()
            .ok()
            .filter(|&gpus: &f64| gpus > 0.0 && gpus.is_finite())
    }

    /// Fit for a file's name, and empty if there are no variants.
    pub fn name(&self) -> String {
        let name = Vec::from_iter(
            self.labels.iter().map(|(dimension, value)| format!("{dimension}-{value}")),
        )
        .join("_");
        name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "+")
    }
}

impl ServerSettings {
    pub fn fill(&mut self, name: &str, value: &str) {
        let words = self.command.iter_mut().chain(&mut self.args).chain(self.env.values_mut());
        for Word(word) in words.chain(&mut self.url).chain(&mut self.model).chain(&mut self.gpus) {
            *word = word.replace(&format!("{{{name}}}"), value);
        }
    }

    pub fn uses_port(&self) -> bool {
        self.command
            .iter()
            .chain(&self.args)
            .chain(self.env.values())
            .any(|word| word.0.contains("{port}"))
    }
}
