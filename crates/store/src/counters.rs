//! The fleet's counters. They live here so that they survive restarts and are the same on every replica.

use autometer_model::Label;

use crate::{
    Result, Store,
    sql::{Row, Sql, Transaction, values},
};

/// A counter's name and up to three labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Series {
    pub family: Label,
    pub labels: [Label; 3],
}

impl Store {
    pub async fn counters(&self) -> Result<Vec<(Series, i64)>> {
        let read = |row: &mut Row| {
            Ok((Series { family: row.label()?, labels: [row.label()?, row.label()?, row.label()?] }, row.int()?))
        };
        self.readers.rows(Sql::new("SELECT family, scope, detail, variant, value FROM counters", []), read).await
    }

    /// The label values that have series of their own, each with its kind.
    pub async fn series_labels(&self) -> Result<Vec<(Label, Label)>> {
        self.readers
            .rows(Sql::new("SELECT kind, value FROM series_labels", []), |row| Ok((row.label()?, row.label()?)))
            .await
    }
}

pub(crate) async fn write(
    transaction: &mut Transaction,
    rises: &[(Series, i64)],
    labels: &[(Label, Label)],
) -> Result<()> {
    let text = "INSERT INTO counters VALUES {}
        ON CONFLICT (family, scope, detail, variant) DO UPDATE SET value = counters.value + excluded.value";
    transaction
        .insert(text, rises, |(Series { family, labels: [scope, detail, variant] }, rise)| {
            values![family, scope, detail, variant, *rise]
        })
        .await?;
    transaction
        .insert("INSERT INTO series_labels VALUES {} ON CONFLICT DO NOTHING", labels, |(kind, value)| {
            values![kind, value]
        })
        .await
}
