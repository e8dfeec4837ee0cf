//! Asks a task's questions through the usual measurement, and goes on where it was stopped.

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use tokendyno_eval::{Answer, Definition, EvalFolder, Graded, Paper, Protocol, Question, Task};
use tokendyno_plan::{PromptFile, PromptFormat, Workload};
use tokendyno_record::{Cause, Ending, RunDirectory};
use tokendyno_report::counted;

use crate::measure::{self, Measured};
use crate::preflight::{self, Loaded, Order, Ready};
use crate::{output, signals};

pub struct Evaluation {
    pub task: Task,
    pub paper: Paper,
    pub max_tokens: NonZeroU32,
    pub min_score: Option<f64>,
    /// With its model filled in. Its workload is replaced.
    pub order: Order,
}

impl Evaluation {
    /// Runs preflight, and leaves nothing behind.
    pub fn check(&self, loaded: &mut Loaded) -> Result<Ready> {
        let scratch = tempfile::tempdir()?;
        let (_, file) = EvalFolder(scratch.path().into()).next_attempt(&self.paper.questions)?;
        Ok(preflight::prepare_with(&self.order_for(&self.order.out, &file), loaded)?)
    }

    fn order_for(&self, out: &Path, questions: &Path) -> Order {
        let mut order = Order { out: out.into(), overwrite: true, ..self.order.clone() };
        let (format, output_tokens) = (Some(PromptFormat::Custom), Some(self.max_tokens));
        order.plan.workload = Workload::Prompts(PromptFile {
            path: questions.into(),
            format,
            output_tokens,
            in_order: true,
            may_repeat: false,
        });
        order.plan.client.save_replies = true;
        order
    }

    fn definition(&self, simulated: bool) -> Definition {
        let Self { task, paper, order: Order { plan, .. }, .. } = self;
        Definition {
            task: task.name.clone(),
            protocol: task.protocol,
            model: plan.target.models[0].clone(),
            max_tokens: self.max_tokens.get(),
            body: plan.target.extra_body.clone(),
            shots: task.shots,
            rows: paper.rows,
            graders: task.graders.clone(),
            min_score: self.min_score,
            max_failure_rate: plan.max_failure_rate,
            notes: paper.notes.clone(),
            simulated,
            began: jiff::Timestamp::now().as_second(),
        }
    }

    /// `checked` is what [`check`](Self::check) gave.
    pub fn run(&self, checked: &Ready, loaded: &mut Loaded) -> Result<Graded> {
        let (out, mut definition) = (&self.order.out, self.definition(checked.stored.simulated));
        let resumes = EvalFolder::holds_one(out) && !self.order.overwrite;
        RunDirectory::check_vacant(out, self.order.overwrite || resumes)?;
        let (_lock, folder) = (
            tokendyno_files::lock_folder(out, ".eval.lock", "evaluation")?,
            EvalFolder(out.clone()),
        );
        let mut pending = self.paper.questions.clone();
        if resumes && folder.attempts().next().is_some() {
            let earlier = folder.grade()?;
            self.check_same(&earlier, &definition)?;
            definition.began = earlier.definition.began;
            pending = open_questions(earlier.answers, |_| true);
            output::status(&format!(
                "Resuming, with {} left.",
                counted(pending.len() as u64, "question")
            ));
        } else {
            folder.clear()?;
            output::forget_other_results(out, "")?;
        }
        folder.write_definition(&definition)?;
        for round in 0..self.tries() {
            if pending.is_empty() || signals::have_come() {
                break;
            }
            if round > 0 {
                output::status(&format!(
                    "Asking {} again, after failed requests.",
                    counted(pending.len() as u64, "question")
                ));
            }
            let (place, file) = folder.next_attempt(&pending)?;
            let order = Order {
                announces: round == 0 && self.order.announces,
                ..self.order_for(&place, &file)
            };
            let Measured { run, trouble } =
                measure::measure(&order, preflight::prepare_again(&order, checked, loaded)?)?;
            trouble.iter().for_each(output::error);
            let goes_on =
                output::summarize(&run)?.ending == Some(Ending::Completed) && trouble.is_none();
            pending = open_questions(folder.answers()?, |answer| {
                goes_on && self.is_worth_repeating(answer)
            });
        }
        let graded = folder.grade()?;
        folder.write_grades(&graded).map(|()| graded)
    }

    /// As often as the protocol's own tool tries.
    fn tries(&self) -> u32 {
        match self.task.protocol {
            Protocol::Aisbench => 2,
            Protocol::Tokendyno | Protocol::LmEval => 3,
            Protocol::Inferencex => 5,
        }
    }

    fn is_worth_repeating(&self, answer: &Answer) -> bool {
        match answer.record.as_ref().and_then(|own| own.reply.http_status) {
            _ if answer.failure().is_some_and(|own| own.cause == Cause::ContextOverflow) => false,
            None | Some(200..300) => true,
            Some(status) => {
                self.task.protocol != Protocol::Aisbench && (status == 429 || status >= 500)
            }
        }
    }

    /// Grading and limits may change, since answers do not depend on them.
    fn check_same(&self, earlier: &Graded, now: &Definition) -> Result<()> {
        let asked = |own: &Definition, questions: usize| {
            json!({
                "task": own.task,
                "protocol": own.protocol,
                "model": own.model,
                "max_tokens": own.max_tokens,
                "extra_body": own.body,
                "questions": questions,
            })
        };
        let mut changes = tokendyno_plan::differences(
            &asked(&earlier.definition, earlier.answers.len()),
            &asked(now, self.paper.questions.len()),
        );
        let other = earlier
            .answers
            .iter()
            .zip(&self.paper.questions)
            .find(|(answer, question)| answer.question != **question);
        changes.extend(
            other.map(|(_, question)| {
                format!("row {} has another prompt or answer", question.id + 1)
            }),
        );
        ensure!(
            changes.is_empty(),
            "{} holds another evaluation:\n  {}\nundo that, choose another --out, or add --overwrite",
            self.order.out.display(),
            changes.join("\n  ")
        );
        Ok(())
    }
}

fn open_questions(answers: Vec<Answer>, is_wanted: impl Fn(&Answer) -> bool) -> Vec<Question> {
    let open = answers.into_iter().filter(|answer| {
        (answer.record.is_none() || answer.failure().is_some()) && is_wanted(answer)
    });
    open.map(|answer| answer.question).collect()
}
