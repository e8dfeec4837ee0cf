//! Turns a recording into streams, and those into a trace that can be played.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokendyno_plan::Replay;
use tokendyno_schedule::Graph;

use super::blocks::SeenBlocks;
use super::messages::{MessageTree, Source};
use super::recording::{Agent, Position, Recording, Request};
use super::root_turns::RootTurns;
use super::streams::{self, Chain};
use super::{Trace, Turn, timing};

pub(super) struct Compiled {
    pub trace: Trace,
    pub dropped_subagents: usize,
}

/// One conversation of a trace.
pub(super) struct Stream<'a> {
    conversation: String,
    pub requests: Vec<&'a Request>,
    pub first_node: u32,
    /// Where its subagent is listed. Absent for the root and the other top-level streams.
    pub subagent: Option<u32>,
    /// Absent for the root.
    pub spawn: Option<Spawn>,
    system_tokens: u32,
    /// The request whose messages its first turn may copy.
    source: Option<&'a Request>,
}

/// How a child hangs on the root.
#[derive(Clone, Copy)]
pub(super) struct Spawn {
    pub turn: u32,
    /// Absent if it runs in the background.
    pub join_turn: Option<u32>,
    pub start: f64,
}

pub(super) fn compile(
    recording: &Recording,
    replay: &Replay,
    on_schedule: bool,
) -> Result<Compiled, String> {
    let (streams, dropped_subagents) = find_streams(recording);
    let mut messages = MessageTree::default();
    let mut turns: Vec<Turn> = Vec::new();
    let mut laid_out = BTreeMap::new();
    for (index, stream) in (0..).zip(&streams) {
        let source = stream.source.and_then(|request| {
            Some(Source { request, layout: *laid_out.get(&request.position)? })
        });
        let layouts = messages.add_stream(
            &stream.requests,
            recording.block_size,
            stream.system_tokens,
            source,
        );
        laid_out
            .extend(stream.requests.iter().map(|request| request.position).zip(layouts.clone()));
        let max_output =
            replay.max_output.filter(|_| stream.subagent.is_none()).map_or(u32::MAX, u32::from);
        turns.extend((0..).zip(&stream.requests).zip(layouts).map(
            |((number, request), layout)| Turn {
                stream: index,
                number,
                position: request.position,
                start: request.start,
                model: request.model,
                input_tokens: request.input_tokens,
                max_tokens: request.output_tokens.clamp(1, max_output),
                shared_blocks: number.checked_sub(1).map_or(0, |before: u32| {
                    request.blocks.shared(&stream.requests[before as usize].blocks)
                }),
                hit_blocks: 0,
                blocks: request.blocks.clone(),
                layout,
            },
        ));
    }
    count_hits(&mut turns);
    let edges = timing::edges(&streams, replay, on_schedule);
    let graph = Graph::new(turns.len() as u32, edges).map_err(|cycle| {
        let position = turns[cycle.node as usize].position;
        format!("{position}.t: it would wait for a request that waits for it; list the requests in order of t")
    })?;
    let outline = |stream: &Stream| tokendyno_schedule::Stream {
        nodes: stream.first_node..stream.first_node + stream.requests.len() as u32,
        spawned_by: stream.spawn.map(|spawn| spawn.turn),
    };
    let recorded = turns.iter().map(|turn| Duration::from_secs_f64(turn.start));
    let graph = graph.recorded_as(streams.iter().map(outline).collect(), recorded.collect());
    let trace = Trace {
        id: recording.id.clone(),
        block_size: recording.block_size,
        conversations: streams.into_iter().map(|stream| stream.conversation).collect(),
        turns,
        messages,
        graph: Arc::new(graph),
    };
    Ok(Compiled { trace, dropped_subagents })
}

/// The root, each subagent's streams, then the other top-level ones; and the subagents left out.
fn find_streams(recording: &Recording) -> (Vec<Stream<'_>>, usize) {
    let mut extras = agent_streams(&recording.main, recording.block_size, &recording.id, "::");
    let mut root = extras.remove(0);
    if extras.is_empty() {
        // aiperf sorts by time only where it splits.
        root.requests.sort_by_key(|request| request.position);
    }
    let root_turns = RootTurns::new(&root.requests);

    let (mut children, mut dropped) = (Vec::new(), 0);
    for subagent in
        recording.subagents.iter().filter(|subagent| !subagent.agent.requests.is_empty())
    {
        let Some(turn) = root_turns.spawning(subagent.outer) else {
            dropped += 1;
            continue;
        };
        let name = format!("{}::sa:{}", recording.id, subagent.id);
        let mut streams = agent_streams(&subagent.agent, recording.block_size, &name, ":");
        streams[0].source = Some(root.requests[turn as usize]);
        let join_turn = root_turns.joining(subagent.outer, subagent.end());
        let spawn = Some(Spawn { turn, join_turn, start: subagent.start });
        let subagent = Some(subagent.outer);
        children.extend(streams.into_iter().map(|stream| Stream { subagent, spawn, ..stream }));
    }
    for extra in &mut extras {
        let Request { position: Position { outer, .. }, start, .. } = *extra.requests[0];
        let end = extra.requests.iter().map(|request| request.end()).fold(start, f64::max);
        let turn = root_turns.spawning(outer).unwrap_or(0);
        extra.spawn = Some(Spawn { turn, join_turn: root_turns.joining(outer, end), start });
    }

    let mut streams: Vec<Stream> = [root].into_iter().chain(children).chain(extras).collect();
    let mut nodes = 0;
    for stream in &mut streams {
        stream.first_node = nodes;
        nodes += stream.requests.len() as u32;
    }
    (streams, dropped)
}

/// An agent's main stream, called `name`, and then its others.
fn agent_streams<'a>(
    agent: &'a Agent,
    block_size: u32,
    name: &str,
    separator: &str,
) -> Vec<Stream<'a>> {
    let chains = streams::split(&agent.requests);
    let system_blocks = agent.system_tokens.div_ceil(block_size);
    let main_opening = &agent.requests[chains[0].opening].blocks;
    let stream = |(index, chain): (usize, &Chain)| {
        let requests: Vec<_> = chain.requests.iter().map(|&at| &agent.requests[at]).collect();
        let has_system = index == 0 || requests[0].blocks.shared(main_opening) >= system_blocks;
        Stream {
            conversation: match index {
                0 => name.into(),
                _ => format!("{name}{separator}fa:{:03}", index - 1),
            },
            requests,
            first_node: 0,
            subagent: None,
            spawn: None,
            system_tokens: if has_system { agent.system_tokens } else { 0 },
            source: chain.fork.map(|source| &agent.requests[source]),
        }
    };
    chains.iter().enumerate().map(stream).collect()
}

/// Plays the trace against a cache that never evicts.
fn count_hits(turns: &mut [Turn]) {
    let mut by_time: Vec<&mut Turn> = turns.iter_mut().collect();
    by_time
        .sort_by(|a, b| a.start.total_cmp(&b.start).then(a.position.outer.cmp(&b.position.outer)));
    let mut seen = SeenBlocks::default();
    for turn in by_time {
        turn.hit_blocks = seen.leading(&turn.blocks);
        seen.insert(&turn.blocks);
    }
}
