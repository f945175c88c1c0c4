//! All of the collector's SQL, written once for SQLite and Postgres.
//!
//! SQL only stores, filters and sums. Ingest appends to the inbox; a [`Round`] then moves batches out of it
//! and writes all that follows from them in one transaction, so each is counted exactly once.

mod agents;
mod connect;
mod copy;
mod counters;
mod inbox;
mod ranking;
mod rollups;
mod round;
mod sessions;
mod spend;
mod sql;
mod tokens;

pub use agents::{Agent, AgentCounts, Health};
pub use counters::Series;
pub use inbox::{Backlog, Delivery};
pub use ranking::{Place, Ranking};
pub use rollups::RollupChanges;
pub use round::{Progress, Round};
pub use sessions::{Link, Record, StoredChunk};
pub use spend::{Filter, SpendQuery, SpendRow};
pub use tokens::{Scope, Token};

#[derive(Clone)]
pub struct Store {
    /// On SQLite this is one connection, so writers queue here and never wait on the file's lock.
    writer: sql::Pool,
    readers: sql::Pool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database must be given as sqlite://PATH or postgres://...")]
    Url,
    #[error("cannot create the database file: {0}")]
    File(std::io::Error),
    #[error("the database was written by a newer release of autometer (schema {0}); upgrade this one")]
    Newer(i64),
    #[error("cannot migrate the database: {0}")]
    Migrate(sqlx::migrate::MigrateError),
    #[error("{0}")]
    Sql(sqlx::Error),
    #[error("a stored session cannot be decoded: {0}")]
    Summary(minicbor::decode::Error),
    #[error("the target database is not empty")]
    NotEmpty,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(error)
    }
}

pub type Result<T> = std::result::Result<T, Error>;
