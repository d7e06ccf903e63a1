//! The steps of a long change, on the store and on the model side by side.

use millpond::{Fork, LongChange, PAYLOAD_SIZE, Result};

use super::model::{Model, Table};
use super::perform::{Performer, pattern};
use super::steps::{LongStep, Target};

impl Performer<'_> {
    pub fn long_change(&mut self, steps: &[LongStep], commits: bool) -> Result<()> {
        let (long, mut next) = (self.store.long_change(&[])?, self.ledger.latest().clone());
        for step in steps {
            self.long_step(&long, &mut next, step, commits)?;
        }
        let inside = Model::through(&long, &self.ledger.probes)?;
        assert_eq!(next.differences(&inside), [""; 0], "inside the long change");
        if commits {
            self.ledger.attempt_durably(next, || long.commit())?;
        }
        Ok(())
    }

    fn long_step(
        &mut self,
        long: &LongChange,
        next: &mut Model,
        step: &LongStep,
        commits: bool,
    ) -> Result<()> {
        if next.0.is_empty() {
            next.0.insert("a".to_owned(), Table::default());
            long.create_relation("a")?;
        }
        let open = |Target(index, fork)| {
            let name = next.0.keys().nth(index % next.0.len()).unwrap();
            long.relation(name).map(|relation| relation.fork(fork))
        };
        match *step {
            LongStep::Create(name) | LongStep::Rename(_, name) if next.0.contains_key(name) => {}
            LongStep::Create(name) => {
                long.create_relation(name)?;
                next.0.insert(name.to_owned(), Table::default());
            }
            LongStep::Rename(index, name) => {
                let relation = open(Target(index, Fork::Main))?;
                long.rename(&relation, name)?;
                let table = next.0.remove(relation.name()).unwrap();
                next.0.insert(name.to_owned(), table);
            }
            LongStep::Drop(index) => {
                let relation = open(Target(index, Fork::Main))?;
                long.drop_relation(&relation)?;
                next.0.remove(relation.name());
            }
            LongStep::Resize(target, pages) => {
                let relation = open(target)?;
                long.truncate(&relation, pages)?;
                long.extend(&relation, pages)?;
                next.table(relation.name()).truncate(target.1, pages);
                next.table(relation.name()).extend(target.1, pages);
            }
            LongStep::Fill(target, ref blocks, seed) => {
                let (relation, fork) = (open(target)?, target.1);
                long.take(&relation)?;
                let table = next.table(relation.name());
                for block in blocks.clone() {
                    let change = long.change()?;
                    let mut page = if u64::from(block) < table.size(fork) && seed % 2 == 0 {
                        change.page(relation.block(block))?
                    } else {
                        change.overwrite(relation.block(block))?
                    };
                    let mut payload = match seed % 2 {
                        0 => table.page(fork, block).to_vec(),
                        _ => vec![0; PAYLOAD_SIZE],
                    };
                    for offset in [32, 7900] {
                        payload[offset..][..16].copy_from_slice(&pattern(16, seed));
                        page.write(offset, &payload[offset..][..16])?;
                    }
                    change.commit()?;
                    table.put(fork, block, &payload);
                    self.ledger.probes.insert((fork, block));
                    if commits {
                        self.committed.allow(fork, block, &payload);
                    }
                }
            }
        }
        Ok(())
    }
}
