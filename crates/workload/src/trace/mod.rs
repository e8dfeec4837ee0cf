//! Agentic traces: from recorded token counts, block ids and times to plays.

mod blocks;
mod compile;
mod corpus;
mod documents;
mod generate;
mod messages;
mod recording;
mod streams;
mod timing;
mod weka;

use std::sync::Arc;

use tokendyno_plan::Role;
use tokendyno_schedule::Graph;

use self::blocks::BlockIds;
pub use self::corpus::Corpus;
use self::messages::{Layout, MessageTree};
pub use self::recording::Position;
use crate::prompt::Recipe;
use crate::text::Key;

/// One trace, ready to play. Its turns are the nodes of its graph, stream after stream.
pub struct Trace {
    id: String,
    block_size: u32,
    conversations: Vec<String>,
    turns: Vec<Turn>,
    messages: MessageTree,
    graph: Arc<Graph>,
}

pub struct Turn {
    /// 0 is the root.
    pub stream: u32,
    /// Within its stream.
    pub number: u32,
    pub position: Position,
    /// Seconds into the trace.
    pub start: f64,
    /// Numbered in order of first appearance.
    pub model: u32,
    pub input_tokens: u32,
    pub max_tokens: u32,
    /// Leading blocks that an earlier request of the trace also had.
    pub hit_blocks: u32,
    blocks: BlockIds,
    layout: Layout,
}

impl Turn {
    pub fn total_blocks(&self) -> u32 {
        self.blocks.len()
    }
}

impl Trace {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn conversation(&self, stream: u32) -> &str {
        &self.conversations[stream as usize]
    }

    pub fn turns(&self) -> &[Turn] {
        &self.turns
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// The role and the count of tokens of each message of a turn.
    pub fn messages(&self, node: u32) -> Vec<(Role, u32)> {
        let turn = &self.turns[node as usize];
        let mut messages = self.messages.spans(turn.layout);
        let mut left = turn.input_tokens;
        for (_, size) in &mut messages {
            *size *= self.block_size;
            left -= *size;
        }
        // Tokens that fill no block end the last message.
        if let Some((_, tokens)) = messages.last_mut() {
            *tokens += left;
        }
        messages
    }

    pub(crate) fn recipe(&self, node: u32, family: u32) -> Recipe {
        let turn = &self.turns[node as usize];
        let mut blocks =
            turn.blocks.iter().map(|id| (Key::new(family, id as u32), self.block_size));
        let spans = self.messages.spans(turn.layout);
        let covered: u32 = spans.iter().map(|(_, blocks)| blocks * self.block_size).sum();
        let remainder = (Key::new(family, blocks::ID_LIMIT + node), turn.input_tokens - covered);
        let mut recipe = Recipe::default();
        for (index, &(role, count)) in spans.iter().enumerate() {
            let remainder = (index + 1 == spans.len()).then_some(remainder);
            recipe.push_message(role, blocks.by_ref().take(count as usize).chain(remainder));
        }
        recipe
    }
}
