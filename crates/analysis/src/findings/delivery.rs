//! Findings between the engine and the records: the front end, buffering, pauses, errors and the client.

use serde_json::json;
use tokendyno_record::Cause;

use super::evidence::Evidence;
use super::finding::{Finding, FindingKind};
use super::remedies::{CONTEXT_LENGTH, FRONT_END_WORKERS, STREAM_INTERVAL};
use crate::words::{number, percentage, time};
use crate::{WarningKind, share};

const FRONT_END_SHARE: f64 = 0.15;
const MIN_FRONT_END_MS: f64 = 15.0;
const PAUSE_SHARE: f64 = 0.05;
const MIN_PAUSED_MS: f64 = 400.0;
const BUFFERED_SHARE: f64 = 0.05;
const FAILED_SHARE: f64 = 0.005;

pub(super) fn front_end(run: &Evidence) -> Option<Finding> {
    let (_, outside_ms) =
        run.summary.time_split().into_iter().find(|(part, _)| part.is_outside())?;
    let request_ms = run.request_ms()?;
    (outside_ms >= MIN_FRONT_END_MS.max(FRONT_END_SHARE * request_ms)).then(|| Finding {
        kind: FindingKind::FrontEnd,
        message: format!(
            "{} of a request is spent outside the engine. The client measured {}, and the engine {}.",
            percentage(outside_ms / request_ms), time(request_ms), time(request_ms - outside_ms)
        ),
        evidence: json!({ "outside_ms": outside_ms, "request_ms": request_ms }),
        remedy: format!("Measure the engine without any proxy or router. If the time remains, it goes to tokenizing and HTTP; raise {}.", run.flag(&FRONT_END_WORKERS)),
        share: run.share(outside_ms),
    })
}

pub(super) fn buffering(run: &Evidence) -> Option<Finding> {
    let summary = run.summary;
    let request_ms = run.request_ms().filter(|_| run.has_warning(WarningKind::Buffered))?;
    let whole = share(summary.details.buffered, summary.requests.succeeded)?;
    let in_bursts = summary.client.shared_read_share.filter(|&share| share >= 0.5);
    let (message, held_ms) = if whole >= BUFFERED_SHARE {
        let before_first_token = summary
            .server
            .as_ref()
            .and_then(|server| Some(server.time_ms.queue? + server.time_ms.prefill?));
        let message = format!(
            "{} of the replies arrived in one piece, so their first token waited for their last.",
            percentage(whole)
        );
        (message, whole * (request_ms - before_first_token.unwrap_or(0.0)))
    } else {
        let burst = 1.0 / (1.0 - in_bursts?).max(0.001);
        let interval_ms = burst * summary.latency_ms.itl.as_ref()?.mean;
        (
            format!(
                "Chunks arrived in bursts of about {}, {} apart, rather than one by one.",
                number(burst.round()),
                time(interval_ms)
            ),
            interval_ms,
        )
    };
    let interval =
        STREAM_INTERVAL.of(run.engine).map(|flag| format!(" Without a proxy, lower {flag}."));
    Some(Finding {
        kind: FindingKind::Buffering,
        message,
        evidence: json!({ "whole_replies_share": whole, "shared_read_share": summary.client.shared_read_share, "held_ms": held_ms }),
        remedy: format!(
            "Turn off buffering and compression in any proxy, which in nginx is `proxy_buffering off` and `gzip off`.{}",
            interval.unwrap_or_default()
        ),
        share: run.share(held_ms),
    })
}

pub(super) fn pauses(run: &Evidence) -> Option<Finding> {
    let (streams, request_ms) = (run.streams?, run.request_ms()?);
    let pauses = streams.pauses;
    // A client that stands still sees the same silence.
    let is_the_servers = run.summary.client.longest_pause_ms < Some(pauses.longest_ms / 2.0);
    (is_the_servers && pauses.total_ms >= MIN_PAUSED_MS && streams.paused >= PAUSE_SHARE * request_ms).then(|| {
        let (longest, at) = (time(pauses.longest_ms), pauses.longest_at_s);
        let how_often = match pauses.count {
            1 => format!("once, for {longest}, {at:.1} s into the run"),
            count => format!("{count} times, for up to {longest}; the longest came {at:.1} s into the run"),
        };
        Finding {
            kind: FindingKind::Pauses,
            message: format!("All streams stopped at once {how_often}. No prefill explains that, and it takes {} of a request's time.", percentage((streams.paused / request_ms).min(1.0))),
            evidence: json!({ "count": pauses.count, "total_ms": pauses.total_ms, "longest_ms": pauses.longest_ms, "longest_at_s": at, "paused_ms": streams.paused }),
            remedy: "Look in the server's log at that time for garbage collection, compiling or loading, and check whether its CPU is throttled.".into(),
            share: run.share(streams.paused),
        }
    })
}

pub(super) fn errors(run: &Evidence) -> Option<Finding> {
    let (counts, hung) = (run.summary.requests, &run.summary.details.hung_spans);
    let groups = run.summary.failures.iter().filter(|group| group.cause != Cause::ClientResources);
    let (commonest, failed) = (groups.clone().next()?, groups.map(|group| group.count).sum());
    let failed_share = share(failed, counts.succeeded + counts.failed)?;
    let times =
        run.traffic.failures_s.into_iter().flatten().chain(hung.iter().map(|[since, _]| *since));
    let (from, to) =
        times.fold((f64::MAX, 0.0f64), |(from, to), time| (from.min(time), to.max(time)));
    let when = if to - from < 0.1 {
        format!("{to:.1} s")
    } else {
        format!("between {from:.1} s and {to:.1} s")
    };
    let status = commonest
        .http_status
        .filter(|&status| status != 200)
        .map(|status| format!(" (HTTP {status})"));
    let remedy = match commonest.cause {
        Cause::Overloaded => "The server or a gateway turns requests away. Lower the load, add replicas, or raise its limit on queued requests.".into(),
        Cause::ContextOverflow => format!("Raise {}, or send shorter requests.", run.flag(&CONTEXT_LENGTH)),
        Cause::Timeout => "Look in the server's log for a hang. If it is only slow, lower the load or raise the timeout.".into(),
        _ => "Look in the server's log at that time.".into(),
    };
    (failed_share >= FAILED_SHARE || counts.hung > 0 || failed_share > run.plan.max_failure_rate).then(|| Finding {
        kind: FindingKind::Errors,
        message: format!(
            "{} of the requests failed, {when} into the run. The commonest cause is: {}{}.",
            percentage(failed_share), commonest.cause.label(), status.unwrap_or_default()
        ),
        evidence: json!({ "failed": failed, "hung": counts.hung, "failed_share": failed_share, "first_s": from, "last_s": to, "cause": commonest.cause, "http_status": commonest.http_status }),
        remedy,
        share: failed_share,
    })
}

pub(super) fn client(run: &Evidence) -> Option<Finding> {
    let warning =
        run.summary.warnings.iter().find(|warning| warning.kind == WarningKind::ClientBound)?;
    let (client, counts) = (&run.summary.client, run.summary.requests);
    let send_lag_ms = client.send_lag_ms.as_ref().map_or(0.0, |lag| lag.mean);
    let read_lag_ms = client.worst_read_lag_ms.as_ref().map_or(0.0, |lag| lag.mean);
    let lost = run.summary.failures.iter().filter(|group| group.cause == Cause::ClientResources);
    let shares = [
        Some(run.share(send_lag_ms + read_lag_ms)),
        client.paused_share,
        client.busiest_io_thread_share.filter(|&busy| busy > 0.85),
        share(lost.map(|group| group.count).sum(), counts.issued),
    ];
    Some(Finding {
        kind: FindingKind::Client,
        message: warning.message.clone(),
        evidence: json!({ "send_lag_ms": send_lag_ms, "worst_read_lag_ms": read_lag_ms, "paused_share": client.paused_share, "busiest_io_thread_share": client.busiest_io_thread_share }),
        remedy: warning.remedy.clone(),
        share: shares.into_iter().flatten().fold(0.0, f64::max).min(1.0),
    })
}
