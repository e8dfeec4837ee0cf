//! Finds a tokenizer's folder: on this machine, in a hub's cache, or on the hub.

use std::path::{Path, PathBuf};

use tokendyno_hub::{Kind, Name, Repo};

use crate::Error;
use crate::chat::{TEMPLATE, TOOL_TEMPLATE};
use crate::config::{CONFIG, Config};
use crate::files::Files;
use crate::folder::{DEFINITION, MERGES, RANKS, VOCABULARY};

/// The folder with the files of `source`: a folder, one of its files, or a hub id.
pub fn locate(source: &str) -> Result<PathBuf, Error> {
    let path = Path::new(source);
    let is_ours = [DEFINITION, RANKS, CONFIG, VOCABULARY].iter().any(|name| path.ends_with(name));
    if path.is_dir() {
        return Ok(path.into());
    } else if is_ours && path.is_file() {
        return Ok(path.with_file_name("."));
    }
    let name: Name = match source.parse() {
        Ok(name) if !path.is_file() => name,
        Err(error) if Name::is_explicit(source) => return Err(Error::Hub(error)),
        _ => return Err(Error::NotAFolder(path.into())),
    };
    let inside = name.path().map(|folder| format!("{folder}/")).unwrap_or_default();
    let remote = Remote { repo: Repo::open(&name, Kind::Model)?, inside };
    remote.fetch()?;
    Ok(remote.folder())
}

struct Remote {
    repo: Repo,
    /// The tokenizer's folder in the repository, with its slash.
    inside: String,
}

impl Remote {
    /// The vocabulary comes last, so a cache that has it needs nothing more, even while a
    /// parallel job is still at work.
    fn fetch(&self) -> Result<(), Error> {
        let config = self.config()?;
        let has_vocabulary = self.vocabulary(&config, |name| Ok(self.is_cached(name)))?;
        if has_vocabulary && self.is_cached(CONFIG) {
            // Whoever filled the cache may have had no use for a template.
            if config.chat_template.is_null() {
                self.repo.try_file(&self.path(TEMPLATE));
            }
            return Ok(());
        }
        self.get(CONFIG)?;
        let config = self.config()?;
        for name in config.companions() {
            self.get(name)?;
        }
        if self.get(TEMPLATE)? {
            self.get(TOOL_TEMPLATE)?;
        }
        if self.vocabulary(&config, |name| self.get(name))? {
            return Ok(());
        }
        let wanted =
            if config.is_kimi() { RANKS } else { "tokenizer.json, nor vocab.json with merges.txt" };
        Err(self.repo.missing(wanted).into())
    }

    fn vocabulary(
        &self,
        config: &Config,
        has: impl Fn(&str) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        if config.is_kimi() {
            return has(RANKS);
        }
        Ok(has(DEFINITION)? || has(MERGES)? && has(VOCABULARY)?)
    }

    fn config(&self) -> Result<Config, Error> {
        Config::read(&mut Files::new(&self.folder()))
    }

    fn get(&self, name: &str) -> Result<bool, Error> {
        Ok(self.repo.file(&self.path(name))?.is_some())
    }

    fn is_cached(&self, name: &str) -> bool {
        self.repo.cached(&self.path(name)).is_some()
    }

    fn path(&self, name: &str) -> String {
        format!("{}{name}", self.inside)
    }

    fn folder(&self) -> PathBuf {
        self.repo.folder().join(&self.inside)
    }
}
