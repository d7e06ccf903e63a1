//! An endless round of operations on whole relations, and a model of what each one leaves.
//!
//! Every step is atomic and durable, and leaves a catalog unlike any other. So after a death the
//! store must be exactly at the last step that was acknowledged, or at the one after it.

use std::collections::BTreeMap;
use std::ops::Range;

use millpond::{Fork, PAYLOAD_SIZE, Result, Store};

use crate::common::pond::numbers;

/// The number in each page, by fork and relation.
type Catalog = BTreeMap<String, [Vec<u64>; 4]>;

#[derive(Debug)]
enum Step {
    Create(&'static str),
    Write(&'static str, Fork, Range<u32>),
    Extend(&'static str, u32),
    Truncate(&'static str, u32),
    Copy(&'static [(&'static str, &'static str)]),
    Build(&'static str, &'static [u32]),
    Drop(&'static str),
}

pub const PREFIX: &str = "churn ";

const SCRIPT: &[Step] = &[
    Step::Create("churn a"),
    Step::Write("churn a", Fork::Main, 0..6),
    Step::Write("churn a", Fork::Side1, 1..3),
    Step::Extend("churn a", 20),
    Step::Write("churn a", Fork::Main, 4..12),
    Step::Copy(&[("churn a", "churn b")]),
    Step::Truncate("churn a", 2),
    Step::Extend("churn a", 8),
    Step::Write("churn b", Fork::Main, 18..22),
    Step::Build("churn c", &[5, 0, 1, 9]),
    Step::Copy(&[("churn a", "churn d"), ("churn c", "churn e")]),
    Step::Truncate("churn c", 1),
    Step::Drop("churn a"),
    Step::Drop("churn e"),
    Step::Drop("churn d"),
    Step::Drop("churn c"),
    Step::Drop("churn b"),
];

pub const STEPS: usize = SCRIPT.len();

/// Carries out step `index`, durably.
pub fn perform(store: &Store, index: usize) -> Result<()> {
    // Whole pages need more undo than a slot has of its own.
    let stamp = stamp(index).to_le_bytes().repeat(PAYLOAD_SIZE / 8);
    let open = |name| store.existing_relation(name);
    match SCRIPT[index] {
        Step::Create(name) => store.create_relation(name).and_then(|_| store.flush()),
        Step::Write(name, fork, ref blocks) => {
            let (backend, relation) = (store.backend()?, open(name)?.fork(fork));
            let change = backend.change()?;
            for block in blocks.clone() {
                let mut page = if u64::from(block) < relation.pages()? {
                    change.page(relation.block(block))?
                } else {
                    change.new_page(relation.block(block))?
                };
                page.write(0, &stamp)?;
            }
            backend.flush(change.commit()?)
        }
        Step::Extend(name, pages) => store.extend(&open(name)?, pages.into()),
        Step::Truncate(name, pages) => store.truncate(&open(name)?, pages.into()),
        Step::Copy(pairs) => {
            let sources = pairs.iter().map(|pair| open(pair.0));
            let sources = sources.collect::<Result<Vec<_>>>()?;
            let targets = pairs.iter().map(|pair| pair.1);
            let pairs: Vec<_> = sources.iter().zip(targets).collect();
            store.copy_set(&pairs).map(drop)
        }
        Step::Build(name, blocks) => {
            let mut builder = store.build(name)?;
            for &block in blocks {
                builder.write(block, &stamp)?;
            }
            builder.publish().map(drop)
        }
        Step::Drop(name) => store.drop_relation(&open(name)?),
    }
}

/// The step that a quiet store is to take next. Panics if it is between two steps.
pub fn position(store: &Store) -> Result<usize> {
    let mut found = Catalog::new();
    for relation in store.relations()? {
        if relation.name().starts_with(PREFIX) {
            let forks = Fork::ALL.map(|fork| numbers(store, &relation.fork(fork)));
            found.insert(relation.name().to_owned(), forks);
        }
    }
    let mut model = Catalog::new();
    for index in 0..STEPS {
        if model == found {
            return Ok(index);
        }
        imagine(&mut model, index);
    }
    panic!("no step leaves {found:?}");
}

fn imagine(model: &mut Catalog, index: usize) {
    fn pages<'m>(model: &'m mut Catalog, name: &str, fork: Fork) -> &'m mut Vec<u64> {
        &mut model.entry(name.to_owned()).or_default()[fork.index()]
    }
    let write = |pages: &mut Vec<u64>, block: u32| {
        pages.resize(pages.len().max(block as usize + 1), 0);
        pages[block as usize] = stamp(index);
    };
    match SCRIPT[index] {
        Step::Create(name) => pages(model, name, Fork::Main).clear(),
        Step::Write(name, fork, ref blocks) => {
            (blocks.clone()).for_each(|block| write(pages(model, name, fork), block));
        }
        Step::Extend(name, size) | Step::Truncate(name, size) => {
            pages(model, name, Fork::Main).resize(size as usize, 0);
        }
        Step::Copy(pairs) => {
            for &(from, to) in pairs {
                model.insert(to.to_owned(), model[from].clone());
            }
        }
        Step::Build(name, blocks) => {
            (blocks.iter()).for_each(|&block| write(pages(model, name, Fork::Main), block));
        }
        Step::Drop(name) => _ = model.remove(name),
    }
}

fn stamp(index: usize) -> u64 {
    index as u64 + 1
}
