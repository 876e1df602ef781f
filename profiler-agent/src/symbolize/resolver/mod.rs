//! The worker's side: answers from the files that the agent has handed over.

mod code;
mod dwarf;
mod gather;
mod mapped;
mod module;
mod probes;

use std::fs::File;

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::Serialize;

use super::Contents;
use super::planner::{Inlined, Plan};
use super::question::{ModuleKey, Named, Question, TailCalls, Verdict, Wanted};
use code::CodeAnswer;
use dwarf::InflatedCache;
use mapped::Opened;
use module::Module;

#[derive(Default)]
pub struct Resolvers {
    modules: HashMap<ModuleKey, Module>,
    inflated: InflatedCache,
}

/// Sent as the value inside it, whose type the question implies.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Done(()),
    Id(Option<Vec<u8>>),
    Wanted(Option<Wanted>),
    Verdict(Verdict),
    Names(Vec<Named>),
    TailCalls(Option<TailCalls>),
    Contents(Contents),
    Plan(Plan),
    Inlined(Inlined),
    Landing(bool),
    Code(CodeAnswer),
}

impl Resolvers {
    pub fn answer(&mut self, question: Question, files: Vec<File>) -> Result<Answer> {
        let file = files.into_iter().next();
        let Self { modules, inflated } = self;
        Ok(match question {
            Question::Identify => {
                let file = file.and_then(Opened::parse);
                Answer::Id(file.and_then(|file| file.elf.supplement_id()))
            }
            Question::Open {
                module,
                build_id,
                reads_dwarf,
            } => {
                modules.insert(module, Module::new(file, build_id, reads_dwarf));
                Answer::Done(())
            }
            Question::Wants { module, addresses } => {
                Answer::Wanted(find(modules, module)?.next_wanted(&addresses, inflated))
            }
            Question::Offer { module, is_linked } => {
                let module = find(modules, module)?;
                let file = file.and_then(Opened::parse);
                Answer::Verdict(file.map_or(Verdict::Wrong, |file| module.offer(file, is_linked)))
            }
            Question::Names { module, sites } => {
                Answer::Names(find(modules, module)?.name(&sites, inflated))
            }
            Question::TailCalls { module, from, to } => {
                Answer::TailCalls(find(modules, module)?.tail_calls(&from, to, inflated))
            }
            Question::Contents { module } => {
                Answer::Contents(find(modules, module)?.contents(inflated))
            }
            Question::Code { module, question } => {
                Answer::Code(find(modules, module)?.code(question, inflated))
            }
            Question::Plan { module, choice } => {
                Answer::Plan(find(modules, module)?.plan(&choice, inflated))
            }
            Question::Inlined { module, patterns } => {
                Answer::Inlined(find(modules, module)?.inlined(&patterns, inflated))
            }
            Question::Landing { module, address } => Answer::Landing(
                find(modules, module)?
                    .program()
                    .can_probe_return_to(address),
            ),
            Question::Forget { modules: idle } => {
                idle.iter().for_each(|module| drop(modules.remove(module)));
                inflated.trim();
                Answer::Done(())
            }
        })
    }
}

fn find(modules: &mut HashMap<ModuleKey, Module>, key: ModuleKey) -> Result<&mut Module> {
    modules.get_mut(&key).context("the worker was replaced")
}
