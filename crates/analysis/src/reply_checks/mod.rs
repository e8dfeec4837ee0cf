//! Judges what `--check-replies` saw: whether the replies were right, and how sure that is.

mod counts;

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{Binomial, ChiSquared, ContinuousCDF, DiscreteCDF, Hypergeometric};
use tokendyno_record::{CheckPurpose, CheckedReply, FaultKind, RunDirectory};

pub use self::counts::ReplyGroup;
use self::counts::{Counter, Counts};
use crate::words::{counted, whole};
use crate::{Verdict, share};

/// The accepted chance that one comparison with the idle server blames a healthy server.
const FALSE_ALARM: f64 = 0.01;
/// Misses say nothing of a model that gets fewer of its idle probes right.
const LEAST_IDLE_SHARE: f64 = 0.75;

/// Whether the replies were right.
#[derive(Clone, Debug, Serialize)]
pub struct ReplyChecks {
    /// All this as one clause.
    pub statement: String,
    /// Whether some replies were wrong beyond doubt, which fails the run.
    pub is_wrong: bool,
    /// The replies that were read, those of the probes included.
    pub checked: u64,
    /// The load's requests that were not read, since the checks fell behind or the run was killed.
    pub skipped: u64,
    /// The probes that lacked their code. It is 0 if the model cannot name a code when idle.
    pub missed: u64,
    /// The replies that held another session's code.
    pub foreign: u64,
    /// The replies of a wrong form. Loops and broken characters count only beyond their idle rate.
    pub malformed: u64,
    /// The replies with each kind of fault, whether or not it counts.
    pub kinds: BTreeMap<FaultKind, u64>,
    /// The replies in which a fault could show: they held a code, or their form was judged.
    pub telling: u64,
    /// Those of them that held their own code. `None` if the prompts have no codes.
    pub with_code: Option<u64>,
    /// The share of the telling replies that had a fault.
    pub fault_rate: Option<f64>,
    /// The true rate is below this, at 95% confidence.
    pub fault_rate_bound: Option<f64>,
    /// Whether the model names a code on the idle server. `None` if the prompts have no codes.
    pub codes_apply: Option<bool>,
    /// The probes' own figures.
    pub probes: ProbeFigures,
    /// The replies under load by when they ended.
    pub over_time: Vec<ReplyGroup>,
    /// The same by how much of their prompt was cached.
    pub by_cached_tokens: Vec<ReplyGroup>,
    /// The same by their class, in a mix.
    pub by_class: Vec<ReplyGroup>,
    /// A few replies with each kind of fault.
    pub examples: Vec<CheckedReply>,
}

/// The probes, which no other figure of the run includes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ProbeFigures {
    /// Those during the load.
    pub under_load: ProbeCounts,
    /// Those before it.
    pub idle: ProbeCounts,
    /// Those that had missed, and were sent again after it.
    pub repeated: ProbeCounts,
    /// Further ones that were cancelled on purpose during the load.
    pub aborts: u64,
    /// The probes' share of all requests during the load.
    pub share_of_requests: Option<f64>,
    /// Their share of the input tokens.
    pub share_of_input_tokens: Option<f64>,
}

/// What became of some probes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ProbeCounts {
    /// All of them.
    pub sent: u64,
    /// Those that failed or were cut off.
    pub unfinished: u64,
    /// Those that held their code.
    pub right: u64,
}

impl From<&Counts> for ProbeCounts {
    fn from(counts: &Counts) -> Self {
        Self { sent: counts.sent, unfinished: counts.sent - counts.finished, right: counts.right() }
    }
}

/// Fisher's exact test that the first of two counts, each `[faults, of]`, has the higher rate.
fn exceeds([faults, of]: [u64; 2], [idle_faults, idle_of]: [u64; 2]) -> bool {
    let chance = Hypergeometric::new(of + idle_of, faults + idle_faults, idle_of);
    faults > 0 && idle_of > 0 && chance.is_ok_and(|chance| chance.cdf(idle_faults) < FALSE_ALARM)
}

/// A model misses the same probe again when idle, unless the answer was a toss-up. So well over
/// half must have turned right.
fn turned_right(repeated: &Counts) -> bool {
    let chance = Binomial::new(0.5, repeated.finished);
    repeated.right() > 0 && chance.is_ok_and(|chance| chance.sf(repeated.right() - 1) < FALSE_ALARM)
}

fn codes_apply(idle: &Counts) -> Option<bool> {
    share(idle.right(), idle.sent).map(|share| share >= LEAST_IDLE_SHARE)
}

/// Two digits, rounded up.
fn upper_percent(share: f64) -> String {
    let decimals = (1.0 - (100.0 * share).log10().floor()).max(0.0);
    let scale = 10f64.powf(decimals);
    format!("{:.*}%", decimals as usize, (100.0 * share * scale).ceil() / scale)
}

fn replies(count: u64) -> String {
    format!("{} {}", whole(count), if count == 1 { "reply" } else { "replies" })
}

impl ReplyChecks {
    /// Also adds their reasons and caveats to `verdict`. `records` is the number that the run has.
    pub(crate) fn read(
        run: &RunDirectory,
        records: u64,
        verdict: &mut Verdict,
    ) -> Result<Self, tokendyno_record::Error> {
        let mut counter = Counter::default();
        match run.checks()? {
            Some(mut lines) => {
                while let Some(reply) = lines.read()? {
                    counter.add(
                        reply,
                        codes_apply(counter.counts(CheckPurpose::IdleProbe)) == Some(true),
                    );
                }
            }
            None => verdict
                .fail("reply_checks.jsonl is missing, so nothing is known of the replies".into()),
        }
        let stored = run.plan()?;
        let asks_for_calls =
            stored.plan.tool_calls || stored.loads.iter().any(|load| load.plan.tool_calls);
        if let ([count @ (1..), 0], true) = (counter.with_form, asks_for_calls) {
            verdict.fail(format!("none of {} had a whole tool call; turn on the server's tool parser, or raise --output-tokens", replies(count)));
        }
        Ok(Self::of(counter, records, verdict))
    }

    fn of(mut counter: Counter, records: u64, verdict: &mut Verdict) -> Self {
        use CheckPurpose::{Abort, IdleProbe, IdleSample, Load, Probe, RepeatedProbe};
        let [load, probes, aborts, idle, repeated, sample] =
            [Load, Probe, Abort, IdleProbe, RepeatedProbe, IdleSample]
                .map(|purpose| counter.counts(purpose));
        let applies = codes_apply(idle);
        let missed = if applies == Some(true) { probes.of(FaultKind::Missed) } else { 0 };
        let misses_count = missed > 0
            && (turned_right(repeated)
                || exceeds([missed, probes.finished], [idle.of(FaultKind::Missed), idle.finished]));
        let degenerates = [(load, sample), (probes, idle)].map(|(loaded, calm)| {
            let counts = exceeds(
                [loaded.degenerate, loaded.form_judged],
                [calm.degenerate, calm.form_judged],
            );
            if counts { loaded.degenerate } else { 0 }
        });
        let (foreign, degenerate) =
            (counter.sum(|counts| counts.of(FaultKind::Foreign)), degenerates.iter().sum::<u64>());
        let malformed = counter.sum(|counts| counts.malformed) + degenerate;
        // The checks' other requests are in the rate only where they have a fault that it counts.
        let others = [aborts, idle, repeated, sample]
            .into_iter()
            .filter(|counts| counts.malformed + counts.of(FaultKind::Foreign) > 0);
        let telling =
            load.telling + probes.finished + others.map(|counts| counts.telling).sum::<u64>();
        let with_code = applies.map(|_| load.with_own_code + probes.with_own_code);
        let faults = foreign + malformed + missed;
        let mut kinds = BTreeMap::new();
        for (&kind, &count) in [load, probes, aborts].into_iter().flat_map(|counts| &counts.kinds) {
            *kinds.entry(kind).or_default() += count;
        }
        let share_of = |count: fn(&Counts) -> u64| {
            let own = count(probes) + count(aborts);
            share(own, own + count(load))
        };
        let skipped = records.saturating_sub(load.sent);
        let hard = counter.examples.iter().flat_map(|reply| &reply.faults).map(|fault| fault.kind);
        let shown = std::collections::BTreeSet::from_iter(hard.filter(|&kind| match kind {
            FaultKind::Foreign | FaultKind::Missed => false,
            kind => degenerate > 0 || !kind.needs_baseline(),
        }));
        let reasons = [
            (foreign > 0).then(|| format!("{} held another session's code", replies(foreign))),
            (malformed > 0).then(|| {
                format!(
                    "{} had {}",
                    replies(malformed),
                    Vec::from_iter(shown.iter().map(|kind| kind.label())).join(" or ")
                )
            }),
            misses_count.then(|| {
                format!(
                    "{} of {} missed a code that the idle server names",
                    whole(missed),
                    counted(probes.finished, "probe")
                )
            }),
        ];
        let reasons = Vec::from_iter(reasons.into_iter().flatten());
        let unexplained =
            [load, probes].map(|counts| counts.degenerate).iter().sum::<u64>() - degenerate;
        let error = counter
            .first_probe_error
            .as_ref()
            .map(|error| format!(" ({error})"))
            .unwrap_or_default();
        let poor = counter.coverage.iter().filter(|(_, coverage)| coverage.is_poor());
        let poorly_covered = Vec::from_iter(poor.map(|(class, coverage)| {
            let owner = class.as_ref().map_or("the load".into(), |name| format!("class {name}"));
            let (held, all) = (whole(coverage.with_own_code), replies(coverage.finished));
            format!("only {held} of {owner}'s {all}")
        }));
        let caveats = [
            (applies == Some(false)).then(|| {
                format!("the check for missed codes is not applicable, since even the idle server named only {} of {}{error}", idle.right(), idle.sent)
            }),
            (!poorly_covered.is_empty()).then(|| {
                format!("{} held a code, so the others could not show another session's text", poorly_covered.join(" and "))
            }),
            (!misses_count && missed > 0 && (repeated.right() > 0 || repeated.finished == 0)).then(|| {
                format!("{} missed a code, and {} of {} were right when sent again to the idle server, which is too few to tell", counted(missed, "probe"), repeated.right(), repeated.finished)
            }),
            (applies == Some(true) && 10 * probes.finished <= 9 * probes.sent).then(|| {
                format!("only {} of {} got a reply{error}", whole(probes.finished), counted(probes.sent, "probe"))
            }),
            (unexplained > 0 && sample.degenerate + idle.degenerate == 0).then(|| {
                format!("{} looped or had broken characters and none did on the idle server, which is too few to tell", replies(unexplained))
            }),
            (2 * counter.with_form[1] < counter.with_form[0]).then(|| {
                format!("only {} of {} had a whole tool call or structured output to check, since the others made none or reached their cap", whole(counter.with_form[1]), replies(counter.with_form[0]))
            }),
            (100 * skipped > records).then(|| format!("{} of {} were not checked", whole(skipped), replies(records))),
        ];
        let figures = ProbeFigures {
            under_load: probes.into(),
            idle: idle.into(),
            repeated: repeated.into(),
            aborts: aborts.sent,
            share_of_requests: share_of(|counts| counts.sent),
            share_of_input_tokens: share_of(|counts| counts.input_tokens),
        };
        let (checked, is_wrong) = (load.finished + probes.finished, !reasons.is_empty());
        reasons.into_iter().rev().for_each(|reason| verdict.fail(reason));
        verdict.caveats.extend(caveats.into_iter().flatten());
        counter.examples.sort_by_key(|reply| reply.faults[0].kind);
        Self {
            statement: state(faults, telling) + &qualify(faults, with_code, telling),
            is_wrong,
            checked,
            skipped,
            missed,
            foreign,
            malformed,
            kinds,
            telling,
            with_code,
            fault_rate: share(faults, telling).map(|rate| rate.min(1.0)),
            fault_rate_bound: rate_bound(faults, telling),
            codes_apply: applies,
            probes: figures,
            over_time: counter.over_time(),
            by_cached_tokens: counter.by_cached_tokens(),
            by_class: Vec::from_iter(
                counter.by_class.into_iter().map(|(name, group)| ReplyGroup { name, ..group }),
            ),
            examples: counter.examples,
        }
    }

    /// The faults that its rate counts.
    pub fn faults(&self) -> u64 {
        self.foreign + self.malformed + self.missed
    }
}

impl crate::Summary {
    /// Whether its replies were checked, and some were wrong beyond doubt.
    pub fn has_wrong_replies(&self) -> bool {
        self.reply_checks.as_ref().is_some_and(|checks| checks.is_wrong)
    }
}

/// What the checks of several runs come to, as a clause. `None` if none was checked.
pub(crate) fn pooled_statement<'a>(
    runs: impl Iterator<Item = &'a crate::Summary>,
) -> Option<String> {
    let all = Vec::from_iter(runs.filter_map(|run| run.reply_checks.as_ref()));
    let sum = |count: fn(&ReplyChecks) -> u64| all.iter().map(|checks| count(checks)).sum();
    let (faults, telling) = (sum(ReplyChecks::faults), sum(|checks| checks.telling));
    let with_code = all.iter().filter_map(|checks| checks.with_code).reduce(|a, b| a + b);
    (!all.is_empty()).then(|| state(faults, telling) + &qualify(faults, with_code, telling))
}

/// The upper limit of a Poisson count, which is a little above the binomial's.
fn rate_bound(faults: u64, replies: u64) -> Option<f64> {
    let counts = ChiSquared::new(2.0 * (faults + 1) as f64).ok().filter(|_| replies > 0)?;
    Some((counts.inverse_cdf(0.95) / 2.0 / replies as f64).min(1.0))
}

fn state(faults: u64, telling: u64) -> String {
    let found = if faults == 0 { "no fault".into() } else { counted(faults, "fault") };
    match rate_bound(faults, telling).map(upper_percent) {
        Some(bound) => format!("{found} in {}: under {bound} at 95% confidence", replies(telling)),
        None if faults == 0 => "no reply that could show a fault".into(),
        None => found,
    }
}

/// A bound that rests on the form of the replies says nothing of whose text they had.
fn qualify(faults: u64, with_code: Option<u64>, telling: u64) -> String {
    let few = with_code.filter(|count| faults == 0 && 2 * count < telling);
    few.map(|count| format!(", but that is of their form, since only {} held a code", whole(count)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use tokendyno_record::ReplyFault;

    use super::*;
    use CheckPurpose::{IdleProbe, IdleSample, Load, Probe, RepeatedProbe};

    /// Each group is a purpose, its number of replies, and how many of them have `kind`.
    fn judge(kind: FaultKind, groups: &[(CheckPurpose, u64, u64)]) -> (ReplyChecks, Verdict) {
        let (mut counter, mut verdict) =
            (Counter::default(), Verdict { passed: true, ..Verdict::default() });
        for &(purpose, all, faulty) in groups {
            for number in 0..all {
                let faults = Vec::from_iter(
                    (number < faulty).then(|| ReplyFault { kind, detail: String::new() }),
                );
                counter.add(
                    CheckedReply {
                        purpose,
                        faults,
                        is_form_judged: true,
                        ..CheckedReply::default()
                    },
                    true,
                );
            }
        }
        (ReplyChecks::of(counter, 0, &mut verdict), verdict)
    }

    #[test]
    fn the_bound_is_three_over_the_number_of_replies() {
        assert_eq!(state(0, 12_000), "no fault in 12,000 replies: under 0.025% at 95% confidence");
        assert_eq!(state(20, 20_000), "20 faults in 20,000 replies: under 0.15% at 95% confidence");
    }

    #[test]
    fn misses_count_only_beside_the_idle_server() {
        for (idle_misses, misses, still_missed, passes, has_caveat) in [
            (0, 0, 0, true, false),
            (0, 20, 0, false, false),
            (0, 20, 20, true, false),
            (0, 20, 14, true, true),
            (0, 3, 0, true, true),
            // A corrupt cache can make the repeated probes miss too.
            (0, 1000, 24, false, false),
            (6, 1900, 0, true, true),
        ] {
            let groups = [
                (IdleProbe, 12, idle_misses),
                (Probe, 2000, misses),
                (RepeatedProbe, misses.min(24), still_missed),
            ];
            let (checks, verdict) = judge(FaultKind::Missed, &groups);
            assert_eq!(
                (verdict.passed, !verdict.caveats.is_empty()),
                (passes, has_caveat),
                "{groups:?}"
            );
            assert_eq!(checks.missed, if idle_misses == 0 { misses } else { 0 });
        }
    }

    #[test]
    fn loops_count_only_beyond_their_idle_rate_and_a_foreign_code_always() {
        let passes = |kind, loaded, idle| {
            judge(kind, &[(Load, 1000, loaded), (IdleSample, 24, idle)]).1.passed
        };
        assert!(passes(FaultKind::Repetition, 300, 7) && !passes(FaultKind::Repetition, 300, 0));
        assert!(!passes(FaultKind::Foreign, 1, 0) && !passes(FaultKind::Foreign, 0, 1));
    }
}
