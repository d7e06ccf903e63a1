//! Relations whose pages belong to one of this crate's own structures.

use std::time::Duration;

use super::{Backend, Relation, Store};
use crate::files::ForkId;
use crate::io::AlignedBuffer;
use crate::{Error, ErrorKind, Fork, PAGE_SIZE, PAYLOAD_SIZE, Result};

/// What the first page of a key-value map starts with.
pub(crate) const MAP_MAGIC: &[u8; 12] = b"millpond map";
/// A map's writers hold its first page for much less than this.
const PATIENCE: Duration = Duration::from_millis(250);

impl Store {
    /// Refuses to cut a map short, which would leave a tree that points to nothing.
    pub(super) fn refuse_to_truncate_a_map(&self, relation: &Relation, pages: u64) -> Result<()> {
        if *relation != relation.fork(Fork::Main)
            || relation.pages().is_ok_and(|size| size <= pages)
        {
            return Ok(());
        }
        let backend = Backend::utility(self)?;
        let is_map = match backend.read_within(relation.block(0), PATIENCE) {
            Ok(page) => page.starts_with(MAP_MAGIC),
            // Its holder may be stopped, or the page damaged. The file still tells.
            Err(_) => starts_as_a_map_on_disk(&backend, relation),
        };
        if !is_map {
            return Ok(());
        }
        let name = relation.name();
        let message = format!(
            "relation {name:?} is a key-value map, which this would damage; clear or compact the map instead"
        );
        Err(Error::new(ErrorKind::InvalidInput, message).with_relation(name))
    }
}

fn starts_as_a_map_on_disk(backend: &Backend, relation: &Relation) -> bool {
    let mut page = AlignedBuffer::zeroed(PAGE_SIZE);
    backend.admit(relation.block(0), false).is_ok_and(|tag| {
        (backend
            .pool
            .me
            .files()
            .read_raw(ForkId::of(tag), 0, &mut page))
        .is_ok()
            && page[PAGE_SIZE - PAYLOAD_SIZE..].starts_with(MAP_MAGIC)
    })
}
