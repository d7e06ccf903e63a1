//! Format 1, and the way from it to the present one. Nothing else knows of it.
//!
//! Its pages and its records' framing are the same. It differs in that
//! - the control file has one salt, where there is now a store id and a history;
//! - a change logs no sum. Its edits have kinds, one of which moves bytes within the page, so each
//!   page's first change after the redo point is an image;
//! - there are no fingerprints.
//!
//! A migration is a recovery that first takes the fingerprint of every page. Until its checkpoint
//! replaces the control file the store is still of format 1, so it can be cut anywhere.

use std::path::Path;

use crate::files::codec::Fields;
use crate::files::control::{self, Control, RunRecord};
use crate::files::{Part, pieces};
use crate::io::AlignedBuffer;
use crate::recovery::{self, Expected, Recovery, RecoveryOptions};
use crate::run::SlotHandle;
use crate::{PAGE_SIZE, Result};

const READ_PAGES: u64 = 512;

/// A control file of any format that this build reads.
#[derive(Debug)]
pub(crate) struct AnyControl {
    pub control: Control,
    is_format_1: bool,
}

impl AnyControl {
    /// `path` is for messages.
    pub fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        let is_format_1 = control::version_of(bytes) == Some(1);
        let control = match is_format_1 {
            true => control::decode_with(bytes, path, parse_control),
            false => Control::decode(bytes, path),
        };
        Ok(Self {
            control: control?,
            is_format_1,
        })
    }

    /// Fills a fresh segment from a store that needs no recovery, and writes nothing.
    pub fn adopt(self, me: &SlotHandle) -> Result<()> {
        match self.is_format_1 {
            true => Err(recovery::needs_writing(
                me,
                "has format 1, and must be migrated",
            )),
            false => recovery::adopt(me, self.control),
        }
    }

    /// Recovers the store into a fresh segment, and leaves it in the present format.
    pub fn recover(self, me: &SlotHandle, options: &RecoveryOptions) -> Result<()> {
        if !self.is_format_1 {
            return recovery::recover(me, self.control, options);
        }
        let recovery = Recovery::begin(me, self.control, options, false)?;
        // A restore has written each page's fingerprint with it.
        if options.restored.is_none() {
            take_fingerprints(me)?;
        }
        recovery.redo(apply_edits)?;
        recovery.checkpoint()?;
        tracing::info!(
            "migrated the store from format 1 to format {}",
            control::VERSION
        );
        Ok(())
    }
}

/// `flags u32 | WAL file size | salt | redo | WAL end | next id`, then the relations and the files.
fn parse_control(fields: &mut Fields<'_>) -> Option<Control> {
    let control = Control {
        clean: fields.u32()? & control::CLEAN != 0,
        wal_file_bytes: control::wal_file_bytes(fields)?,
        history: vec![RunRecord {
            salt: fields.u64()?,
            ..RunRecord::default()
        }],
        redo: control::lsn(fields)?,
        wal_end: control::number(fields)?,
        next_id: control::number(fields)?,
        ..Control::default()
    };
    control.with_catalog(fields)
}

/// An edit is `1, offset u16, length u16, bytes` or `2, to u16, length u16, from u16`.
fn apply_edits(body: &[u8], payload: &mut [u8]) -> Option<Expected> {
    let mut edits = Fields(body);
    while let Some(kind) = edits.u8() {
        let (to, len) = (usize::from(edits.u16()?), usize::from(edits.u16()?));
        match kind {
            1 => payload
                .get_mut(to..to + len)?
                .copy_from_slice(edits.bytes(len)?),
            2 => {
                let from = usize::from(edits.u16()?);
                payload.get(..from.max(to) + len)?;
                payload.copy_within(from..from + len, to);
            }
            _ => return None,
        }
    }
    Some(Expected::Anything)
}

fn take_fingerprints(me: &SlotHandle) -> Result<()> {
    let (files, _writing) = (me.files(), me.writing()?);
    // Those of an earlier attempt may be out of date, since the old program can have run since.
    for id in files.list()? {
        files.unlink(&id.path(Part::Fingerprints))?;
    }
    files.close_all();

    let mut buffer = AlignedBuffer::zeroed(READ_PAGES as usize * PAGE_SIZE);
    for (fork, size) in files.live_forks() {
        for piece in files
            .extents_of(fork, size)?
            .into_iter()
            .flat_map(|extent| pieces(extent, READ_PAGES))
        {
            let entries = files.take_fingerprints(fork, piece.clone(), &mut buffer)?;
            files.write_fingerprints(fork, piece.start, &entries)?;
        }
    }
    Ok(())
}
