//! The labels by which spend is grouped and filtered.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

/// Its name is also its column, its query parameter and its JSON field.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Team,
    User,
    Host,
    Project,
    Job,
    Gateway,
    Provider,
    ClientVersion,
    Headless,
    State,
    Cause,
    Charged,
    Model,
    AgentType,
}

impl Dimension {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
