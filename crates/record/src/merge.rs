//! Pools the run directories of a distributed run's ranks into one.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::directory::SCRAPES;
use crate::{Ending, Error, Ranks, RunDirectory, RunEnd, RunFacts, StoredPlan, read_versioned};

const FILE: &str = "ranks.json";

type Part = (u32, RunDirectory, RunFacts);

/// `ranks.json`: which ranks' folders belong to a distributed run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankManifest {
    /// The number of ranks that the launcher started.
    pub size: u32,
    /// A rank's folder with another salt is from an earlier attempt.
    pub salt: String,
    /// The most by which the ranks' starts can differ, in nanoseconds. `None` until that is known.
    pub skew_ns: Option<u64>,
}

impl RankManifest {
    /// Reads the folder's manifest. `None` if the run was not distributed.
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        Some(folder.join(FILE))
            .filter(|path| path.is_file())
            .map(|path| read_versioned(&path))
            .transpose()
    }

    /// Replaces the folder's manifest atomically.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        RunDirectory::at(folder).replace(FILE, self)
    }

    /// The run directory of one rank, which is `ranks/N` under `folder`.
    pub fn folder_of(folder: &Path, rank: u32) -> PathBuf {
        folder.join("ranks").join(rank.to_string())
    }

    /// A rank's own run, if it is of this attempt.
    pub fn run_of(folder: &Path, rank: u32, salt: &str) -> Option<RunDirectory> {
        open_salted(&Self::folder_of(folder, rank), salt).map(|(run, _)| run)
    }

    /// What the ranks' folders hold now.
    fn survey(&self, folder: &Path) -> Result<(Ranks, Vec<Part>), Error> {
        let (mut ranks, mut parts) =
            (Ranks { size: self.size, skew_ns: self.skew_ns, ..Ranks::default() }, Vec::new());
        for rank in 0..self.size {
            let run = Self::run_of(folder, rank, &self.salt);
            let facts = run.as_ref().map(RunDirectory::facts).transpose()?.flatten();
            let Some((run, facts)) = run.zip(facts) else {
                ranks.absent.push(rank);
                continue;
            };
            match facts.end.as_ref().map(|end| end.ending) {
                None if run.is_being_written() => ranks.running.push(rank),
                None => ranks.died.push(rank),
                Some(Ending::Interrupted) => ranks.stopped.push(rank),
                Some(_) => {}
            }
            parts.push((rank, run, facts));
        }
        // When all are interrupted, the run is only shorter.
        if ranks.stopped.len() == parts.len() {
            ranks.stopped.clear();
        }
        Ok((ranks, parts))
    }

    /// An earlier pool that has a rank whose own folder has gone since.
    fn fuller_pool(&self, folder: &Path, now: &Ranks) -> Option<RunDirectory> {
        let (pool, stored) = open_salted(folder, &self.salt)?;
        let then = stored.ranks?;
        // The facts are written last, so without them the pooling was cut short.
        pool.facts().ok()??;
        now.absent.iter().any(|rank| !then.absent.contains(rank)).then_some(pool)
    }

    /// Pools the ranks' records into `folder`. Every latency stays on its own host's clock, and
    /// timelines are only moved so that their measurements begin together.
    pub fn merge(&self, folder: &Path) -> Result<RunDirectory, Error> {
        let (ranks, parts) = self.survey(folder)?;
        if let Some(pool) = self.fuller_pool(folder, &ranks) {
            return Ok(pool);
        }
        let (_, first, first_facts) =
            parts.first().ok_or_else(|| Error::NotARun(Self::folder_of(folder, 0)))?;
        let measuring_ns = parts.iter().filter_map(|(.., facts)| facts.measuring_ns).max();
        let shift = |facts: &RunFacts| {
            measuring_ns.zip(facts.measuring_ns).map_or(0, |(latest, start)| latest - start)
        };
        let (merged, mut writer) = RunDirectory::create_keeping(
            folder,
            true,
            &StoredPlan { ranks: Some(ranks), ..first.plan()? },
            FILE,
        )?;
        if first.plan()?.plan.checks_any_replies() {
            let mut pooled = merged.create_checks()?;
            for (_, run, facts) in &parts {
                let Some(mut checks) = run.checks()? else { continue };
                while let Some(mut reply) = checks.read()? {
                    reply.ended_ns += shift(facts);
                    pooled.append(&reply)?;
                }
            }
            pooled.flush()?;
        }
        for (rank, run, facts) in &parts {
            let mut records = run.records()?;
            while let Some(mut record) = records.read()? {
                let times = &mut record.times;
                let known = [&mut times.sent_ns, &mut times.written_ns, &mut times.answered_ns]
                    .into_iter()
                    .flatten();
                known
                    .chain([&mut times.due_ns, &mut times.ended_ns])
                    .for_each(|time| *time += shift(facts));
                record.request.slot = record.request.slot * self.size + rank;
                writer.append(&record)?;
            }
        }
        writer.flush()?;
        let scrapes = first.path().join(SCRAPES);
        if scrapes.exists() {
            fs::copy(&scrapes, folder.join(SCRAPES)).map_err(Error::io("copy", &scrapes))?;
        }
        let ends = parts.iter().filter_map(|(_, _, facts)| {
            facts.end.clone().map(|end| RunEnd {
                elapsed_ns: end.elapsed_ns + shift(facts),
                sending_ended_ns: end.sending_ended_ns.map(|time| time + shift(facts)),
                ..end
            })
        });
        let origin = first_facts.origin_unix_ns().and_then(|unix_ns| {
            jiff::Timestamp::from_nanosecond((unix_ns - shift(first_facts)).into()).ok()
        });
        let started_at = origin.map_or(first_facts.started_at.clone(), |time| time.to_string());
        // A rank without an end has records that no count covers.
        let is_counted = parts.iter().all(|(.., facts)| facts.end.is_some());
        merged.write_facts(&RunFacts {
            started_at,
            measuring_ns,
            end: ends
                .reduce(pool)
                .map(|end| RunEnd { records: end.records.filter(|_| is_counted), ..end }),
            ..first_facts.clone()
        })?;
        Ok(merged)
    }
}

fn open_salted(folder: &Path, salt: &str) -> Option<(RunDirectory, StoredPlan)> {
    let run = RunDirectory::open(folder).ok()?;
    let stored = run.plan().ok().filter(|stored| stored.salt == salt)?;
    Some((run, stored))
}

fn pool(a: RunEnd, b: RunEnd) -> RunEnd {
    RunEnd {
        // A failure counts most, and an interruption only if it is every rank's.
        ending: std::cmp::min_by_key(a.ending, b.ending, |ending| {
            (*ending == Ending::Interrupted, *ending == Ending::Completed)
        }),
        elapsed_ns: a.elapsed_ns.max(b.elapsed_ns),
        ended_early: None,
        cpu_ns: a.cpu_ns + b.cpu_ns,
        io_thread_cpu_ns: a.io_thread_cpu_ns.max(b.io_thread_cpu_ns),
        peak_memory_bytes: a.peak_memory_bytes.max(b.peak_memory_bytes),
        records: a.records.zip(b.records).map(|(a, b)| a + b),
        sending_ended_ns: a.sending_ended_ns.max(b.sending_ended_ns),
        unsent: a.unsent.into_iter().chain(b.unsent).reduce(u64::saturating_add),
        unsent_of_loads: std::iter::zip(a.unsent_of_loads, b.unsent_of_loads)
            .map(|(a, b)| a.saturating_add(b))
            .collect(),
        timer_lag: a.timer_lag.max(b.timer_lag),
    }
}
