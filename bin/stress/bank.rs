//! The bank: clients move amounts between accounts on several pages.
//!
//! The accounts are divided into branches of a few pages. A transfer stays inside one branch, so a
//! reader that holds all of a branch's pages must always find its opening total.
//!
//! A view must find the opening total of the whole bank. Some transfers are made in long changes.
//!
//! Each client has a journal. Block 0 holds the number of its last transfer, and the later blocks
//! hold a receipt for each. A transfer follows from the seed, the client and its number, and sums
//! commute, so those last numbers alone decide what every account must hold.

use anyhow::{Result, ensure};
use fastrand::Rng;
use millpond::{
    Backend, ErrorKind, LockMode, Lsn, PAGE_SIZE, PAYLOAD_SIZE, Relation, RingKind, Store, View,
};

use super::workload::{Client, Findings, Plan, Workload};

const ACCOUNTS: &str = "bank.accounts";
const JOURNAL_PREFIX: &str = "bank.journal.";
const ACCOUNT_BYTES: usize = 64;
const ACCOUNTS_PER_PAGE: usize = PAYLOAD_SIZE / ACCOUNT_BYTES;
const RECEIPT_BYTES: usize = 32;
const RECEIPTS_PER_PAGE: u64 = (PAYLOAD_SIZE / RECEIPT_BYTES) as u64;
const BRANCH_PAGES: u32 = 6;
/// The most branches that one count through a view reads.
const BRANCHES_IN_A_COUNT: u32 = 1024;
/// The most transfers in one long change.
const LONG_TRANSFERS: u32 = 60;
const OPENING_BALANCE: i64 = 1000;
const PAGE_TOTAL: i64 = OPENING_BALANCE * ACCOUNTS_PER_PAGE as i64;

#[derive(Clone, Copy, Debug)]
pub struct Bank {
    seed: u64,
    branches: u32,
}

/// Two to four entries on different pages, in page order, whose amounts sum to zero.
struct Transfer {
    entries: Vec<Entry>,
    receipt: i64,
}

struct Entry {
    block: u32,
    account: usize,
    amount: i64,
}

impl Bank {
    pub fn new(plan: Plan) -> Bank {
        let branches = plan.data_bytes / (PAGE_SIZE as u64 * u64::from(BRANCH_PAGES));
        let branches = branches.clamp(1, u64::from(u32::MAX / BRANCH_PAGES)) as u32;
        Bank {
            seed: plan.seed,
            branches,
        }
    }

    fn pages(&self) -> u32 {
        self.branches * BRANCH_PAGES
    }

    /// The first block of a branch. One branch is hot, so that clients meet each other's locks.
    fn choose_branch(&self, rng: &mut Rng) -> u32 {
        if rng.u8(..8) == 0 {
            0
        } else {
            rng.u32(..self.branches) * BRANCH_PAGES
        }
    }

    fn transfer(&self, client: usize, number: u64) -> Transfer {
        let mut rng = Rng::with_seed(self.seed ^ (client as u64) << 48 ^ number).fork();
        let (first, count) = (self.choose_branch(&mut rng), rng.usize(2..=4));
        let mut blocks: [u32; BRANCH_PAGES as usize] = std::array::from_fn(|n| first + n as u32);
        rng.shuffle(&mut blocks);
        blocks[..count].sort_unstable();
        let entry = |&block| Entry {
            block,
            account: rng.usize(..ACCOUNTS_PER_PAGE),
            amount: rng.i64(1..=100),
        };
        let mut entries: Vec<_> = blocks[..count].iter().map(entry).collect();
        let total: i64 = entries.iter().map(|entry| entry.amount).sum();
        entries[rng.usize(..count)].amount -= total;
        Transfer {
            entries,
            receipt: rng.i64(1..),
        }
    }

    /// Adds a journal's transfers to `balances`, and returns how many there are.
    fn replay(
        &self,
        backend: &Backend,
        client: usize,
        journal: &Relation,
        balances: &mut [[i64; ACCOUNTS_PER_PAGE]],
        problems: &mut Vec<String>,
    ) -> Result<u64> {
        if journal.pages()? == 0 {
            return Ok(0);
        }
        let last = word(&backend.read(journal.block(0))?, 0).cast_unsigned();
        let room = (journal.pages()? - 1) * RECEIPTS_PER_PAGE;
        if last.div_ceil(RECEIPTS_PER_PAGE) != room / RECEIPTS_PER_PAGE {
            problems.push(format!(
                "client {client} counts {last} transfers in a journal for {room}"
            ));
        }
        let mut wrong = 0;
        for number in 1..=room {
            let mut expected = 0;
            if number <= last {
                let transfer = self.transfer(client, number);
                for entry in &transfer.entries {
                    balances[entry.block as usize][entry.account] += entry.amount;
                }
                expected = transfer.receipt;
            }
            let (block, offset) = receipt_place(number);
            wrong += u64::from(word(&backend.read(journal.block(block))?, offset) != expected);
        }
        if wrong > 0 {
            problems.push(format!("client {client} has {wrong} wrong receipts"));
        }
        Ok(last)
    }
}

impl Workload for Bank {
    fn set_up(&self, store: &Store) -> Result<()> {
        match store.existing_relation(ACCOUNTS) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            leftover => store.drop_relation(&leftover?)?,
        }
        let mut page = [0; PAYLOAD_SIZE];
        for account in page.chunks_mut(ACCOUNT_BYTES) {
            account[..8].copy_from_slice(&OPENING_BALANCE.to_le_bytes());
        }
        let mut builder = store.build(ACCOUNTS)?;
        (0..self.pages()).try_for_each(|block| builder.write(block, &page))?;
        builder.publish()?;
        Ok(())
    }

    fn client(&self, store: &Store, number: usize) -> Result<Box<dyn Client>> {
        let journal = store.relation(&format!("{JOURNAL_PREFIX}{number}"))?;
        store.extend(&journal, 1)?;
        Ok(Box::new(Teller {
            bank: *self,
            number,
            backend: store.backend()?,
            accounts: store.existing_relation(ACCOUNTS)?,
            journal,
            rng: Rng::new(),
            view: None,
            was_bulk: false,
        }))
    }

    fn check(&self, store: &Store, acknowledged: &[u64]) -> Result<Findings> {
        let backend = store.backend()?;
        let accounts = store.existing_relation(ACCOUNTS)?;
        let (found, planned) = (accounts.pages()?, u64::from(self.pages()));
        ensure!(
            found == planned,
            "the accounts have {found} pages instead of {planned}"
        );

        let mut problems = Vec::new();
        let mut expected = vec![[OPENING_BALANCE; ACCOUNTS_PER_PAGE]; self.pages() as usize];
        let mut missing = acknowledged.to_vec();
        for journal in store.relations()? {
            let client = journal.name().strip_prefix(JOURNAL_PREFIX);
            if let Some(client) = client.and_then(|number| number.parse().ok()) {
                let last = self.replay(&backend, client, &journal, &mut expected, &mut problems)?;
                if let Some(missing) = missing.get_mut(client) {
                    *missing = missing.saturating_sub(last);
                }
            }
        }
        for (client, count) in missing.iter().enumerate().filter(|&(_, &count)| count > 0) {
            problems.push(format!("client {client} lost {count} acknowledged commits"));
        }

        let (mut total, mut wrong) = (0i128, Vec::new());
        for (page, expected) in backend.stream(accounts.blocks(0..planned)).zip(&expected) {
            let page = page?;
            total += balances(&page).map(i128::from).sum::<i128>();
            if !balances(&page).eq(*expected) {
                wrong.push(page.block().number());
            }
        }
        let opening = i128::from(PAGE_TOTAL) * i128::from(planned);
        if total != opening {
            problems.push(format!("the total is {total} instead of {opening}"));
        }
        if let [first, ..] = wrong[..] {
            problems.push(format!(
                "{} pages of accounts disagree with the journals, the first at block {first}",
                wrong.len()
            ));
        }
        Ok(Findings {
            lost: missing.iter().fold(0, |sum, &n| n.saturating_add(sum)),
            problems,
        })
    }
}

struct Teller {
    bank: Bank,
    number: usize,
    backend: Backend,
    accounts: Relation,
    journal: Relation,
    /// Chooses what to do. What a transfer holds is never its choice.
    rng: Rng,
    /// A view that is kept over many steps, and the number of our last transfer when it was opened.
    view: Option<(View, u64)>,
    was_bulk: bool,
}

impl Client for Teller {
    fn step(&mut self) -> Result<Option<u64>> {
        let choice = self.rng.u16(..1024);
        self.was_bulk |= choice < 5;
        match choice {
            0 => self.make_long_transfers(),
            1..5 => self.count_through_view().map(|()| None),
            5..128 => self.count_branch().map(|()| None),
            _ => self.make_transfer(),
        }
    }

    fn take_was_bulk(&mut self) -> bool {
        std::mem::take(&mut self.was_bulk)
    }
}

impl Teller {
    /// Fails if half a transfer is visible, while clients are dying all around.
    fn count_branch(&mut self) -> Result<()> {
        let first = self.bank.choose_branch(&mut self.rng);
        let read = |block| self.backend.read(self.accounts.block(block));
        let pages = (first..first + BRANCH_PAGES)
            .map(read)
            .collect::<Result<Vec<_>, _>>()?;
        let total: i128 = pages
            .iter()
            .flat_map(|page| balances(page))
            .map(i128::from)
            .sum();
        let opening = i128::from(PAGE_TOTAL) * i128::from(BRANCH_PAGES);
        ensure!(
            total == opening,
            "the branch at block {first} holds {total} instead of {opening}"
        );
        Ok(())
    }

    /// Opens a view, or checks and ends the one that is open.
    fn count_through_view(&mut self) -> Result<()> {
        let last = |backend: &Backend| -> Result<u64> {
            Ok(word(&backend.read(self.journal.block(0))?, 0).cast_unsigned())
        };
        let Some((view, expected)) = self.view.take() else {
            self.view = Some((self.backend.view()?, last(&self.backend)?));
            return Ok(());
        };
        let (found, pages) = (last(&view)?, view.pages(&self.journal)?);
        ensure!(
            (found, pages) == (expected, 1 + expected.div_ceil(RECEIPTS_PER_PAGE)),
            "a view from after transfer {expected} has {found} of them, in {pages} pages"
        );
        let branches = self.bank.branches.min(BRANCHES_IN_A_COUNT);
        let first = self.rng.u32(..=self.bank.branches - branches);
        let blocks = [first, first + branches].map(|branch| u64::from(branch * BRANCH_PAGES));
        let (ring, mut total) = (view.ring(RingKind::BulkRead), 0);
        for page in ring.stream(self.accounts.blocks(blocks[0]..blocks[1])) {
            total += balances(&page?).map(i128::from).sum::<i128>();
        }
        let opening = i128::from(PAGE_TOTAL) * i128::from(blocks[1] - blocks[0]);
        ensure!(
            total == opening,
            "a view holds {total} instead of {opening}"
        );
        Ok(())
    }

    fn make_long_transfers(&mut self) -> Result<Option<u64>> {
        // The relations alone would do, but this way locks are killed too.
        let _turn = self.backend.lock(ACCOUNTS, LockMode::Exclusive)?;
        let long = self.backend.long_change(&[&self.accounts, &self.journal])?;
        let (mut rng, mut last) = (self.rng.fork(), None);
        for _ in 0..rng.u32(1..=LONG_TRANSFERS) {
            last = self.transfer_through(&long, &mut rng)?.or(last);
        }
        if rng.u8(..8) == 0 {
            return Ok(None);
        }
        long.commit()?;
        Ok(last.map(|(number, _)| number))
    }

    fn make_transfer(&mut self) -> Result<Option<u64>> {
        let mut rng = self.rng.fork();
        match self.transfer_through(&self.backend, &mut rng)? {
            // Some commits stay unflushed, so that the log is often ahead of the disk.
            Some((number, lsn)) if rng.bool() => {
                Ok(self.backend.flush(lsn).map(|()| Some(number))?)
            }
            _ => Ok(None),
        }
    }

    /// Commits the next transfer, or now and then rolls it back.
    fn transfer_through(&self, backend: &Backend, rng: &mut Rng) -> Result<Option<(u64, Lsn)>> {
        let change = backend.change()?;
        let mut head = change.page(self.journal.block(0))?;
        let number = word(&head, 0).cast_unsigned() + 1;
        head.write(0, &number.to_le_bytes())?;

        let mut transfer = self.bank.transfer(self.number, number);
        let (block, offset) = receipt_place(number);
        let mut receipts = match offset {
            0 => change.new_page(self.journal.block(block))?,
            _ => change.page(self.journal.block(block))?,
        };
        receipts.write(offset, &transfer.receipt.to_le_bytes())?;

        // Locking against the usual order now and then makes deadlocks to be broken.
        if rng.u8(..64) == 0 {
            transfer.entries.reverse();
        }
        for entry in &transfer.entries {
            let mut page = change.page(self.accounts.block(entry.block))?;
            let offset = entry.account * ACCOUNT_BYTES;
            let balance = word(&page, offset).wrapping_add(entry.amount);
            page.write(offset, &balance.to_le_bytes())?;
            if rng.u8(..64) == 0 {
                return Ok(None); // Dropping the change must undo this half of a transfer.
            }
        }
        Ok(Some((number, change.commit()?)))
    }
}

/// The block and offset of a transfer's receipt in its journal.
fn receipt_place(number: u64) -> (u32, usize) {
    let (page, index) = (
        (number - 1) / RECEIPTS_PER_PAGE,
        (number - 1) % RECEIPTS_PER_PAGE,
    );
    (1 + page as u32, index as usize * RECEIPT_BYTES)
}

fn word(page: &[u8], offset: usize) -> i64 {
    i64::from_le_bytes(
        *page[offset..]
            .first_chunk()
            .expect("words lie inside the page"),
    )
}

fn balances(page: &[u8]) -> impl Iterator<Item = i64> {
    page.chunks(ACCOUNT_BYTES).map(|account| word(account, 0))
}
