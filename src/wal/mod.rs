//! The write-ahead log: records, insertion, group commit and reading.

mod flush;
mod insert;
mod reader;
pub(crate) mod record;

pub(crate) use self::flush::{commit, flush, prepare_files};
pub(crate) use self::insert::{BACKLOG_BYTES, await_applied, insert, log, under_insert_lock};
pub(crate) use self::reader::{Entry, Reader, damage, read_bytes, rewrite};
