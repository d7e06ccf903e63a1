//! A queue of entries that owns their bytes, all in one allocation.

use std::collections::VecDeque;

use super::node::Entry;

#[derive(Default)]
pub(super) struct Entries {
    bytes: Vec<u8>,
    places: VecDeque<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    key: usize,
    value: usize,
    end: usize,
    chained: bool,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The bytes of all entries pushed since the last `clear`.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
    }

    /// Makes room for about `bytes` of small entries.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes + 256);
        self.places.reserve(bytes / 64);
    }

    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) {
        let key = self.bytes.len();
        self.bytes.extend_from_slice(entry.key);
        let value = self.bytes.len();
        self.bytes.extend_from_slice(entry.value);
        self.places.push_back(Place {
            key,
            value,
            end: self.bytes.len(),
            chained: entry.chained,
        });
    }

    /// Adds to the value of the last entry.
    pub fn extend_last(&mut self, more: &[u8]) {
        if let Some(last) = self.places.back_mut() {
            self.bytes.extend_from_slice(more);
            last.end = self.bytes.len();
        }
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<Entry<'_>> {
        self.places.pop_front().map(|place| self.at(place))
    }

    pub fn pop_back(&mut self) -> Option<Entry<'_>> {
        self.places.pop_back().map(|place| self.at(place))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        self.places.iter().map(|&place| self.at(place))
    }

    #[inline]
    fn at(
        &self,
        Place {
            key,
            value,
            end,
            chained,
        }: Place,
    ) -> Entry<'_> {
        Entry {
            key: &self.bytes[key..value],
            value: &self.bytes[value..end],
            chained,
        }
    }
}
