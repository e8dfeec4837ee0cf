//! Preflight for classes. Each load of a mix is checked as if it ran alone.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tokendyno_plan::{MAX_CLASSES, Plan, Seconds, Secrets, TraceFormat, Workload};
use tokendyno_record::{Check, CheckStatus, ClassLoad, StoredPlan, Subject};
use tokendyno_workload::Dataset;

use super::checker::Checker;
use super::{FileCache, Load, Ready, check_all, machine, plans, with_checks};
use crate::checklist::Checklist;
use crate::spec::RunSpec;

fn secrets_of(plan: &Plan, class: &str, shared: &Secrets) -> Result<Secrets> {
    let lines = plan.classes[class].header_lines(|name| std::env::var(name).ok());
    Ok(lines.and_then(|lines| shared.with_headers(&lines))?)
}

/// For each class that has no load of its own, and has headers.
pub(super) fn secrets_of_rows(plan: &Plan, shared: &Secrets) -> Result<Vec<(String, Secrets)>> {
    let with_headers = plan.classes.iter().filter(|(_, class)| !class.headers.is_empty());
    let of = |name| secrets_of(plan, name, shared).with_context(|| format!("class {name}"));
    with_headers.map(|(name, _)| Ok((name.clone(), of(name)?))).collect()
}

/// Lists the classes that rows name. One that the plan lists and no row names would have its SLO go untested.
pub(super) fn add_those_of_rows<'a>(
    plan: &mut Plan,
    datasets: impl IntoIterator<Item = &'a Dataset>,
) -> Result<()> {
    let logs = datasets.into_iter().filter_map(Dataset::log);
    let named = BTreeSet::from_iter(logs.flat_map(|log| log.classes()));
    let has_load_off = plan.classes.values().any(|class| class.is_off);
    for (name, _) in plan.classes.iter().filter(|(_, class)| !class.is_load() && !has_load_off) {
        ensure!(
            named.contains(name.as_str()),
            "the class {name:?} has no load of its own, and no row names it; give it a workload or a rate, or use one of the rows' names: {named:?}"
        );
    }
    named.iter().for_each(|&name| _ = plan.classes.entry(name.into()).or_default());
    ensure!(
        plan.classes.len() <= MAX_CLASSES,
        "the plan and its rows have over {MAX_CLASSES} classes; name fewer"
    );
    Ok(())
}

pub(super) fn check_mix(
    mut checker: Checker,
    spec: &RunSpec,
    mut plan: Plan,
    cache: &mut FileCache,
) -> Result<Ready, Checklist> {
    if spec.scenario.is_some() {
        checker.add(
            Subject::Plan,
            CheckStatus::Failed,
            "a scenario has one load, and this plan has classes; leave out one of them",
        );
        return Err(checker.list);
    }
    let (mut parts, mut lists) = (Vec::<Ready>::new(), Vec::new());
    for (name, _) in spec.plan.loads() {
        let alone = Checker { is_quiet: true, class: Some(name), ..Checker::new(checker.context) };
        let checked = spec_of(spec, &plan, name)
            .map_err(|error| Checklist::failure(Subject::Plan, &error))
            .and_then(|spec| check_all(alone, &spec, cache));
        let list = checked.map_or_else(
            |Checklist(list)| list,
            |ready| {
                plan.tokenizer = ready.stored.plan.tokenizer.clone();
                parts.push(ready);
                parts[parts.len() - 1].stored.checks.clone()
            },
        );
        // Each class would wait as long for a server that is down.
        let is_down = list
            .iter()
            .any(|check| (check.subject, check.status) == (Subject::Server, CheckStatus::Failed));
        lists.push((name, list));
        if is_down {
            break;
        }
    }
    add_checks(&lists, &mut checker);
    if checker.list.has_failed() {
        return Err(checker.list);
    }
    let datasets = parts.iter().map(|part| part.generator().dataset());
    checker.require(Subject::Plan, add_those_of_rows(&mut plan, datasets));
    let ready = joined(plan, parts);
    checker.require(Subject::OpenFiles, machine::descriptors(&ready.stored.pooled().plan));
    match checker.list.has_failed() {
        true => Err(checker.list),
        false => Ok(Ready { stored: with_checks(ready.stored, checker.list), ..ready }),
    }
}

fn spec_of(spec: &RunSpec, whole: &Plan, name: &str) -> Result<RunSpec> {
    let (class, mut plan) =
        (&whole.classes[name], whole.of_class(name).context("the class is in the plan")?);
    plan.stop.duration.get_or_insert(plans::DEFAULT_DURATION);
    // One class must not skip its idle time while another runs.
    if let Workload::Traces { replay, .. } = &mut plan.workload {
        replay.system_idle_cap = None;
    }
    Ok(RunSpec {
        salt: spec.salt.map(|salt| salt ^ plan.seed),
        plan,
        secrets: secrets_of(whole, name, &spec.secrets)?,
        notes: Vec::new(),
        earlier: None,
        timestamped_formats: if class.pacing.is_none() { TraceFormat::LOGS } else { &[] },
        timestamped_concurrency: None,
        ..spec.clone()
    })
}

/// What is true of every class is said once, and the rest under its class's name.
fn add_checks(lists: &[(&str, Vec<Check>)], checker: &mut Checker) {
    for (place, (name, list)) in lists.iter().enumerate() {
        for check @ Check { subject, status, detail } in list {
            let is_of_server = *status == CheckStatus::Passed
                && !matches!(
                    subject,
                    Subject::Dataset | Subject::Context | Subject::Model | Subject::Replies
                );
            match is_of_server || lists.iter().all(|(_, other)| other.contains(check)) {
                true if place == 0 => checker.add(*subject, *status, detail),
                true => {}
                false => checker.add(*subject, *status, format!("class {name}: {detail}")),
            }
        }
    }
}

/// Without a duration, a mix lasts as long as the longest of its schedules.
fn joined(mut plan: Plan, parts: Vec<Ready>) -> Ready {
    let schedule = |Load { plan, generator, .. }: &Load| {
        let span = generator.dataset().log().filter(|_| plan.is_on_schedule())?.span()?;
        Seconds::try_from(
            (span.div_f64(plan.log.speed.unwrap_or(1.0)) + Duration::from_millis(1)).as_secs_f64(),
        )
        .ok()
    };
    let longest =
        parts.iter().filter_map(|part| schedule(&part.loads[0])).max_by_key(|time| time.get());
    plan.stop.duration = plan.stop.duration.or(longest).or(Some(plans::DEFAULT_DURATION));
    let (first, endpoints, began) =
        (parts[0].stored.clone(), parts[0].endpoints.clone(), parts[0].began);
    let image_tokens = parts.iter().find_map(|part| part.stored.image_tokens);
    let (mut loads, mut stored_loads) = (Vec::new(), Vec::new());
    for Ready { stored, loads: own, .. } in parts {
        for mut load in own {
            load.plan.stop.duration = plan.stop.duration;
            load.plan.classes = plan.classes.clone();
            load.plan.classes.retain(|_, class| !class.is_load());
            let class = load.class.clone().unwrap_or_default();
            stored_loads.push(ClassLoad {
                class,
                plan: load.plan.clone(),
                dataset: stored.dataset.clone(),
            });
            loads.push(load);
        }
    }
    let stored = StoredPlan { plan, dataset: None, loads: stored_loads, image_tokens, ..first };
    Ready { stored, loads, endpoints, began, speed: None }
}
