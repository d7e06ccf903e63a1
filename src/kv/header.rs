//! A map's first page.
//!
//! ```text
//! magic (12) | version u32 | end u32 | 19 lists (a chain each) | is compacting u32
//!
//! lists  the free pages, 16 lanes (see `stage`), the unsorted and the retired pages (see `compact`)
//! ```
//!
//! `end` is the first block not in use. It moves in the change that uses the block, so a rollback
//! or a kill leaves no gap, as `Change::next_page` would.
//!
//! The versions differ only in where the root is. In version 1, blocks 1 to 16 hold nothing.

use super::chain::{Chain, word};
use super::tree::{HEADER, ROOT, Tree};
use crate::api::MAP_MAGIC as MAGIC;
use crate::{Backend, Error, ErrorKind, PageMut, PageRef, Relation, Result};

/// The block of the root in each version, from 1 on.
const ROOTS: [u32; 2] = [17, ROOT];
const VERSION_AT: usize = 12;
const END_AT: usize = 16;
const LISTS_AT: usize = 20;
const COMPACTING_AT: usize = LISTS_AT + List::COUNT * Chain::BYTES;
pub(super) const LANES: usize = 16;

/// One of the chains of pages that are not in the tree.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct List(usize);

impl List {
    pub const FREE: List = List(0);
    pub const UNSORTED: List = List(LANES + 1);
    pub const RETIRED: List = List(LANES + 2);
    /// Those whose pages anyone may use.
    pub const SPARE: [List; 3] = [List::FREE, List::UNSORTED, List::RETIRED];
    const COUNT: usize = LANES + 3;

    pub fn lanes() -> impl Iterator<Item = List> {
        (1..=LANES).map(List)
    }

    pub fn of(self, header: &[u8]) -> Chain {
        Chain::decode(&header[LISTS_AT + self.0 * Chain::BYTES..])
    }

    pub fn set(self, header: &mut PageMut<'_>, chain: Chain) -> Result<()> {
        header.write(LISTS_AT + self.0 * Chain::BYTES, &chain.encode())
    }

    /// The key of the lock that says that the list has a live owner.
    pub fn lock_key(self, tree: &Tree) -> String {
        format!("\0millpond map {} {}", tree.relation.id(), self.0)
    }
}

/// The header of a new map with no free pages.
pub(super) fn build(end: u32) -> Vec<u8> {
    let version = ROOTS.len() as u32;
    [&MAGIC[..], &version.to_le_bytes(), &end.to_le_bytes()].concat()
}

pub(super) fn end(header: &[u8]) -> u32 {
    word(header, END_AT)
}

pub(super) fn set_end(header: &mut PageMut<'_>, end: u32) -> Result<()> {
    header.write(END_AT, &end.to_le_bytes())
}

pub(super) fn is_compacting(header: &[u8]) -> bool {
    word(header, COMPACTING_AT) != 0
}

pub(super) fn set_compacting(header: &mut PageMut<'_>, is_compacting: bool) -> Result<()> {
    header.write(COMPACTING_AT, &u32::from(is_compacting).to_le_bytes())
}

/// Forgets every page after the root.
pub(super) fn reset(tree: &Tree, header: &mut PageMut<'_>) -> Result<()> {
    header.bytes_mut(LISTS_AT..COMPACTING_AT)?.fill(0);
    set_compacting(header, false)?;
    set_end(header, tree.root.number() + 1)
}

/// Fails unless `page` is a header that pages can be handed out from.
pub(super) fn check(tree: &Tree, page: &[u8]) -> Result<()> {
    if page.starts_with(MAGIC) && end(page) > tree.root.number() {
        Ok(())
    } else {
        Err(damaged(tree))
    }
}

fn damaged(tree: &Tree) -> Error {
    tree.damaged(HEADER, "is not the header that it should be")
}

/// Whether a relation with this page at this block may be a map. Every relation that [`identify`]
/// takes for a map, sound or damaged, has such a page.
#[cfg(feature = "archive")]
pub(crate) fn suggests_a_map(block: u64, payload: &[u8]) -> bool {
    (block == u64::from(HEADER) && payload.starts_with(MAGIC))
        || (ROOTS.map(u64::from).contains(&block) && super::node::is_node(payload))
}

/// Fails unless the relation holds a map of a version that we know.
pub(super) fn identify(relation: Relation, backend: &Backend) -> Result<Tree> {
    let header = read_if_there(&relation, backend, HEADER)?.filter(|page| page.starts_with(MAGIC));
    let name = relation.name();
    let (kind, message) = match header.map(|page| word(&page, VERSION_AT) as usize) {
        Some(version @ 1..=2) => return Ok(Tree::new(relation, ROOTS[version - 1])),
        Some(0) => return Err(damaged(&Tree::new(relation, ROOT))),
        Some(other) => (
            ErrorKind::Incompatible,
            format!(
                "map {name:?} has format {other} and this build reads formats up to {}; \
                 use the release that wrote it",
                ROOTS.len()
            ),
        ),
        None => {
            for root in ROOTS {
                refuse_if_rooted(&Tree::new(relation.clone(), root), backend)?;
            }
            (
                ErrorKind::WrongFormat,
                format!("relation {name:?} is not a key-value map; choose another name"),
            )
        }
    };
    Err(Error::new(kind, message).with_relation(name))
}

/// The names of those relations that are maps, whether or not they can be opened.
pub(super) fn maps_among(relations: Vec<Relation>, backend: &Backend) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for relation in relations {
        let name = relation.name().to_owned();
        match identify(relation, backend).map_err(|error| (error.kind(), error)) {
            Ok(_) | Err((ErrorKind::Damaged | ErrorKind::Incompatible, _)) => names.push(name),
            Err((ErrorKind::WrongFormat, _)) => {}
            Err((_, error)) => return Err(error),
        }
    }
    Ok(names)
}

/// A root that keeps all a node's promises is no accident, so it tells a map that has lost its
/// header from a relation that never had one.
fn refuse_if_rooted(tree: &Tree, backend: &Backend) -> Result<()> {
    let number = tree.root.number();
    let is_root = |page: &[u8]| {
        tree.node(number, page)
            .is_ok_and(|root| root.entries().is_ok())
    };
    match read_if_there(&tree.relation, backend, number)? {
        Some(page) if is_root(&page) => Err(damaged(tree)),
        _ => Ok(()),
    }
}

fn read_if_there<'b>(
    relation: &Relation,
    backend: &'b Backend,
    number: u32,
) -> Result<Option<PageRef<'b>>> {
    match backend.read(relation.block(number)) {
        Err(error) if error.kind() == ErrorKind::PastEnd => Ok(None),
        page => page.map(Some),
    }
}

pub(super) fn full(name: &str) -> Error {
    let message =
        format!("map {name:?} has reached the largest size of a relation; use another map");
    Error::new(ErrorKind::TooLarge, message).with_relation(name)
}
