//! Which slots are whose.

use std::ops::Range;

use shmem_layout::{Segment, SlotId, Tenancy};

use crate::Role;

/// For calls on a `Store`, so that these work when every backend's slot is taken.
pub(crate) const UTILITY_SLOTS: Range<usize> = 5..13;
/// The slots before the backends'.
pub(crate) const FIXED_SLOTS: usize = UTILITY_SLOTS.end;

/// The slot of a role other than `Backend`.
pub(crate) fn slot_of(role: Role) -> SlotId {
    debug_assert_ne!(role, Role::Backend);
    SlotId::new(role as usize)
}

pub(crate) fn role_of(slot: SlotId) -> Role {
    Role::ALL
        .get(slot.index())
        .copied()
        .unwrap_or(Role::Backend)
}

/// Whether every role that is needed has moved into its slot.
pub(crate) fn roles_are_up(segment: &Segment) -> bool {
    let is_up = |role| {
        segment.slot(slot_of(role)).tenancy() == Tenancy::Taken
            && segment.slot(slot_of(role)).pid().is_some()
    };
    Role::ALL
        .iter()
        .copied()
        .filter(|&role| role != Role::Backend)
        .filter(|&role| segment.head().mailboxes[slot_of(role).index()].is_needed())
        .all(is_up)
}
