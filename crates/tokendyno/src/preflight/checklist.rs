use std::fmt;

use tokendyno_record::{Check, CheckStatus};

#[derive(Debug, Default)]
pub struct Checklist(pub Vec<Check>);

impl Checklist {
    pub fn add(&mut self, name: &str, status: CheckStatus, detail: impl Into<String>) {
        self.0.push(Check { name: name.into(), status, detail: detail.into() });
    }

    pub fn warn(&mut self, name: &str, details: impl IntoIterator<Item = impl Into<String>>) {
        details.into_iter().for_each(|detail| self.add(name, CheckStatus::Warning, detail));
    }

    /// Lists only a failure.
    pub fn require<T>(
        &mut self,
        name: &str,
        result: Result<T, impl Into<anyhow::Error>>,
    ) -> Option<T> {
        result
            .map_err(|error| self.add(name, CheckStatus::Failed, format!("{:#}", error.into())))
            .ok()
    }

    pub fn check<T>(
        &mut self,
        name: &str,
        result: anyhow::Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        self.require(name, result)
            .inspect(|found| self.add(name, CheckStatus::Passed, describe(found)))
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.0.iter().filter(|check| check.status == CheckStatus::Failed)
    }

    pub fn has_failed(&self) -> bool {
        self.failures().next().is_some()
    }
}

impl fmt::Display for Checklist {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.failures().map(|check| check.detail.as_str())).join("\n"))
    }
}

impl std::error::Error for Checklist {}
