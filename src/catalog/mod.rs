//! Operations on the catalog: creating, extending, truncating, renaming, dropping, copying and
//! bulk-building relations, in any combination.
//!
//! An [`Operation`] notes its intent in its slot, locks its relations, leaves a plan in each, and logs
//! one record. From then on [`conclude`] can finish it from the segment alone, and that is what both the
//! slot itself and its reaper do. Without the record, [`conclude`] takes it back.

mod blocks;
mod build;
mod commit;
mod conclude;
mod copy;
mod create;
mod doomed;
mod gate;
mod operation;
mod resize;
mod turns;
mod unnamed;
mod views;

use self::blocks::resident;
pub(crate) use self::blocks::written_blocks;
pub(crate) use self::build::BulkWriter;
pub(crate) use self::commit::{Condition, Shown};
pub(crate) use self::conclude::{conclude, settle};
pub(crate) use self::copy::copy;
pub(crate) use self::create::{check_name, create, find, find_steady, install, with_steady_names};
pub(crate) use self::operation::{Operation, operate};
pub(crate) use self::resize::{check_size, drop_relation, extend, rename, replace, truncate};
pub(crate) use self::views::{close_view, collect, open_view};
