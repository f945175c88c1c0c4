//! Short names: of a session, a model, a team, a host.

use std::{borrow::Borrow, fmt, ops::Deref};

use compact_str::CompactString;
use minicbor::{Decoder, Encoder, decode, encode};
use serde::{Deserialize, Serialize};

/// Text that is at most [`Label::MAX_BYTES`] long and has no NUL, which Postgres cannot store.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Label(CompactString);

impl Label {
    pub const MAX_BYTES: usize = 200;

    pub fn new(text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(Self::MAX_BYTES)];
        if text.contains('\0') { Self::new(&text.replace('\0', "\u{fffd}")) } else { Self(text.into()) }
    }

    pub const fn constant(text: &'static str) -> Self {
        Self(CompactString::const_new(text))
    }

    /// `None` for empty text.
    pub fn some(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::new(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Label {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<C> minicbor::Encode<C> for Label {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
        to.str(self)?.ok()
    }
}

impl<C> minicbor::Decode<'_, C> for Label {
    fn decode(from: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        from.str().map(Self::new)
    }
}

impl utoipa::PartialSchema for Label {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        String::schema()
    }
}

impl utoipa::ToSchema for Label {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters_and_nul_is_replaced() {
        assert_eq!(Label::new(&"€".repeat(100)).len(), 198);
        assert_eq!(Label::new("a\0b").as_str(), "a\u{fffd}b");
        assert!(Label::new(&"\0".repeat(300)).len() <= Label::MAX_BYTES);
    }
}
