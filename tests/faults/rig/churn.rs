//! An endless round of operations on whole relations, and a model of what each one leaves.
//!
//! Every step is atomic and durable, and leaves a catalog unlike any other. So after a death the
//! store must be exactly at the last step that was acknowledged, or at the one after it.

use std::collections::BTreeMap;
use std::ops::Range;

use millpond::{Backend, Fork, LongChange, PAYLOAD_SIZE, Relation, Result, Store};

use crate::common::pond::numbers_through;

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
    /// Replaces any relation that has the second name.
    Rename(&'static str, &'static str),
    Long(&'static [Step]),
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
    Step::Long(&[
        Step::Truncate("churn a", 1),
        Step::Write("churn a", Fork::Main, 2..30),
        Step::Write("churn b", Fork::Main, 0..3),
        Step::Drop("churn d"),
        Step::Rename("churn e", "churn d"),
        Step::Create("churn e"),
        Step::Write("churn e", Fork::Side2, 0..2),
    ]),
    Step::Long(&[Step::Write("churn c", Fork::Main, 0..3)]),
    Step::Rename("churn a", "churn f"),
    Step::Rename("churn f", "churn e"),
    Step::Drop("churn e"),
    Step::Drop("churn d"),
    Step::Drop("churn c"),
    Step::Drop("churn b"),
];

pub const STEPS: usize = SCRIPT.len();

fn write(backend: &Backend, relation: &Relation, blocks: &Range<u32>, stamp: &[u8]) -> Result<()> {
    let change = backend.change()?;
    for block in blocks.clone() {
        let mut page = if u64::from(block) < backend.pages(relation)? {
            change.page(relation.block(block))?
        } else {
            change.new_page(relation.block(block))?
        };
        page.write(0, stamp)?;
    }
    backend.flush(change.commit()?)
}

fn perform_in(long: &LongChange, step: &Step, stamp: &[u8]) -> Result<()> {
    let open = |name| {
        long.relation(name)
            .and_then(|it| long.take(&it).map(|()| it))
    };
    match *step {
        Step::Create(name) => long.create_relation(name).map(drop),
        Step::Write(name, fork, ref blocks) => write(long, &open(name)?.fork(fork), blocks, stamp),
        Step::Truncate(name, pages) => long.truncate(&open(name)?, pages.into()),
        Step::Drop(name) => long.drop_relation(&open(name)?),
        Step::Rename(from, to) => long.rename(&open(from)?, to).map(drop),
        _ => unreachable!("no long change does {step:?}"),
    }
}

/// Carries out step `index`, durably. Most steps are taken under a view, which must not change.
pub fn perform(store: &Store, index: usize) -> Result<()> {
    if index.is_multiple_of(3) && !matches!(SCRIPT[index], Step::Truncate(..)) {
        return perform_alone(store, index);
    }
    let (view, before) = (store.view()?, model_before(index));
    perform_alone(store, index)?;
    assert_eq!(catalog_of(&view), before, "a view from before step {index}");
    Ok(())
}

fn perform_alone(store: &Store, index: usize) -> Result<()> {
    // Whole pages need more undo than a slot has of its own.
    let stamp = stamp(index).to_le_bytes().repeat(PAYLOAD_SIZE / 8);
    let open = |name| store.existing_relation(name);
    match SCRIPT[index] {
        Step::Create(name) => store.create_relation(name).and_then(|_| store.flush()),
        Step::Write(name, fork, ref blocks) => {
            write(&store.backend()?, &open(name)?.fork(fork), blocks, &stamp)
        }
        Step::Rename(from, to) => match open(to) {
            Ok(old) => store.replace(&old, &open(from)?).map(drop),
            Err(_) => store.rename(&open(from)?, to).map(drop),
        },
        Step::Long(steps) => {
            let long = store.long_change(&[])?;
            steps
                .iter()
                .try_for_each(|step| perform_in(&long, step, &stamp))?;
            long.commit().map(drop)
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

fn catalog_of(backend: &Backend) -> Catalog {
    let relations = backend.relations().unwrap().into_iter();
    let forks = |it: &Relation| Fork::ALL.map(|fork| numbers_through(backend, &it.fork(fork)));
    let churned = relations.filter(|relation| relation.name().starts_with(PREFIX));
    churned
        .map(|it| (it.name().to_owned(), forks(&it)))
        .collect()
}

/// The step that `backend` sees as the next. Panics if it sees the store between two steps.
pub fn position(backend: &Backend) -> usize {
    let found = catalog_of(backend);
    let position = (0..STEPS).find(|&index| model_before(index) == found);
    position.unwrap_or_else(|| panic!("no step leaves {found:?}"))
}

fn model_before(index: usize) -> Catalog {
    let mut model = Catalog::new();
    (0..index).for_each(|index| imagine(&mut model, &SCRIPT[index], index));
    model
}

fn imagine(model: &mut Catalog, step: &Step, index: usize) {
    fn pages<'m>(model: &'m mut Catalog, name: &str, fork: Fork) -> &'m mut Vec<u64> {
        &mut model.entry(name.to_owned()).or_default()[fork.index()]
    }
    let write = |pages: &mut Vec<u64>, block: u32| {
        pages.resize(pages.len().max(block as usize + 1), 0);
        pages[block as usize] = stamp(index);
    };
    match *step {
        Step::Long(steps) => steps.iter().for_each(|step| imagine(model, step, index)),
        Step::Rename(from, to) => {
            let forks = model.remove(from).unwrap();
            model.insert(to.to_owned(), forks);
        }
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
