//! JSON values as the client really writes them.

use std::{borrow::Cow, fmt, ops::Deref};

use autometer_model::Millis;
use serde::{
    Deserialize, Deserializer,
    de::{Error, Unexpected, Visitor},
};
use serde_json::value::RawValue;

/// A string that may hold a lone surrogate, which JavaScript writes when it cuts text short.
#[derive(Clone, Debug, Default)]
pub(crate) struct Text<'a>(pub Cow<'a, str>);

impl Text<'_> {
    pub fn time(&self) -> Option<Millis> {
        time(self)
    }
}

pub(crate) fn time(text: &str) -> Option<Millis> {
    text.parse::<jiff::Timestamp>().ok().map(Millis::from)
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;

        impl<'de> Visitor<'de> for Lossy {
            type Value = Text<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Text(utf8(bytes)))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(Text(utf8(bytes).into_owned().into()))
            }
        }

        deserializer.deserialize_bytes(Lossy)
    }
}

/// `String::from_utf8_lossy`, which alone is several times slower on valid text.
pub(crate) fn utf8(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// A count, written as a number, as a string or as null.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count(pub u64);

impl Count {
    pub fn from_float(number: f64) -> Option<Self> {
        (number >= 0.0).then_some(Self(number as u64))
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self).ok().or_else(|| Self::from_float(text.trim().parse().ok()?))
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;

        impl Visitor<'_> for Any {
            type Value = Count;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a count")
            }

            fn visit_u64<E>(self, count: u64) -> Result<Count, E> {
                Ok(Count(count))
            }

            fn visit_f64<E: Error>(self, number: f64) -> Result<Count, E> {
                Count::from_float(number).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Count, E> {
                Count::parse(text).ok_or_else(|| E::invalid_value(Unexpected::Other("other text"), &self))
            }

            fn visit_unit<E>(self) -> Result<Count, E> {
                Ok(Count(0))
            }
        }

        deserializer.deserialize_any(Any)
    }
}

/// Reads a value whose shape varies, if it has this one.
pub(crate) fn shaped<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

pub(crate) fn is(text: &Option<Text>, expected: &str) -> bool {
    text.as_deref() == Some(expected)
}
