use std::sync::Arc;
use std::time::Duration;

use crate::{Anchor, Graph};

/// One pass over a graph. Its times are on the scheduler's timer clock.
pub(crate) struct Play {
    pub lane: u32,
    pub in_flight: u32,
    /// When the play's idle cap runs out, on the run's clock.
    pub idle_deadline: Option<Duration>,
    graph: Arc<Graph>,
    nodes: Vec<Node>,
    unfinished: u32,
}

#[derive(Clone, Copy)]
struct Node {
    /// The latest of the edges that are settled so far.
    due: Duration,
    unsettled_edges: u32,
    /// Edges from requests that are not even sent.
    distant_edges: u32,
    sent: bool,
}

impl Play {
    /// Starts a play, and calls `arm` with each request that waits for nothing.
    pub fn start(
        graph: Arc<Graph>,
        lane: u32,
        at: Duration,
        mut arm: impl FnMut(u32, Duration),
    ) -> Self {
        graph.roots().for_each(|node| arm(node, at));
        let nodes = graph.incoming().iter().map(|incoming| Node {
            due: at,
            unsettled_edges: incoming.edges,
            distant_edges: incoming.edges,
            sent: false,
        });
        let (nodes, unfinished) = (nodes.collect(), graph.requests());
        Self { lane, in_flight: 0, idle_deadline: None, graph, nodes, unfinished }
    }

    pub fn is_over(&self) -> bool {
        self.unfinished == 0
    }

    /// Calls `imminent` with each request that may now fall due with less notice than `lead`.
    pub fn sent(&mut self, node: u32, lead: Duration, mut imminent: impl FnMut(u32)) {
        self.nodes[node as usize].sent = true;
        self.in_flight += 1;
        for edge in self.graph.edges_from(node) {
            let next = &mut self.nodes[edge.to as usize];
            next.distant_edges -= 1;
            let longest_delay = self.graph.incoming()[edge.to as usize].longest_delay;
            if next.distant_edges == 0 && longest_delay < lead {
                imminent(edge.to);
            }
        }
    }

    pub fn ended(&mut self) {
        self.in_flight -= 1;
        self.unfinished -= 1;
    }

    /// Settles the edges from one moment of `node`, and calls `arm` with each request so freed.
    pub fn settle(
        &mut self,
        node: u32,
        anchor: Anchor,
        at: Duration,
        mut arm: impl FnMut(u32, Duration),
    ) {
        for edge in self.graph.edges_from(node).iter().filter(|edge| edge.anchor == anchor) {
            let next = &mut self.nodes[edge.to as usize];
            next.due = next.due.max(at + edge.delay);
            next.unsettled_edges -= 1;
            if next.unsettled_edges == 0 {
                arm(edge.to, next.due);
            }
        }
    }

    /// The requests that wait for their time alone.
    pub fn armed(&self) -> impl Iterator<Item = (u32, Duration)> {
        let armed = |node: &Node| node.unsettled_edges == 0 && !node.sent;
        (0..).zip(&self.nodes).filter(move |(_, node)| armed(node)).map(|(at, node)| (at, node.due))
    }

    /// Moves every delay that has begun, those of blocked requests too.
    pub fn move_up(&mut self, by: Duration) {
        for node in &mut self.nodes {
            node.due = node.due.saturating_sub(by);
        }
    }
}
