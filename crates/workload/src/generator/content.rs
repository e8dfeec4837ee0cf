//! What a request sends: its text, its images and the fields of its row.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokendyno_plan::{Api, CacheBust, Role, TraceFormat};
use tokendyno_schedule::RequestId;

use super::{RequestGenerator, RequestInfo, SessionSpec};
use crate::planting::Question;
use crate::prompt::{Marker, Recipe};
use crate::prompt_file::Entry;
use crate::synthetic::SyntheticSession;
use crate::text::Key;
use crate::{Dataset, Error, ImageUrl, Outline, Prompt};

/// Keys from this on name the warm-up's extra prompts. Its low bits, which choose the first words,
/// are far from those of the first prompts.
const FIRST_WARMUP_KEY: u64 = (1 << 47) + 50_021;

impl RequestGenerator {
    /// Builds a request's text. For the completions API, the messages are joined into one.
    pub fn prompt(&self, request: RequestId, api: Api) -> Result<Prompt, Error> {
        Ok(self.write(request, api, None)?.0)
    }

    /// The same prompt with a question at its end, and the answer. `None` if it holds no code.
    pub fn with_question(
        &self,
        request: RequestId,
        api: Api,
        question: Question,
    ) -> Result<Option<(Prompt, String)>, Error> {
        let (prompt, code) = self.write(request, api, Some(question))?;
        Ok(code.map(|code| (prompt, code)))
    }

    /// What recognises the codes in its prompts, if they can have any.
    pub fn codes(&self) -> Option<crate::Codes> {
        self.planting.as_ref().map(|planting| planting.codes)
    }

    fn write(
        &self,
        request: RequestId,
        api: Api,
        question: Option<Question>,
    ) -> Result<(Prompt, Option<String>), Error> {
        let (mut recipe, marker) = self.recipe(request);
        // A probe before the load must not put a shared prefix into the cache.
        if question.is_some_and(|asked| asked.is_idle) {
            recipe.salt(!self.salt);
        }
        let code = match &self.planting {
            Some(planting) => {
                planting.plant(&mut recipe, request.session, question, self.pool.tokenizer())?
            }
            None => None,
        };
        let mut prompt =
            self.framer.frame(recipe.write(&self.pool, api, marker)?, self.pool.tokenizer())?;
        // The user's messages of a chat are every other one, up to the last.
        let last = prompt.escaped_messages().len().saturating_sub(1);
        for turn in 0..=request.node {
            let urls = match self.spec(request.session) {
                SessionSpec::Warmup => Vec::from_iter(self.images.of_message(!request.session)),
                // Text may repeat by a replaced tool's default, and images must not.
                SessionSpec::Prompt(chat) => {
                    let number = self.number(request.session).unwrap_or_default();
                    self.images
                        .of_message(SyntheticSession { number, ..chat }.serial(turn))
                        .collect()
                }
                SessionSpec::Listed(entry) => {
                    entry.turn(turn).images.iter().cloned().map(ImageUrl::whole).collect()
                }
                SessionSpec::Trace { .. } | SessionSpec::Log { .. } => break,
            };
            prompt.images.extend(
                urls.into_iter().map(|url| (last - 2 * (request.node - turn) as usize, url)),
            );
        }
        Ok((prompt, code))
    }

    /// About the bytes of a request's body.
    pub fn bytes_of(&self, request: RequestId, info: &RequestInfo) -> usize {
        let texts = self.batch.map_or(1, |(api, batch)| batch.size(api)) as usize;
        let images = match self.spec(request.session) {
            SessionSpec::Listed(entry) => entry.images.iter().map(|url| url.len()).sum(),
            _ => self.images.bytes_of_message(),
        };
        texts * self.pool.bytes_for(info.input_tokens) + images
    }

    /// An image for preflight, if the workload has any. It is never one of the user's, which the server would cache.
    pub fn probe_image(&self) -> Option<ImageUrl> {
        let has_own = matches!(&*self.dataset, Dataset::Prompts(list) if list.entries.iter().any(|entry| !entry.images.is_empty()))
            || self.dataset.verbatim().iter().any(|row| crate::images_among(&row.fields) > 0);
        self.images.probe().or_else(|| has_own.then(|| self.images.stand_in()))
    }

    /// What the user should know of its images.
    pub fn notes(&self) -> &[String] {
        &self.images.notes
    }

    /// A request's length and what it shares with others. This is much cheaper than its text.
    pub fn outline(&self, request: RequestId) -> Result<Outline, Error> {
        let (recipe, marker) = self.recipe(request);
        let mut outline = recipe.outline(&self.pool, marker)?;
        if let (0, Some(fields)) = (outline.tokens(), self.fields(request)) {
            crate::texts_of(&fields)
                .try_for_each(|text| outline.push_text(text, self.pool.tokenizer()))?;
        }
        Ok(outline)
    }

    /// The fields of a request's body that come from the user's file, which may include its messages.
    pub fn fields(&self, request: RequestId) -> Option<Cow<'_, Map<String, Value>>> {
        let (verbatim, messages) = match self.spec(request.session) {
            SessionSpec::Listed(entry) => (&entry.verbatim, None),
            SessionSpec::Log { session, pass, .. } => {
                let row = &session.rows[request.node as usize];
                // MLPerf's salt is the same in every run, which the points of a sweep cannot afford.
                let run = if self.salts_text { format!(" {}", self.salt) } else { String::new() };
                let salt =
                    (self.is_mlperf() && !self.omits_salts).then(|| format!("{}{run}", pass + 1));
                (&row.verbatim, row.shared_messages(salt.as_deref()))
            }
            _ => return None,
        };
        let mut fields = verbatim.as_ref().map(|verbatim| Cow::Borrowed(&verbatim.fields));
        if let Some(messages) = messages {
            fields.get_or_insert_default().to_mut().insert("messages".into(), messages.into());
        }
        let has_own_text = self
            .dataset
            .log()
            .is_some_and(|log| matches!(log.format, TraceFormat::Bodies | TraceFormat::Otel));
        if let Some(fields) = fields.as_mut().filter(|_| self.salts_text && has_own_text) {
            crate::body::mark(fields.to_mut(), &format!("[rid:{:012x}]\n\n", self.salt >> 16));
        }
        fields
    }

    fn recipe(&self, request: RequestId) -> (Recipe, Option<Marker>) {
        let reply = |node| self.replies.get(RequestId { node, ..request });
        let mut plain = Recipe::default();
        let mut recipe = match self.spec(request.session) {
            SessionSpec::Warmup => {
                let texts = self.batch.map_or(1, |(api, batch)| {
                    u64::from(batch.size(api)) + u64::from(api == Api::Rerank)
                });
                for serial in request.session * texts..(request.session + 1) * texts {
                    plain.push_message(
                        Role::User,
                        [(Key::serial(FIRST_WARMUP_KEY + serial), self.info(request).input_tokens)],
                    );
                }
                plain
            }
            SessionSpec::Listed(first) => {
                for turn in 0..=request.node {
                    let entry = first.turn(turn);
                    let batched = self.later_in_batch(request.session);
                    let messages =
                        std::iter::once(entry).chain(batched).flat_map(|entry| &entry.messages);
                    messages.for_each(|(role, text)| plain.push_literal(*role, Arc::clone(text)));
                    if turn < request.node {
                        let serial = request.session << 16 | u64::from(turn);
                        self.replies.push_reply(
                            RequestId { node: turn, ..request },
                            serial,
                            entry.output_tokens,
                            &mut plain,
                        );
                    }
                }
                plain
            }
            SessionSpec::Prompt(chat) => {
                let prefix = if chat.settings.prefix_tokens > 0 {
                    self.sampler.of(chat.number).0
                } else {
                    0
                };
                match self.batch {
                    Some((api, batch)) => chat.batch(api, batch, prefix),
                    None => chat.chat(request, prefix, &self.replies),
                }
            }
            SessionSpec::Trace { trace, family, .. } => {
                trace.recipe(request.node, family, self.replay.live_replies.then_some(&reply))
            }
            SessionSpec::Log { log, session, .. } => log.recipe(session, request, &self.replies),
        };
        // The user's text gets one marker for the whole run, so that its shared prefixes stay
        // shared.
        let run_marker = (self.salts_text && recipe.salt(self.salt))
            .then(|| Marker::new(CacheBust::SystemPrefix, self.salt))
            .flatten();
        let marker =
            Marker::new(self.replay.cache_bust, self.hash(b'm', request.session, 0) as u64)
                .or(run_marker);
        (recipe, marker)
    }

    /// The rows after the first of a session's batch. The last batch of a file that is sent once may be short.
    fn later_in_batch(&self, session: u64) -> impl Iterator<Item = &Entry> {
        let (size, number) = (self.rows_in_batch(), self.number(session).unwrap_or_default());
        (number * size + 1..(number + 1) * size).filter_map(|place| {
            let (Dataset::Prompts(list), (index, pass)) = (&*self.dataset, self.sampler.of(place))
            else {
                return None;
            };
            (pass == 0 || list.settings.may_repeat).then(|| &list.entries[index])
        })
    }

    /// A preflight prompt of about `tokens`, which shares no prefix with any run's. It asks for a
    /// short reply, which only `ignore_eos` makes long.
    pub fn probe(&self, tokens: u32) -> Result<Prompt, Error> {
        let mut recipe = Recipe::default();
        recipe.push_message(Role::User, [(Key::serial(self.hash(b'p', 0, tokens) as u64), tokens)]);
        let text: String = recipe
            .write(&self.pool, Api::Chat, None)?
            .messages()
            .map(|(_, text)| text + "\n\nSay only OK.")
            .collect();
        let tokenizer = self.pool.tokenizer();
        self.framer.frame(Prompt::of_text(&text, tokenizer.count(&text)? as u32), tokenizer)
    }
}
