//! JSON values as the client really writes them. A field of an unexpected type reads as absent, so that a
//! release that changes one field does not make its whole rows unreadable.

mod scan;

use std::{borrow::Cow, fmt, ops::Deref};

use autometer_model::Millis;
pub(crate) use scan::{Result, Scanner};
use serde::{Deserializer, de::Visitor};

/// No row has more calls, results or models than this.
const MOST_ITEMS: usize = 100_000;

pub(crate) trait Read<'a>: Sized {
    /// Takes the next value. `None` if it is null or of another type.
    fn read(scanner: &mut Scanner<'a>) -> Result<Option<Self>>;
}

/// Reads text that is one value and nothing else.
pub(crate) fn parse<'a, T: Read<'a>>(bytes: &'a [u8]) -> Result<Option<T>> {
    let mut scanner = Scanner::new(bytes);
    let value = T::read(&mut scanner)?;
    scanner.finish().map(|()| value)
}

/// Declares the fields of an object that are read, each optional and with its keys. All others are skipped.
macro_rules! object {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident $(<$life:lifetime>)? {
        $($(#[$field_doc:meta])* $field_visibility:vis $field:ident: $type:ty = $($key:literal)|+,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        $visibility struct $name $(<$life>)? {
            $($(#[$field_doc])* $field_visibility $field: Option<$type>,)*
        }

        impl<'a> $crate::json::Read<'a> for $name $(<$life>)? {
            fn read(scanner: &mut $crate::json::Scanner<'a>) -> $crate::json::Result<Option<Self>> {
                if scanner.peek()? != b'{' {
                    return scanner.skip().map(|_| None);
                }
                let mut object = Self::default();
                scanner.members(|scanner, key| match key {
                    $($($key)|+ => $crate::json::Read::read(scanner).map(|value| object.$field = value),)*
                    _ => scanner.skip().map(drop),
                })?;
                Ok(Some(object))
            }
        }
    )*};
}
pub(crate) use object;

/// Any value but null, as it is written.
#[derive(Clone, Copy)]
pub(crate) struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    pub fn read<T: Read<'a>>(self) -> Option<T> {
        parse(self.0).ok()?
    }
}

impl<'a> Read<'a> for Raw<'a> {
    #[inline]
    fn read(scanner: &mut Scanner<'a>) -> Result<Option<Self>> {
        scanner.skip().map(|value| (value != b"null").then_some(Self(value)))
    }
}

impl Read<'_> for bool {
    fn read(scanner: &mut Scanner) -> Result<Option<Self>> {
        scanner.skip().map(|value| matches!(value, b"true" | b"false").then_some(value == b"true"))
    }
}

impl<'a, T: Read<'a>> Read<'a> for Vec<T> {
    fn read(scanner: &mut Scanner<'a>) -> Result<Option<Self>> {
        if scanner.peek()? != b'[' {
            return scanner.skip().map(|_| None);
        }
        let mut items = Vec::new();
        scanner.items(|scanner| push(&mut items, T::read(scanner)?)).map(|()| Some(items))
    }
}

/// An object whose keys are names.
#[derive(Default)]
pub(crate) struct ByName<'a, T>(pub Vec<(Cow<'a, str>, T)>);

impl<'a, T: Read<'a>> Read<'a> for ByName<'a, T> {
    fn read(scanner: &mut Scanner<'a>) -> Result<Option<Self>> {
        if scanner.peek()? != b'{' {
            return scanner.skip().map(|_| None);
        }
        let mut entries = Vec::new();
        scanner
            .members(|scanner, key| push(&mut entries, T::read(scanner)?.map(|value| (utf8(key), value))))
            .map(|()| Some(Self(entries)))
    }
}

pub(crate) fn push<T>(items: &mut Vec<T>, item: Option<T>) -> Result<()> {
    items.extend(item);
    if items.len() > MOST_ITEMS { Err("a list is too long") } else { Ok(()) }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Text<'a>(pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'a> Read<'a> for Text<'a> {
    #[inline]
    fn read(scanner: &mut Scanner<'a>) -> Result<Option<Self>> {
        match scanner.skip()? {
            [b'"', plain @ .., b'"'] if memchr::memchr(b'\\', plain).is_none() => Ok(Some(Self(utf8(plain)))),
            quoted @ [b'"', ..] => unescape(quoted).map(|text| Some(Self(text.into()))),
            _ => Ok(None),
        }
    }
}

/// Asking for bytes lets a lone surrogate through, which JavaScript writes when it cuts text short.
fn unescape(quoted: &[u8]) -> Result<String> {
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> std::result::Result<String, E> {
            Ok(utf8(bytes).into_owned())
        }
    }

    serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Lossy).map_err(|_| "a string has a bad escape")
}

/// `String::from_utf8_lossy`, which alone is several times slower on valid text.
pub(crate) fn utf8(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub(crate) fn time(text: &str) -> Option<Millis> {
    text.parse::<jiff::Timestamp>().ok().map(Millis::from)
}

pub(crate) fn is(text: &Option<Text>, expected: &str) -> bool {
    text.as_deref() == Some(expected)
}

/// A count, written as a number or as a string. Anything else but null is an error, and never a silent 0.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count(pub u64);

impl Count {
    pub fn from_float(number: f64) -> Option<Self> {
        (number >= 0.0).then_some(Self(number as u64))
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self).ok().or_else(|| Self::from_float(text.trim().parse().ok()?))
    }

    pub fn or_zero(count: Option<Self>) -> u64 {
        count.map_or(0, |count| count.0)
    }
}

impl Read<'_> for Count {
    fn read(scanner: &mut Scanner) -> Result<Option<Self>> {
        let count = |Raw(written): Raw| {
            Self::parse(utf8(written).trim_matches('"')).ok_or("a count is not a number of 0 or more")
        };
        <Raw as Read>::read(scanner)?.map(count).transpose()
    }
}
