//! Claude Code releases, and the ones at which its evidence changes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32, u32, u32);

impl Release {
    /// Classifier requests appear as trace spans.
    pub const TRACES_CLASSIFIER: Self = Self(2, 1, 268);
    /// The client asks the server for the check.
    pub const ASKS_SERVER: Self = Self(2, 1, 278);
    /// A transcript marks the result of each billed check.
    pub const MARKS_BILLED_CHECKS: Self = Self(2, 1, 281);
    /// A logged decision carries the classifier's verdict.
    pub const LOGS_VERDICTS: Self = Self(2, 1, 301);
    /// With no result from the server, the client stops paying for checks and goes without.
    pub const GOES_UNCHECKED: Self = Self(2, 1, 319);
    /// The client's own totals include the classifier.
    pub const TOTALS_CLASSIFIER: Self = Self(2, 1, 326);
    /// Classifier requests appear as log records.
    pub const LOGS_CLASSIFIER: Self = Self(2, 1, 349);
    /// The newest release among the test recordings.
    pub const NEWEST_TESTED: Self = Self(2, 1, 358);

    /// Reads `2.1.358`, with or without a suffix such as `-beta.1`.
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(['.', '-', '+', ' ']).map(|part| part.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }

    /// The length of the classifier's policy prompt, by the nearest release in which it was measured.
    pub fn policy_chars(self) -> u64 {
        const MEASURED: [(Release, u64); 3] =
            [(Release(2, 1, 264), 119_000), (Release(2, 1, 287), 128_000), (Release(2, 1, 337), 140_000)];
        MEASURED.iter().find(|(before, _)| self < *before).map_or(142_600, |(_, chars)| *chars)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
