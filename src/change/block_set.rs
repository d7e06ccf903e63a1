//! A set of block numbers, at a bit for each block near one of its members.

const WORDS: usize = 64;
const CHUNK: usize = 64 * WORDS;

#[derive(Debug, Default)]
pub(super) struct BlockSet {
    chunks: Vec<Option<Box<[u64; WORDS]>>>,
    len: u64,
}

impl BlockSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub fn contains(&self, block: u32) -> bool {
        let block = block as usize;
        let chunk = self.chunks.get(block / CHUNK).and_then(Option::as_ref);
        chunk.is_some_and(|words| words[block % CHUNK / 64] >> (block % 64) & 1 != 0)
    }

    /// Adds `block`, and says whether it is new.
    pub fn insert(&mut self, block: u32) -> bool {
        let (is_new, block) = (!self.contains(block), block as usize);
        self.chunks
            .resize(self.chunks.len().max(block / CHUNK + 1), None);
        let words = self.chunks[block / CHUNK].get_or_insert_with(|| Box::new([0; WORDS]));
        words[block % CHUNK / 64] |= 1 << (block % 64);
        self.len += u64::from(is_new);
        is_new
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let used = (0..self.chunks.len()).filter(|&chunk| self.chunks[chunk].is_some());
        used.flat_map(|chunk| chunk * CHUNK..(chunk + 1) * CHUNK)
            .map(|block| block as u32)
            .filter(|&block| self.contains(block))
    }
}
