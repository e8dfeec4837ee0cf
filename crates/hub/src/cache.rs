//! One revision of one repository, in the layout that the hub's own client reads and writes.
//!
//! Every file appears by a rename, so parallel jobs see all of it or none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::name::is_plain_path;
use crate::{Hub, Kind, Name};

const PARTIAL_PREFIX: &str = ".tokendyno-";
/// A partial file that has not grown for this long was left by a job that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub(crate) struct Cache {
    hub: Hub,
    pub root: PathBuf,
    locks: PathBuf,
    revision: String,
    /// Where ModelScope's SDK kept the files up to version 1.37, and still does if it finds them.
    legacy_snapshot: Option<PathBuf>,
}

impl Cache {
    pub fn new(base: &Path, name: &Name, kind: Kind) -> Self {
        let (kinds, flat_id) = (kind.plural(), name.id.replace('/', "--"));
        let folder = format!("{kinds}--{flat_id}");
        let (root, legacy_snapshot) = match name.hub {
            Hub::HuggingFace => (base.join(&folder), None),
            Hub::ModelScope => {
                let old = [base.join(kinds), base.join("hub").join(kinds)];
                let mut old =
                    old.into_iter().map(|parent| parent.join(name.id.replace('.', "___")));
                let is_default = name.revision() == name.hub.default_revision();
                let has_files =
                    |old: &PathBuf| old.read_dir().is_ok_and(|mut all| all.next().is_some());
                let legacy = old.find(has_files).filter(|_| is_default && name.id.contains('/'));
                (base.join(kinds).join(flat_id), legacy)
            }
        };
        let locks = base.join(".locks").join(folder);
        Self { hub: name.hub, root, locks, revision: name.revision().into(), legacy_snapshot }
    }

    /// The commit that the revision stood for when it was first fetched.
    pub fn pinned_commit(&self) -> Option<String> {
        let commit = fs::read_to_string(self.root.join("refs").join(&self.revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_plain_path(commit))
    }

    /// Ties the revision to `commit`, unless it is tied already. Returns the commit that holds.
    pub fn pin(&self, commit: &str) -> io::Result<String> {
        if let Some(pinned) = self.pinned_commit() {
            return Ok(pinned);
        }
        // Files of a mirror that named no commit are under the revision, and stay together.
        if commit != self.revision && !self.snapshot().is_dir() {
            let mut partial = self.partial()?;
            partial.write_all(commit.as_bytes())?;
            place(partial, &self.root.join("refs").join(&self.revision))?;
        }
        Ok(commit.into())
    }

    fn snapshot_name(&self) -> String {
        self.pinned_commit().unwrap_or_else(|| self.revision.clone())
    }

    pub fn snapshot(&self) -> PathBuf {
        let standard = || self.root.join("snapshots").join(self.snapshot_name());
        self.legacy_snapshot.clone().unwrap_or_else(standard)
    }

    pub fn find(&self, file: &str) -> Option<PathBuf> {
        Some(self.snapshot().join(file)).filter(|path| path.is_file())
    }

    fn absence_marker(&self, file: &str) -> PathBuf {
        self.root.join(".no_exist").join(self.snapshot_name()).join(file)
    }

    pub fn is_known_absent(&self, file: &str) -> bool {
        self.absence_marker(file).is_file()
    }

    /// Only for a snapshot that exists: without one, the 404 may have meant a wrong id.
    pub fn note_absent(&self, file: &str) {
        let marker = self.absence_marker(file);
        // A marker only saves a request, so a cache that is read-only is no fault.
        if self.snapshot().is_dir() && make_parent(&marker).is_ok() {
            let _ = File::create(marker);
        }
    }

    /// Makes parallel jobs wait for one download. Where locks fail, each job does its own.
    pub fn lock(&self, file: &str) -> Option<File> {
        let path = self.locks.join(format!("{}.lock", file.replace('/', "--")));
        make_parent(&path).ok()?;
        let lock = File::create(path).ok()?;
        lock.lock().ok().map(|()| lock)
    }

    pub fn partial(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.root)?;
        self.remove_abandoned();
        // tempfile's own files are private, and clusters share their caches.
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(&self.root, create)
    }

    fn remove_abandoned(&self) {
        for entry in self.root.read_dir().into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|facts| facts.modified().ok()?.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX)
                && age > Some(ABANDONED_AFTER)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn store(&self, file: &str, content: NamedTempFile, blob: &str) -> io::Result<PathBuf> {
        let path = self.snapshot().join(file);
        if self.hub == Hub::ModelScope {
            return place(content, &path).map(|()| path);
        }
        let blob = Path::new("blobs").join(blob);
        place(content, &self.root.join(&blob))?;
        make_parent(&path)?;
        let depth = path.components().count() - self.root.components().count() - 1;
        let target = Path::new(&"../".repeat(depth)).join(&blob);
        match tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .make_in(&self.root, |at| link(&target, at))
        {
            Ok(link) => link.persist(&path)?,
            // Some file systems have no links.
            Err(_) => {
                let mut copy = self.partial()?;
                io::copy(&mut File::open(self.root.join(blob))?, &mut copy)?;
                place(copy, &path)?;
            }
        }
        Ok(path)
    }
}

fn place(content: NamedTempFile, path: &Path) -> io::Result<()> {
    content.as_file().sync_data()?;
    make_parent(path)?;
    content.persist(path)?;
    Ok(())
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

#[cfg(unix)]
fn link(target: &Path, at: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, at)
}

#[cfg(not(unix))]
fn link(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
