//! What has been committed, kept outside the model as the truth to compare it with.

use super::world::{B, Block};

/// A page's contents: the byte that fills it, and its LSN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub value: u8,
    pub lsn: u64,
}

impl Page {
    pub fn initial(block: Block) -> Page {
        Page {
            value: 100 + block as u8,
            lsn: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    pub block: Block,
    pub value: u8,
    /// Whether the whole page was logged.
    pub is_image: bool,
}

/// Every record is one LSN long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Change(Vec<Edit>),
    /// Block `B` is cut off.
    Truncate,
}

#[derive(Default)]
pub struct History(pub Vec<Record>);

impl Record {
    fn edit_of(&self, block: Block) -> Option<&Edit> {
        match self {
            Record::Change(edits) => edits.iter().find(|edit| edit.block == block),
            Record::Truncate => None,
        }
    }
}

impl History {
    /// The page as committed, unless it is past the end.
    pub fn page(&self, block: Block) -> Option<Page> {
        let apply = |page, (record, lsn): (&Record, u64)| match record.edit_of(block) {
            Some(edit) => Some(Page {
                value: edit.value,
                lsn,
            }),
            None if *record == Record::Truncate && block == B => None,
            None => page,
        };
        self.0
            .iter()
            .zip(1..)
            .fold(Some(Page::initial(block)), apply)
    }

    /// Whether redo from `redo` on gives the committed page, when `durable` is on disk. A page
    /// that has changed since may have been torn, and so needs an image.
    pub fn can_recover(&self, block: Block, redo: u64, durable: Page) -> bool {
        match self.0[redo as usize..]
            .iter()
            .find_map(|record| record.edit_of(block))
        {
            Some(first) => first.is_image,
            None => self.page(block).is_none_or(|page| page == durable),
        }
    }
}
