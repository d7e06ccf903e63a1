//! The write-ahead log: records, insertion, group commit and reading.

mod flush;
mod group;
mod insert;
mod memory;
mod reader;
pub(crate) mod record;
pub(crate) mod sum;

pub(crate) use self::flush::{enter_first_file, flush, prepare_files, remove_spare_files};
pub(crate) use self::group::commit;
pub(crate) use self::insert::{
    BACKLOG_BYTES, await_applied, await_changes, insert, log, under_insert_lock,
};
pub(crate) use self::reader::{Entry, Reader, damage, read_bytes, rewrite};
