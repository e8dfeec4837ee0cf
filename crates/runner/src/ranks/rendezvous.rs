//! How ranks find each other: each writes one file in the shared folder, and reads rank 0's.
//!
//! A rank trusts rank 0's file only once it repeats the rank's random name, and rank 0 trusts only
//! files that repeat its salt. So nothing that an earlier attempt left can be taken for this one's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context as _, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokendyno_record::files::write_file;

use super::shard::Shard;
use crate::context::Context;

const FOLDER: &str = ".ranks";
const QUICK_POLL: Duration = Duration::from_millis(10);
const SLOW_POLL: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Arrived,
    Checked,
    /// Rank 0 has sent its probes to the idle server.
    Probed,
    Warm,
    Measuring,
    /// The rank sends nothing more.
    Quiet,
    Done,
}

/// One rank's file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RankState {
    name: u64,
    beat: u64,
    pub stage: Stage,
    /// Rank 0 draws both, and the others repeat them.
    pub seed_and_salt: Option<(u64, u64)>,
    pub plan: Option<serde_json::Value>,
    pub refusal: Option<String>,
    /// What it last gave to `broadcast` or `collect`.
    message: serde_json::Value,
    /// Rank 0's alone: the names that it has seen, the stage that all may leave, and who is left out.
    names: BTreeMap<u32, u64>,
    released: Stage,
    lost: Vec<u32>,
}

struct Peer {
    state: RankState,
    /// By our clock.
    changed_at: Instant,
}

struct Roster {
    local: RankState,
    /// The other ranks of this attempt.
    peers: BTreeMap<u32, Peer>,
    released_at: Option<Instant>,
    skew: Option<Duration>,
}

pub struct Rendezvous {
    pub shard: Shard,
    context: Context,
    folder: PathBuf,
    timeout: Duration,
    began: Instant,
    roster: Mutex<Roster>,
    /// The state as it was last written, and when.
    written: Mutex<Option<(RankState, Instant)>>,
}

impl Rendezvous {
    /// A thread keeps this rank's file up to date for as long as the rendezvous lives.
    pub fn join(
        context: &Context,
        out: &Path,
        shard: Shard,
        seed: u64,
        timeout: Duration,
    ) -> Result<Arc<Self>> {
        let folder = out.join(FOLDER);
        fs::create_dir_all(&folder).with_context(|| {
            format!(
                "cannot create {}; give --out a folder that every rank can write",
                folder.display()
            )
        })?;
        let local = RankState {
            name: rand::random(),
            seed_and_salt: (shard.rank == 0).then(|| (seed, rand::random())),
            ..RankState::default()
        };
        let roster =
            Mutex::new(Roster { local, peers: BTreeMap::new(), released_at: None, skew: None });
        let rendezvous = Arc::new(Self {
            shard,
            context: context.clone(),
            folder,
            timeout,
            began: Instant::now(),
            roster,
            written: Mutex::default(),
        });
        let weak = Arc::downgrade(&rendezvous);
        thread::Builder::new().name("ranks".into()).spawn(move || {
            while let Some(pause) = weak.upgrade().map(|rendezvous| rendezvous.exchange()) {
                thread::sleep(pause);
            }
        })?;
        Ok(rendezvous)
    }

    fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().expect("nothing panics under this lock")
    }

    pub fn update(&self, change: impl FnOnce(&mut RankState)) {
        change(&mut self.roster().local);
    }

    /// Reads the others' files and writes ours. Returns how long to wait until the next time.
    pub fn exchange(&self) -> Duration {
        let read = |rank: u32| {
            Some((
                rank,
                serde_json::from_slice::<RankState>(
                    &fs::read(self.folder.join(rank.to_string())).ok()?,
                )
                .ok()?,
            ))
        };
        let states = Vec::from_iter(
            if self.shard.rank == 0 { 1..self.shard.size } else { 0..1 }.filter_map(read),
        );
        let mut written = self.written.lock().expect("nothing panics under this lock");
        let (local, is_settled) = {
            let roster = &mut *self.roster();
            states
                .into_iter()
                .for_each(|(rank, state)| roster.receive(self.shard.rank, rank, state));
            let is_measuring = |state: &RankState| state.stage >= Stage::Measuring;
            let have_begun = is_measuring(&roster.local)
                && roster.peers.iter().all(|(rank, peer)| {
                    is_measuring(&peer.state) || roster.local.lost.contains(rank)
                });
            roster.skew =
                roster.skew.or(roster.released_at.filter(|_| have_begun).map(|at| at.elapsed()));
            roster.local.beat +=
                u64::from(written.as_ref().is_some_and(|(_, at)| at.elapsed() > HEARTBEAT));
            (roster.local.clone(), have_begun)
        };
        // A write that fails is tried again, and the others notice if none succeeds.
        if written.as_ref().is_none_or(|(last, _)| *last != local)
            && write_file(
                self.folder.join(self.shard.rank.to_string()),
                serde_json::json!(local).to_string(),
            )
            .is_ok()
        {
            *written = Some((local, Instant::now()));
        }
        if is_settled { SLOW_POLL } else { QUICK_POLL }
    }

    fn is_silent(&self, roster: &Roster, rank: u32) -> bool {
        roster.peers.get(&rank).map_or(self.began, |peer| peer.changed_at).elapsed() > self.timeout
    }

    /// Asks `outcome` until it has one. Fails if any rank has refused.
    fn wait<T>(&self, mut outcome: impl FnMut(&mut Roster) -> Option<T>) -> Result<T> {
        loop {
            {
                let roster = &mut *self.roster();
                if let Some(refusal) = roster.refusal() {
                    bail!(refusal);
                }
                if roster.has_left_out(self.shard.rank) {
                    bail!("rank 0 went on without rank {}; raise --rank-timeout", self.shard.rank);
                }
                if let Some(outcome) = outcome(roster) {
                    return Ok(outcome);
                }
                if self.shard.rank > 0 && self.is_silent(roster, 0) {
                    bail!(
                        "rank 0 has been silent for {:?}; check that every rank sees the same --out, or raise --rank-timeout",
                        self.timeout
                    );
                }
            }
            anyhow::ensure!(
                !self.context.is_cancelled(),
                "interrupted while waiting for the other ranks"
            );
            thread::sleep(QUICK_POLL / 4);
        }
    }

    pub fn seed_and_salt(&self) -> Result<(u64, u64)> {
        self.wait(|roster| roster.local.seed_and_salt)
    }

    /// Reaches `stage`. Rank 0 waits until each other rank has too or is lost, and gets their states.
    pub fn gather(&self, stage: Stage) -> Result<Vec<(u32, RankState)>> {
        self.update(|state| state.stage = stage);
        let others = if self.shard.rank == 0 { 1..self.shard.size } else { 0..0 };
        self.wait(|roster| {
            let is_awaited = |roster: &Roster, rank: u32| {
                !roster.local.lost.contains(&rank)
                    && roster.peers.get(&rank).is_none_or(|peer| peer.state.stage < stage)
            };
            for rank in Vec::from_iter(
                others
                    .clone()
                    .filter(|&rank| is_awaited(roster, rank) && self.is_silent(roster, rank)),
            ) {
                let absence = if roster.peers.contains_key(&rank) {
                    "has been silent"
                } else {
                    "has not arrived"
                };
                self.context.warn(format!(
                    "rank {rank} {absence} for {:?}, so the report will be partial",
                    self.timeout
                ));
                roster.local.lost.push(rank);
            }
            let present = roster
                .peers
                .iter()
                .filter(|(rank, _)| others.contains(rank) && !roster.local.lost.contains(rank));
            others
                .clone()
                .all(|rank| !is_awaited(roster, rank))
                .then(|| present.map(|(rank, peer)| (*rank, peer.state.clone())).collect())
        })
    }

    /// Rank 0 lets all leave `stage`, and the others wait for that.
    pub fn leave(&self, stage: Stage) -> Result<()> {
        if self.shard.rank > 0 {
            return self.wait(|roster| {
                roster.peers.get(&0).filter(|peer| peer.state.released >= stage).map(drop)
            });
        }
        {
            let roster = &mut *self.roster();
            (roster.local.released, roster.released_at) = (stage, Some(Instant::now()));
        }
        self.exchange();
        Ok(())
    }

    /// Rank 0 does `work` while the others wait at `stage`, and all get its result.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        stage: Stage,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.shard.rank > 0 {
            self.leave(stage)?;
            return Ok(T::deserialize(&self.roster().peers[&0].state.message)?);
        }
        let result = work()?;
        self.update(|state| state.message = serde_json::json!(result));
        self.leave(stage).map(|()| result)
    }

    /// Rank 0 gets the value of each rank that reaches `stage`, its own first. The others get none.
    pub fn collect<T: Serialize + DeserializeOwned>(&self, stage: Stage, own: T) -> Vec<T> {
        if self.shard.rank > 0 {
            self.update(|state| (state.message, state.stage) = (serde_json::json!(own), stage));
            return Vec::new();
        }
        let states = self.gather(stage).unwrap_or_default().into_iter();
        let others = states.filter_map(|(_, state)| T::deserialize(state.message).ok());
        std::iter::once(own).chain(others).collect()
    }

    /// Waits for the start of the measurement. False if a rank has refused, or the others began
    /// without this one.
    pub fn start_together(&self) -> bool {
        // Should rank 0 be gone, this rank's share is still worth measuring.
        let Err(error) = self.gather(Stage::Warm).and_then(|_| self.leave(Stage::Warm)) else {
            return true;
        };
        // After a pause of this process, what it last heard is stale.
        self.exchange();
        let refusal = self.refusal();
        if refusal.is_some() {
            // The other ranks read only rank 0's file.
            self.update(|state| state.refusal = refusal);
            self.exchange();
            return false;
        }
        self.context.warn(format!("{error:#}"));
        !self.roster().has_left_out(self.shard.rank)
    }

    /// Why the ranks did not start, if one of them could not.
    pub fn refusal(&self) -> Option<String> {
        self.roster().refusal()
    }

    /// Every rank began to measure after the last release, and before rank 0 heard that it had.
    pub fn skew(&self) -> Option<Duration> {
        self.roster().skew
    }

    /// Stays a little, so that the others read it.
    pub fn refuse(&self, error: &anyhow::Error) {
        self.update(|state| state.refusal = Some(format!("{error:#}")));
        let (deadline, others) = (
            Instant::now() + self.timeout.min(Duration::from_secs(3)),
            if self.shard.rank == 0 { self.shard.size as usize - 1 } else { 0 },
        );
        while {
            self.exchange();
            self.roster().peers.values().filter(|peer| peer.state.refusal.is_some()).count()
                < others
        } && Instant::now() < deadline
        {
            thread::sleep(QUICK_POLL);
        }
    }
}

impl Roster {
    /// Another rank's counts only until the measurement begins, and unless that rank is left out.
    fn refusal(&self) -> Option<String> {
        let heeded = |rank| self.local.stage <= Stage::Warm && !self.local.lost.contains(rank);
        let mut peers = self.peers.iter().filter(|(rank, _)| heeded(*rank));
        self.local.refusal.clone().or_else(|| {
            peers.find_map(|(rank, peer)| {
                let refusal = peer.state.refusal.as_ref()?;
                Some(if *rank == 0 { refusal.clone() } else { format!("rank {rank}: {refusal}") })
            })
        })
    }

    fn has_left_out(&self, rank: u32) -> bool {
        self.peers.get(&0).is_some_and(|peer| peer.state.lost.contains(&rank))
    }

    fn receive(&mut self, local_rank: u32, rank: u32, state: RankState) {
        let is_ours = if local_rank == 0 {
            self.local.names.insert(rank, state.name);
            state.seed_and_salt == self.local.seed_and_salt
        } else {
            state.names.get(&local_rank) == Some(&self.local.name)
        };
        if is_ours && self.peers.get(&rank).is_none_or(|last| last.state != state) {
            self.local.seed_and_salt = self.local.seed_and_salt.or(state.seed_and_salt);
            self.peers.insert(rank, Peer { state, changed_at: Instant::now() });
        }
    }
}
