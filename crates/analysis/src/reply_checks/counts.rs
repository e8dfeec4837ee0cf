//! Counts the lines of `reply_checks.jsonl`, in memory that does not grow with their number.

use std::collections::BTreeMap;

use serde::Serialize;
use tokendyno_record::{CheckPurpose, CheckedReply, FaultKind};

const EXAMPLES_OF_KIND: usize = 2;
const TIME_BINS: u64 = 10;
const CACHED_BOUNDS: [u32; 5] = [0, 1, 1024, 8192, 65_536];

/// Some of the checked replies.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ReplyGroup {
    /// Which ones, in words.
    pub name: String,
    /// How many they are.
    pub checked: u64,
    /// Those with a fault of any kind.
    pub faulty: u64,
}

/// The requests that were sent for one purpose.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    pub sent: u64,
    pub input_tokens: u64,
    pub finished: u64,
    pub with_own_code: u64,
    pub form_judged: u64,
    /// Those that showed whose text the server had read, or whose form was judged.
    pub telling: u64,
    /// Those with a fault that no healthy server has, other than a foreign code.
    pub malformed: u64,
    /// Those with a loop or broken characters, and no such fault.
    pub degenerate: u64,
    pub kinds: BTreeMap<FaultKind, u64>,
}

impl Counts {
    pub fn of(&self, kind: FaultKind) -> u64 {
        self.kinds.get(&kind).copied().unwrap_or(0)
    }

    /// For probes, those that held their code.
    pub fn right(&self) -> u64 {
        self.finished.saturating_sub(self.of(FaultKind::Missed) + self.of(FaultKind::Foreign))
    }
}

/// How many of one class's replies could show whose text the server had read.
#[derive(Default)]
pub(super) struct CodeCoverage {
    /// Only prompts with codes get probes.
    has_codes: bool,
    /// Tool calls and structured output have no place for a code.
    has_form: bool,
    pub finished: u64,
    pub with_own_code: u64,
}

impl CodeCoverage {
    fn add(&mut self, reply: &CheckedReply) {
        match reply.purpose {
            CheckPurpose::Load => {
                self.has_form |= reply.has_whole_form.is_some();
                self.finished += u64::from(!reply.is_unfinished);
                self.with_own_code += u64::from(reply.has_own_code);
            }
            CheckPurpose::IdleProbe | CheckPurpose::Probe => self.has_codes = true,
            _ => {}
        }
    }

    pub fn is_poor(&self) -> bool {
        self.has_codes && !self.has_form && 2 * self.with_own_code < self.finished
    }
}

#[derive(Default)]
pub(super) struct Counter {
    by_purpose: [Counts; 6],
    by_second: BTreeMap<u64, ReplyGroup>,
    by_cached: BTreeMap<usize, ReplyGroup>,
    pub by_class: BTreeMap<String, ReplyGroup>,
    pub coverage: BTreeMap<Option<String>, CodeCoverage>,
    pub examples: Vec<CheckedReply>,
    pub first_probe_error: Option<String>,
    /// The replies that had tools or a format, and those of them with a whole call or output.
    pub with_form: [u64; 2],
}

impl Counter {
    pub fn counts(&self, purpose: CheckPurpose) -> &Counts {
        &self.by_purpose[purpose as usize]
    }

    pub fn sum(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        self.by_purpose.iter().map(count).sum()
    }

    /// The probes on the idle server must come first, as they do in the file.
    pub fn add(&mut self, mut reply: CheckedReply, misses_count: bool) {
        self.coverage.entry(reply.class.clone()).or_default().add(&reply);
        let counts = &mut self.by_purpose[reply.purpose as usize];
        let kinds = || reply.faults.iter().map(|fault| fault.kind);
        let is_malformed = kinds().any(|kind| kind != FaultKind::Foreign && !kind.needs_baseline());
        let is_degenerate = kinds().any(|kind| kind != FaultKind::Missed && kind.needs_baseline());
        let is_telling = is_malformed
            || reply.has(FaultKind::Foreign)
            || reply.has_whole_form.unwrap_or(reply.has_own_code || reply.is_form_judged);
        counts.sent += 1;
        counts.input_tokens += u64::from(reply.input_tokens);
        counts.finished += u64::from(!reply.is_unfinished);
        counts.with_own_code += u64::from(reply.has_own_code);
        counts.form_judged += u64::from(reply.is_form_judged);
        counts.telling += u64::from(is_telling);
        counts.malformed += u64::from(is_malformed);
        counts.degenerate += u64::from(is_degenerate && !is_malformed);
        kinds().for_each(|kind| *counts.kinds.entry(kind).or_default() += 1);
        if reply.is_unfinished && reply.faults.is_empty() {
            self.first_probe_error =
                self.first_probe_error.take().or(Some(reply.text).filter(|text| !text.is_empty()));
            return;
        }
        let is_under_load =
            matches!(reply.purpose, CheckPurpose::Load | CheckPurpose::Probe | CheckPurpose::Abort);
        reply.faults.retain(|fault| match fault.kind {
            FaultKind::Missed => misses_count && reply.purpose == CheckPurpose::Probe,
            kind => is_under_load || !kind.needs_baseline(),
        });
        if is_under_load {
            self.add_to_groups(&reply);
        }
        let is_shown =
            |kind| self.examples.iter().filter(|shown| shown.has(kind)).count() >= EXAMPLES_OF_KIND;
        if !reply.faults.iter().all(|fault| is_shown(fault.kind)) {
            self.examples.push(reply);
        }
    }

    fn add_to_groups(&mut self, reply: &CheckedReply) {
        if let Some(is_whole) = reply.has_whole_form {
            self.with_form = [self.with_form[0] + 1, self.with_form[1] + u64::from(is_whole)];
        }
        let cached =
            CACHED_BOUNDS.partition_point(|&least| least <= reply.cached_tokens.unwrap_or(0)) - 1;
        let groups = [
            Some(self.by_second.entry(reply.ended_ns / 1_000_000_000).or_default()),
            Some(self.by_cached.entry(cached).or_default()),
            reply.class.clone().map(|name| self.by_class.entry(name).or_default()),
        ];
        for group in groups.into_iter().flatten() {
            group.checked += 1;
            group.faulty += u64::from(!reply.faults.is_empty());
        }
    }

    pub fn over_time(&self) -> Vec<ReplyGroup> {
        let width = self.by_second.last_key_value().map_or(1, |(last, _)| last / TIME_BINS + 1);
        let mut bins = BTreeMap::<u64, ReplyGroup>::new();
        for (second, group) in &self.by_second {
            let (start, bin) = (second - second % width, bins.entry(second / width).or_default());
            bin.name = format!("{start} to {} s", start + width);
            (bin.checked, bin.faulty) = (bin.checked + group.checked, bin.faulty + group.faulty);
        }
        bins.into_values().collect()
    }

    pub fn by_cached_tokens(&self) -> Vec<ReplyGroup> {
        let named = |(&place, group): (&usize, &ReplyGroup)| {
            let name = match (CACHED_BOUNDS[place], CACHED_BOUNDS.get(place + 1)) {
                (0, _) => "none, or not reported".into(),
                (least, Some(next)) => format!("{least} to {}", next - 1),
                (least, None) => format!("{least} or more"),
            };
            ReplyGroup { name, ..group.clone() }
        };
        self.by_cached.iter().map(named).collect()
    }
}
