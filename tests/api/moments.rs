//! Random work on a few relations, with views and long changes, against a model.

use std::collections::BTreeMap;

use millpond::{Backend, LongChange, Relation, Store, View};

use crate::common::pond::*;
use crate::common::scale;

type Model = BTreeMap<String, Vec<u64>>;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

fn main_forks(backend: &Backend) -> Model {
    let forks = contents(backend).into_iter();
    forks.map(|(name, [main, ..])| (name, main)).collect()
}

/// Does one random step, in `long` if there is one.
fn step(store: &Store, long: Option<&LongChange>, model: &mut Model, random: &mut fastrand::Rng) {
    let lease = store.lend().unwrap();
    let backend: &Backend = long.map_or(&lease, |long| long);
    let [name, other] = [(); 2].map(|()| NAMES[random.usize(..NAMES.len())].to_owned());
    let Some(pages) = model.get_mut(&name) else {
        (long.map_or_else(
            || store.create_relation(&name),
            |long| long.create_relation(&name),
        ))
        .unwrap();
        model.insert(name, Vec::new());
        return;
    };
    let (relation, size) = (backend.relation(&name).unwrap(), random.u64(..120));
    let done = match (random.u32(..20), long) {
        (0, _) => {
            model.remove(&name);
            long.map_or_else(
                || store.drop_relation(&relation),
                |long| long.drop_relation(&relation),
            )
        }
        (1 | 2, _) => {
            pages.truncate(size as usize);
            long.map_or_else(
                || store.truncate(&relation, size),
                |long| long.truncate(&relation, size),
            )
        }
        (3, _) => {
            pages.resize(pages.len().max(size as usize), 0);
            long.map_or_else(
                || store.extend(&relation, size),
                |long| long.extend(&relation, size),
            )
        }
        (4..7, _) if other == name => Ok(()),
        (4 | 5, _) => {
            let pages = model.remove(&name).unwrap();
            let old = model
                .insert(other.clone(), pages)
                .map(|_| backend.relation(&other).unwrap());
            match (long, old) {
                (None, None) => store.rename(&relation, &other),
                (None, Some(old)) => store.replace(&old, &relation),
                (Some(long), old) => (old.map_or(Ok(()), |old| long.drop_relation(&old)))
                    .and_then(|()| long.rename(&relation, &other)),
            }
            .map(drop)
        }
        (6, None) if backend.relation(&other).is_err() => {
            let pages = pages.clone();
            model.insert(other.clone(), pages);
            store.copy(&relation, &other).map(drop)
        }
        _ => (long.map_or(Ok(()), |long| long.take(&relation)))
            .and_then(|()| write(backend, &relation, pages, random)),
    };
    done.unwrap();
}

fn write(
    backend: &Backend,
    relation: &Relation,
    pages: &mut Vec<u64>,
    random: &mut fastrand::Rng,
) -> millpond::Result<()> {
    let (mut change, mut after) = (backend.change()?, pages.clone());
    let first = random.usize(..after.len() + 3);
    for block in first..first + random.usize(1..12) {
        let (address, number) = (relation.block(block as u32), random.u64(1..));
        let mut page = match pages.get(block) {
            _ if random.u32(..3) == 0 => change.overwrite(address)?,
            None => change.new_page(address)?,
            Some(&before) => {
                assert_eq!(number_in(&change.page(address)?), before);
                change.page_mut(address)?
            }
        };
        page.write(0, &number.to_le_bytes())?;
        after.resize(after.len().max(block + 1), 0);
        after[block] = number;
    }
    if random.u32(..8) > 0 {
        change.commit()?;
        *pages = after;
    }
    Ok(())
}

/// `MILLPOND_MOMENT_SEEDS` plays more.
#[test]
fn every_view_and_every_long_change_agrees_with_a_model() {
    for seed in 0..scale("MILLPOND_MOMENT_SEEDS", 3) {
        println!("seed {seed}");
        let (pond, random) = (Pond::new(""), &mut fastrand::Rng::with_seed(seed));
        let (mut model, mut views) = (Model::new(), Vec::<(View, Model)>::new());
        for _ in 0..300 {
            match random.u32(..12) {
                0 | 1 if views.len() < 4 => views.push((pond.view().unwrap(), model.clone())),
                0..3 if !views.is_empty() => {
                    let (view, then) = views.swap_remove(random.usize(..views.len()));
                    assert_eq!(main_forks(&view), then);
                }
                3 | 4 => {
                    let (long, mut inside) = (pond.long_change(&[]).unwrap(), model.clone());
                    (0..random.u32(1..10))
                        .for_each(|_| step(&pond, Some(&long), &mut inside, random));
                    assert_eq!(main_forks(&long), inside);
                    assert_eq!(main_forks(&pond.lend().unwrap()), model);
                    if random.u32(..4) > 0 {
                        long.commit().unwrap();
                        model = inside;
                    }
                }
                _ => step(&pond, None, &mut model, random),
            }
        }
        views
            .into_iter()
            .for_each(|(view, then)| assert_eq!(main_forks(&view), then));
        assert_sound(&pond);
        pond.flush().unwrap();
        let pond = pond.crash();
        assert_eq!(main_forks(&pond.backend().unwrap()), model);
    }
}
