//! Batches between their acknowledgement and their round of folding.

use autometer_model::{Label, Millis};

use crate::{
    Result, Store,
    sql::{Sql, values},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub received_at: Millis,
    /// The team of the token that it came with.
    pub team: Option<Label>,
    /// How much work it is to fold.
    pub weight: i64,
    pub batch: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backlog {
    pub batches: i64,
    pub weight: i64,
    pub oldest: Option<Millis>,
}

impl Store {
    /// Returns once the deliveries are on disk.
    pub async fn accept(&self, deliveries: &[Delivery]) -> Result<()> {
        let mut transaction = self.writer.begin_writing().await?;
        let text = "INSERT INTO inbox (received_at, team, weight, batch) VALUES {}";
        transaction.insert(text, deliveries, |it| values![it.received_at, &it.team, it.weight, &it.batch[..]]).await?;
        transaction.commit().await
    }

    /// The oldest deliveries with their ids, up to the first that brings them to `weight`.
    pub async fn pending(&self, weight: i64) -> Result<Vec<(i64, Delivery)>> {
        let text = "SELECT id, received_at, team, weight, batch FROM inbox WHERE id <= (
                SELECT MAX(id) FROM (
                    SELECT id, SUM(weight) OVER (ORDER BY id) - weight AS ahead FROM inbox ORDER BY id LIMIT 20000
                ) AS queue WHERE ahead < ?
            ) ORDER BY id";
        let read = |row: &mut crate::sql::Row| {
            let (id, received_at, team, weight) = (row.int()?, row.time()?, row.optional_label()?, row.int()?);
            Ok((id, Delivery { received_at, team, weight, batch: row.bytes()?.to_vec() }))
        };
        self.readers.rows(Sql::new(text, values![weight]), read).await
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        let text =
            "SELECT COUNT(*), CAST(COALESCE(SUM(weight), 0) AS BIGINT), COALESCE(MIN(received_at), 0) FROM inbox";
        let read = |row: &mut crate::sql::Row| {
            Ok(Backlog { batches: row.int()?, weight: row.int()?, oldest: Some(row.time()?).filter(|at| at.0 != 0) })
        };
        self.readers.row(Sql::new(text, []), read).await?.ok_or(sqlx::Error::RowNotFound.into())
    }
}
