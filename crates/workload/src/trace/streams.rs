//! Splits one agent's requests into conversations, by how their prompts extend each other.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::blocks::SeenBlocks;
use super::recording::{EPSILON_SECONDS, Request};

/// A first request with no more output than this, and a prompt of its own, only names the session.
const TITLE_MAX_OUTPUT_TOKENS: u32 = 64;
/// After this long, a fork continues its source only if it keeps at least half of it.
const COMPACTION_MAX_GAP_SECONDS: f64 = 3600.0;

/// Requests that follow each other, as indices into the agent's.
#[derive(Default)]
pub(super) struct Chain {
    pub requests: Vec<usize>,
    pub fork: Option<Fork>,
    /// The first request of the conversation proper that has block ids.
    pub opening: usize,
    /// The last request that has block ids.
    tail: Option<usize>,
}

/// The request whose prompt a chain's first one starts like, and for how many blocks.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    pub source: usize,
    depth: u32,
}

/// The main chain, then the others by their start. `requests` is not empty.
pub(super) fn split(requests: &[Request]) -> Vec<Chain> {
    let by_time = |a: &usize, b: &usize| requests[*a].by_time(&requests[*b]);
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by(by_time);
    let aside = is_preamble(requests, &order).then(|| order.remove(0));

    let mut chains = vec![Chain::default()];
    order.into_iter().for_each(|index| place(requests, index, &mut chains));
    join_compactions(requests, &mut chains);
    chains.retain(|chain| !chain.requests.is_empty());
    chains[0].requests.extend(aside);
    // Besides that one, requests without ids can be later than a compaction that followed them.
    chains[0].requests.sort_by(by_time);
    chains
}

/// Whether the first request has nothing to do with the conversation that follows.
fn is_preamble(requests: &[Request], order: &[usize]) -> bool {
    let first = &requests[order[0]];
    let others = || order[1..].iter().map(|&index| &requests[index].blocks);
    let recurs = || {
        let mut own = SeenBlocks::default();
        own.insert(&first.blocks);
        others().any(|blocks| own.has_any(blocks))
    };
    order.len() > 1
        && !first.blocks.is_empty()
        && others().all(|blocks| first.blocks.shared(blocks) == 0)
        && (first.output_tokens <= TITLE_MAX_OUTPUT_TOKENS || !recurs())
}

fn can_follow(earlier: &Request, later: &Request) -> bool {
    earlier.model == later.model && earlier.end() <= later.start + EPSILON_SECONDS
}

fn place(requests: &[Request], index: usize, chains: &mut Vec<Chain>) {
    let request = &requests[index];
    let tails = || {
        let tails = chains.iter().enumerate().filter_map(|(at, chain)| Some((at, chain.tail?)));
        tails.map(|(at, tail)| (at, tail, requests[tail].blocks.shared(&request.blocks)))
    };
    let extended = if request.blocks.is_empty() || chains[0].tail.is_none() {
        Some(0)
    } else {
        tails()
            .filter(|&(_, tail, shared)| shared == requests[tail].blocks.len())
            .filter(|&(_, tail, _)| can_follow(&requests[tail], request))
            .max_by_key(|&(at, _, shared)| (shared, Reverse(at)))
            .map(|(at, ..)| at)
    };
    let at = extended.unwrap_or(chains.len());
    if extended.is_none() {
        let fork = tails()
            .filter(|&(.., shared)| shared > 0)
            .max_by_key(|&(at, tail, shared)| (shared, requests[tail].blocks.len(), Reverse(at)))
            .map(|(_, source, depth)| Fork { source, depth });
        chains.push(Chain { fork, ..Chain::default() });
    }
    let chain = &mut chains[at];
    chain.requests.push(index);
    if !request.blocks.is_empty() && chain.tail.replace(index).is_none() {
        chain.opening = index;
    }
}

/// A fork from a request that nothing else continues is that conversation, with its history cut.
fn join_compactions(requests: &[Request], chains: &mut [Chain]) {
    let mut sources: BTreeSet<usize> =
        chains.iter().filter_map(|chain| Some(chain.fork?.source)).collect();
    while let Some(source) = sources.pop_first() {
        let Some(owner) = chains.iter().position(|chain| chain.tail == Some(source)) else {
            continue;
        };
        let forks: Vec<(usize, u32)> = (chains.iter().enumerate())
            .filter_map(|(at, chain)| {
                Some((at, chain.fork.filter(|fork| fork.source == source)?.depth))
            })
            .filter(|&(at, _)| at != owner)
            .collect();
        let continues = |&&(at, depth): &&(usize, u32)| {
            let (source, first) = (&requests[source], &requests[chains[at].requests[0]]);
            let is_late = first.start - source.end() > COMPACTION_MAX_GAP_SECONDS;
            can_follow(source, first) && !(is_late && 2 * depth < source.blocks.len())
        };
        let heir = forks.iter().filter(continues).max_by_key(|&&(at, depth)| (depth, Reverse(at)));
        let Some(&(heir, _)) = heir else { continue };

        let joined = std::mem::take(&mut chains[heir]);
        let tail = joined.tail.expect("a fork has block ids");
        chains[owner].requests.extend(joined.requests);
        chains[owner].tail = Some(tail);
        for &(at, _) in forks.iter().filter(|&&(at, _)| at != heir) {
            let depth = requests[tail].blocks.shared(&requests[chains[at].requests[0]].blocks);
            if depth > 0 {
                chains[at].fork = Some(Fork { source: tail, depth });
                sources.insert(tail);
            }
        }
    }
}
