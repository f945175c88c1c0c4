//! Walks JSON, finding where values end without decoding them.
//!
//! Nearly all of a transcript is text that is skipped. General parsers stop at every escape in it, which made
//! them most of the time spent; this looks only for a string's closing quote, sixteen bytes at a time. The
//! structure is checked where it is entered, and only the brackets where it is skipped.

use wide::u8x16;

/// Far deeper than any row or export that the client writes.
const MAX_NESTING: usize = 1000;

/// What is wrong with the text.
pub(crate) type Result<T> = std::result::Result<T, &'static str>;

const ENDS_TOO_SOON: &str = "the text ends too soon";
const BAD_SYNTAX: &str = "bad syntax";

pub(crate) struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                next => return next.copied().ok_or(ENDS_TOO_SOON),
            }
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err("more text follows the value"))
    }

    /// Calls `each` with every key of the object that comes next. It must take the key's value.
    #[inline]
    pub fn members(&mut self, mut each: impl FnMut(&mut Self, &'a [u8]) -> Result<()>) -> Result<()> {
        self.sequence(b'{', b'}', |scanner| {
            let key = if scanner.peek()? == b'"' { scanner.string()? } else { return Err(BAD_SYNTAX) };
            scanner.expect(b':')?;
            each(scanner, &key[1..key.len() - 1])
        })
    }

    /// Calls `each` at every item of the list that comes next. It must take the item.
    pub fn items(&mut self, each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(b'[', b']', each)
    }

    /// Takes the next value, and gives it as it is written.
    #[inline]
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        let (first, start) = (self.peek()?, self.at);
        match first {
            b'"' => return self.string(),
            b'{' | b'[' => self.skip_nested()?,
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => {
                self.at += self.bytes[start..]
                    .iter()
                    .take_while(|byte| matches!(byte, b'+' | b'-' | b'.' | b'0'..=b'9' | b'E' | b'a'..=b'z'))
                    .count();
            }
            _ => return Err(BAD_SYNTAX),
        }
        Ok(&self.bytes[start..self.at])
    }

    #[inline]
    fn sequence(&mut self, open: u8, close: u8, mut each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open).map_err(|_| "a value has the wrong type")?;
        if self.peek()? != close {
            each(self)?;
            while self.peek()? == b',' {
                self.at += 1;
                each(self)?;
            }
        }
        self.expect(close)
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.peek()? != byte {
            return Err(BAD_SYNTAX);
        }
        self.at += 1;
        Ok(())
    }

    fn skip_nested(&mut self) -> Result<()> {
        let mut depth = 0;
        loop {
            match self.bytes.get(self.at).ok_or(ENDS_TOO_SOON)? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' if depth == MAX_NESTING => return Err("it is nested more than 1000 deep"),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// With its quotes.
    #[inline]
    fn string(&mut self) -> Result<&'a [u8]> {
        let start = self.at;
        // Keys and ids are short and have no escapes.
        let near = self.bytes[start + 1..].first_chunk::<48>().map(|next| mask(next, |at| equal(next, at, b'"')));
        let end = near.filter(|quotes| *quotes != 0).map(|quotes| start + 1 + quotes.trailing_zeros() as usize);
        let end = end.filter(|end| self.bytes[end - 1] != b'\\').or_else(|| closing_quote(self.bytes, start + 1));
        self.at = end.ok_or(ENDS_TOO_SOON)? + 1;
        Ok(&self.bytes[start..self.at])
    }
}

#[inline]
fn equal(block: &[u8], at: usize, byte: u8) -> u8x16 {
    u8x16::from_array(block[at..].first_chunk().copied().unwrap_or_default()).simd_eq(u8x16::splat(byte))
}

/// A bit for each of a block's bytes, from a test of sixteen at a time.
#[inline]
fn mask<const LENGTH: usize>(_block: &[u8; LENGTH], test: impl Fn(usize) -> u8x16) -> u64 {
    (0..LENGTH / 16).fold(0, |bits, part| bits | u64::from(test(part * 16).to_bitmask()) << (part * 16))
}

/// The first quote from `from` on that an even number of backslashes stands before.
fn closing_quote(bytes: &[u8], from: usize) -> Option<usize> {
    let closes =
        |at: usize| bytes[at] == b'"' && bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
    let mut at = from;
    // Each block has two bytes before it, by which nearly every escaped quote is passed over unvisited.
    while let Some(block) = at.checked_sub(2).and_then(|start| bytes[start..].first_chunk::<66>()) {
        let may_close =
            |part| equal(block, part + 2, b'"') & (!equal(block, part + 1, b'\\') | equal(block, part, b'\\'));
        if (may_close(0) | may_close(16) | may_close(32) | may_close(48)).to_bitmask() != 0 {
            let mut candidates = mask(block, may_close);
            while candidates != 0 {
                let candidate = at + candidates.trailing_zeros() as usize;
                if closes(candidate) {
                    return Some(candidate);
                }
                candidates &= candidates - 1;
            }
        }
        at += 64;
    }
    (at..bytes.len()).find(|at| closes(*at))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, value::RawValue};

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let text = || r#"[\\"a\]},€\n]{0,8}x{0,130}[\\"]{0,4}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            text().prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 20, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter)
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_value_ends_where_a_real_parser_says_and_no_cut_list_is_whole(items in prop::collection::vec(json(), 0..5), cut: prop::sample::Index) {
            let list = Value::from(items);
            for text in [list.to_string(), format!("{list:#}")] {
                let mut found = Vec::new();
                Scanner::new(text.as_bytes()).items(|scanner| scanner.skip().map(|item| found.push(item))).unwrap();
                let expected: Vec<&RawValue> = serde_json::from_str(&text).unwrap();
                prop_assert_eq!(found, expected.iter().map(|item| item.get().as_bytes()).collect::<Vec<_>>());
                prop_assert!(Scanner::new(&text.as_bytes()[..cut.index(text.len())]).skip().is_err());
            }
        }
    }

    #[test]
    fn nesting_past_the_limit_is_refused() {
        let nested = |depth| Scanner::new(["[".repeat(depth), "]".repeat(depth)].concat().as_bytes()).skip().map(drop);
        assert_eq!((nested(MAX_NESTING), nested(MAX_NESTING + 1)), (Ok(()), Err("it is nested more than 1000 deep")));
    }
}
