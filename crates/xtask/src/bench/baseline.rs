//! The plain way to do the collector's job: one SQLite row an event under a random key, and `GROUP BY` on those.

use std::{str::FromStr, time::Instant};

use autometer_model::Millis;
use autometer_transport::now;
use sqlx::{
    ConnectOptions, Connection, QueryBuilder,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};

use super::{Bench, show};

const MEASURED_COMMITS: u64 = 300;
const ROWS_IN_A_COMMIT: u64 = 1000;

pub async fn run(bench: &Bench, events: u64, sessions: u64) -> anyhow::Result<()> {
    let options = SqliteConnectOptions::from_str(&bench.sandbox.sqlite("raw.db"))?
        .create_if_missing(true)
        .disable_statement_logging();
    let options = options
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("cache_size", "-32768");
    let mut database = options.connect().await?;
    let (since, month) = ((now() - 30 * Millis::DAY).0, 30 * Millis::DAY);
    // Loading in key order only saves waiting; the rows are spread over the keys just as random ones would be.
    let step = i64::MAX.cast_unsigned() / events;
    let fill = format!(
        "CREATE TABLE events (id TEXT PRIMARY KEY, session TEXT, team TEXT, host TEXT, state TEXT, at INTEGER, cost INTEGER) WITHOUT ROWID;
         WITH RECURSIVE row(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM row WHERE n < {events})
         INSERT INTO events SELECT printf('%016x', n * {step}), printf('%036d', n % {sessions}), 'team-' || n % 8, 'host-' || n % 2000,
            'server', {since} + abs(random()) % {month}, abs(random()) % 10000000 FROM row"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(fill)).execute(&mut database).await?;

    let (mut rng, began) = (fastrand::Rng::with_seed(bench.seed), Instant::now());
    for _ in 0..MEASURED_COMMITS {
        let mut insert = QueryBuilder::new("INSERT OR IGNORE INTO events ");
        insert.push_values(0..ROWS_IN_A_COMMIT, |mut row, _| {
            row.push_bind(format!("{:016x}", rng.i64(0..))).push_bind(format!("{:036}", rng.u64(..sessions)));
            row.push_bind("team-1").push_bind("host-1").push_bind("server").push_bind(since).push_bind(1);
        });
        insert.build().execute(&mut database).await?;
    }
    let rate = (MEASURED_COMMITS * ROWS_IN_A_COMMIT) as f64 / began.elapsed().as_secs_f64();
    show("baseline: random-key deduplicating inserts", format_args!("{rate:.0} events/s"));

    for (name, query) in [
        ("ranking", "SELECT session, SUM(cost) FROM events WHERE at >= ? GROUP BY 1 ORDER BY 2 DESC LIMIT 50"),
        ("spend by team", "SELECT team, SUM(cost) FROM events WHERE at >= ? GROUP BY 1"),
        ("readiness", "SELECT host, state, MAX(at) FROM events WHERE at >= ? GROUP BY 1"),
    ] {
        let began = Instant::now();
        sqlx::query(query).bind(since).fetch_all(&mut database).await?;
        show(format_args!("baseline: {name} from raw rows"), format_args!("{} ms", began.elapsed().as_millis()));
    }
    Ok(database.close().await?)
}
