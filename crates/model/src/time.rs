//! Instants and the windows between them.

use std::{
    ops::{Add, Sub},
    time::SystemTime,
};

use jiff::{Timestamp, civil::Date, tz::Offset};
use minicbor::{Decode, Encode};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Millis(pub i64);

impl Millis {
    pub const SECOND: i64 = 1000;
    pub const MINUTE: i64 = 60 * Self::SECOND;
    /// The grain of stored spend. Every time zone's days begin on a quarter of an hour.
    pub const QUARTER: i64 = 15 * Self::MINUTE;
    pub const HOUR: i64 = 60 * Self::MINUTE;
    pub const DAY: i64 = 24 * Self::HOUR;

    pub const EARLIEST: Self = Self(0);
    /// A midnight in the year 9000: later than any event, and safe to do calendar sums on.
    pub const LATEST: Self = Self(2_570_000 * Self::DAY);

    pub fn floor(self, span: i64) -> Self {
        Self(self.0 - self.0.rem_euclid(span))
    }

    pub fn ceil(self, span: i64) -> Self {
        (self + (span - 1)).floor(span)
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.clamp(Self::EARLIEST, Self::LATEST).0).unwrap_or_default()
    }

    pub fn utc_date(self) -> Date {
        Offset::UTC.to_datetime(self.timestamp()).date()
    }
}

/// The start of the day in UTC.
impl From<Date> for Millis {
    fn from(date: Date) -> Self {
        Offset::UTC.to_timestamp(date.into()).map_or(Self::LATEST, Self::from)
    }
}

impl From<Timestamp> for Millis {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl From<SystemTime> for Millis {
    fn from(time: SystemTime) -> Self {
        Timestamp::try_from(time).unwrap_or_default().into()
    }
}

impl Add<i64> for Millis {
    type Output = Self;

    fn add(self, span: i64) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Sub<i64> for Millis {
    type Output = Self;

    fn sub(self, span: i64) -> Self {
        Self(self.0.saturating_sub(span))
    }
}

impl Sub for Millis {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// The time from `from` up to, and not including, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: Millis,
    pub to: Millis,
}

impl Window {
    pub const ALL: Self = Self { from: Millis::EARLIEST, to: Millis::LATEST };

    /// The last `span`, open at its end so that a clock a little ahead hides nothing.
    pub fn last(span: i64, now: Millis) -> Self {
        Self { from: (now - span).max(Millis::EARLIEST).floor(Millis::QUARTER), to: Millis::LATEST }
    }

    pub fn contains(self, at: Millis) -> bool {
        self.from <= at && at < self.to
    }
}
