//! Hashed identifiers.

use std::num::NonZeroU64;

use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The hash of one of the client's ids. It can be matched and cannot be read.
///
/// Keys are stored, so the hash function is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Key(NonZeroU64);

impl Key {
    pub fn of(id: impl AsRef<[u8]>) -> Self {
        Self::seeded(id.as_ref(), 0)
    }

    /// A key for this one and a further part together.
    pub fn and(self, part: impl AsRef<[u8]>) -> Self {
        Self::seeded(part.as_ref(), self.0.get())
    }

    pub fn and_number(self, number: i64) -> Self {
        self.and(number.to_le_bytes())
    }

    pub fn and_key(self, other: Option<Key>) -> Self {
        self.and_number(other.map_or(0, Key::as_i64))
    }

    /// The same bits, as a database column holds them.
    pub fn as_i64(self) -> i64 {
        self.0.get().cast_signed()
    }

    fn seeded(bytes: &[u8], seed: u64) -> Self {
        Self(NonZeroU64::new(xxh3_64_with_seed(bytes, seed)).unwrap_or(NonZeroU64::MIN))
    }
}
