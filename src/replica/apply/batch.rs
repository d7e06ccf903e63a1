//! Redoing the page changes of some records, as one change.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::files::ForkId;
use crate::wal::record::{PageChange, edits_of};
use crate::wal::sum;
use crate::{Backend, Change, Error, ErrorKind, PAYLOAD_SIZE, PageMut, Relation, Result};

/// Less than it takes for a wait to be examined for deadlock, so that we give way and no reader has to.
const WAIT_WHILE_HOLDING: Duration = Duration::from_millis(1);

/// The pages whose last edit did not give the result that the primary had. While a copy is ahead
/// of the log that is to be expected, and later edits put it right.
pub(super) type Suspects = BTreeSet<(ForkId, u32)>;

/// All the edits of one page, in order, and the fork that it is in here.
pub(super) type PageEdits<'a, 'e> = (Relation, &'a [PageChange<'e>]);

/// Commits the edits of `pages`, and whatever `finish` adds.
pub(super) fn commit(
    backend: &Backend,
    pages: &mut [PageEdits<'_, '_>],
    suspects: &mut Suspects,
    finish: impl Fn(&Change<'_>, &Suspects) -> Result<()>,
) -> Result<()> {
    'again: for tries in 0_u32.. {
        let change = backend.change()?;
        for (index, (fork, edits)) in pages.iter().enumerate() {
            let block = fork.block(edits[0].block);
            // A page past the end lies in a gap that another of these edits opens, and starts as zeros.
            let is_new = (edits[0].is_image && backend.is_long_change())
                || u64::from(edits[0].block) >= backend.pages(fork)?;
            let page = match index {
                _ if is_new => change.overwrite(block),
                0 => change.page(block),
                // If readers never leave room, we wait longer, and one of them may have to give way.
                _ => change.page_within(block, WAIT_WHILE_HOLDING * (1 << (tries / 16).min(10))),
            };
            if page
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::TimedOut)
            {
                pages.swap(0, index);
                continue 'again;
            }
            match redo(page?, edits, is_new)? {
                true => suspects.remove(&(edits[0].fork, edits[0].block)),
                false => suspects.insert((edits[0].fork, edits[0].block)),
            };
        }
        finish(&change, suspects)?;
        change.commit()?;
        break;
    }
    Ok(())
}

/// Says whether the page is then as the primary had it.
fn redo(mut page: PageMut<'_>, changes: &[PageChange<'_>], mut is_zeros: bool) -> Result<bool> {
    let mut expected = None;
    for change in changes {
        if change.is_image && !is_zeros {
            page.bytes_mut(0..PAYLOAD_SIZE)?.fill(0);
        }
        let malformed = || Error::new(ErrorKind::InvalidInput, "an edit is malformed");
        let (sum, edits) = edits_of(change.body).ok_or_else(malformed)?;
        for edit in edits {
            let (offset, bytes) = edit.ok_or_else(malformed)?;
            page.write(offset, bytes)?;
        }
        (expected, is_zeros) = (Some(sum), false);
    }
    Ok(expected == Some(sum::of(&page)))
}
