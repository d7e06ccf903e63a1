//! Ranges of keys.

use std::cmp::Ordering;
use std::ops::{Bound, RangeBounds};

/// The order of bytes. Most keys are so short that a call to `memcmp` costs more than this.
#[inline(always)]
pub(super) fn compare(mut a: &[u8], mut b: &[u8]) -> Ordering {
    while let (Some((x, a_rest)), Some((y, b_rest))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if x != y {
            return u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y));
        }
        (a, b) = (a_rest, b_rest);
    }
    a.iter().cmp(b)
}

/// The least key that sorts after `key`.
pub(super) fn just_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Which end of a range.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Front,
    Back,
}

/// The keys `from..to`. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct KeyRange {
    pub from: Vec<u8>,
    pub to: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn of<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> KeyRange {
        KeyRange {
            from: match range.start_bound() {
                Bound::Included(key) => key.as_ref().to_vec(),
                Bound::Excluded(key) => just_after(key.as_ref()),
                Bound::Unbounded => Vec::new(),
            },
            to: match range.end_bound() {
                Bound::Included(key) => Some(just_after(key.as_ref())),
                Bound::Excluded(key) => Some(key.as_ref().to_vec()),
                Bound::Unbounded => None,
            },
        }
    }

    pub fn with_prefix(prefix: &[u8]) -> KeyRange {
        KeyRange {
            from: prefix.to_vec(),
            to: (prefix.iter().rposition(|&byte| byte < u8::MAX))
                .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat()),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.to.as_ref().is_some_and(|to| self.from >= *to)
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        compare(&self.from, key).is_le()
            && self.to.as_deref().is_none_or(|to| compare(key, to).is_lt())
    }

    /// For a `BTreeMap`, which refuses a range that ends before it starts.
    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        let to = self.to.as_deref().map(|to| to.max(&self.from));
        (
            Bound::Included(&self.from),
            to.map_or(Bound::Unbounded, Bound::Excluded),
        )
    }

    /// Gives up `key`, and all between it and that end.
    #[inline]
    pub fn pass(&mut self, end: End, key: &[u8]) {
        match end {
            End::Front => {
                key.clone_into(&mut self.from);
                self.from.push(0);
            }
            End::Back => key.clone_into(self.to.get_or_insert_default()),
        }
    }

    /// The part that has been given up at `end`, now that `rest` is left. `None` is nothing.
    pub fn up_to(mut self, end: End, rest: Option<&KeyRange>) -> KeyRange {
        match (end, rest) {
            (End::Front, Some(rest)) => self.to = Some(rest.from.clone()),
            (End::Back, Some(KeyRange { to: Some(to), .. })) => self.from.clone_from(to),
            (End::Back, Some(_)) => self.to = Some(Vec::new()),
            (_, None) => {}
        }
        self
    }
}
