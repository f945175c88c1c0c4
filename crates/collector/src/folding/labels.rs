//! Caps the values of each metric label, so that series do not grow with the fleet.

use std::collections::{BTreeMap, BTreeSet};

use autometer_model::{Label, Labels};
use autometer_store::{Result, Store};
use strum::{EnumString, IntoStaticStr};

use crate::Options;

pub(crate) const OTHER: Label = Label::constant("other");
pub(crate) const UNKNOWN: Label = Label::constant("unknown");
pub(crate) const UNCATEGORISED: Label = Label::constant("uncategorised");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Kind {
    Team,
    Gateway,
    Model,
    Category,
}

/// The first values of each kind of label get series of their own, for good. The rest are `other`.
#[derive(Default)]
pub(crate) struct SeriesLabels {
    admitted: BTreeMap<Kind, BTreeSet<Label>>,
    max_teams: usize,
    max_others: usize,
}

impl SeriesLabels {
    pub async fn load(store: &Store, options: &Options) -> Result<Self> {
        let settings = &options.settings;
        let always = [
            (Kind::Team, Label::constant(Labels::UNASSIGNED)),
            (Kind::Gateway, UNKNOWN),
            (Kind::Model, settings.prices.model(&settings.estimate.classifier_model).name),
            (Kind::Category, UNCATEGORISED),
        ];
        let stored =
            store.series_labels().await?.into_iter().filter_map(|(kind, value)| Some((kind.parse().ok()?, value)));
        let mut labels =
            Self { admitted: BTreeMap::new(), max_teams: options.max_teams, max_others: options.max_label_values };
        for (kind, value) in always.into_iter().chain(stored) {
            labels.admitted.entry(kind).or_default().insert(value);
        }
        Ok(labels)
    }

    /// True if the value is new and there was room for it.
    pub fn admit(&mut self, kind: Kind, value: &Label) -> bool {
        let values = self.admitted.entry(kind).or_default();
        let has_room = values.len() <= if kind == Kind::Team { self.max_teams } else { self.max_others };
        has_room && *value != OTHER && !values.contains(value) && values.insert(value.clone())
    }

    pub fn capped(&self, kind: Kind, value: &Label) -> Label {
        self.admitted.get(&kind).and_then(|values| values.get(value)).cloned().unwrap_or(OTHER)
    }

    pub fn all(&self, kind: Kind) -> Vec<Label> {
        self.admitted.get(&kind).into_iter().flatten().cloned().chain([OTHER]).collect()
    }
}
