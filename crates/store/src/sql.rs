//! The little that differs between the two databases. Everything else is written against this.

use std::borrow::Cow;

use autometer_model::{Label, Millis};
use futures_util::{StreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, Database, Encode, PgPool, Postgres, Row as _, Sqlite, SqlitePool, Type, postgres::PgRow,
    query::Query, sqlite::SqliteRow,
};

use crate::Result;

#[derive(Clone)]
pub(crate) enum Either<S, P> {
    Sqlite(S),
    Postgres(P),
}

pub(crate) type Pool = Either<SqlitePool, PgPool>;
pub(crate) type Transaction = Either<sqlx::Transaction<'static, Sqlite>, sqlx::Transaction<'static, Postgres>>;

/// Repeats one body for each database. `$wrap` puts a value back into the matching variant.
macro_rules! on_either {
    ($either:expr, $inner:pat $(, $wrap:ident)? => $body:expr) => {
        match $either {
            Either::Sqlite($inner) => {
                $(let $wrap = Either::Sqlite;)?
                $body
            }
            Either::Postgres($inner) => {
                $(let $wrap = Either::Postgres;)?
                $body
            }
        }
    };
}
pub(crate) use on_either;

#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Int(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

macro_rules! values_from {
    ($($from:ty: |$it:ident| $value:expr,)*) => {
        $(impl<'a> From<$from> for Value<'a> {
            fn from($it: $from) -> Self {
                $value
            }
        })*
    };
}

values_from! {
    i64: |number| Value::Int(number),
    bool: |flag| Value::Int(flag.into()),
    Millis: |at| Value::Int(at.0),
    &'a str: |text| Value::Text(text.into()),
    &'a Label: |label| label.as_str().into(),
    &'a Option<Label>: |label| label.as_deref().unwrap_or_default().into(),
    &'a [u8]: |bytes| Value::Bytes(bytes.into()),
    Vec<u8>: |bytes| Value::Bytes(bytes.into()),
}

/// A list of values of mixed types.
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::sql::Value::from($value)),*] };
}
pub(crate) use values;

/// A statement with `?` for each value. Users' text only ever enters as a value.
pub(crate) struct Sql<'a> {
    text: String,
    values: Vec<Value<'a>>,
    reusable: bool,
}

impl<'a> Sql<'a> {
    pub fn new(text: impl Into<String>, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        Self { text: text.into(), values: values.into_iter().collect(), reusable: true }
    }

    /// A statement with numbers written into it, so that the planner sees them. It is not kept prepared.
    pub fn once(text: impl Into<String>) -> Self {
        Self { reusable: false, ..Self::new(text, []) }
    }

    pub fn push(&mut self, text: &str, values: impl IntoIterator<Item = Value<'a>>) {
        self.text.push_str(text);
        self.values.extend(values);
    }

    fn query<'q, DB: Database + sqlx::database::HasStatementCache>(&self) -> Query<'q, DB, DB::Arguments>
    where
        i64: Encode<'q, DB> + Type<DB>,
        for<'v> &'v str: Encode<'v, DB> + Type<DB>,
        for<'v> &'v [u8]: Encode<'v, DB> + Type<DB>,
    {
        let text = if DB::NAME == Postgres::NAME { numbered(&self.text) } else { self.text.clone() };
        let query = sqlx::query(AssertSqlSafe(text)).persistent(self.reusable);
        self.values.iter().fold(query, |query, value| match value {
            Value::Int(number) => query.bind(*number),
            Value::Text(text) => query.bind(&**text),
            Value::Bytes(bytes) => query.bind(&**bytes),
        })
    }
}

/// Postgres wants `$1`, which SQLite takes too but looks up slowly.
fn numbered(text: &str) -> String {
    use std::fmt::Write;
    let mut pieces = text.split('?');
    let mut numbered = pieces.next().unwrap_or_default().to_owned();
    for (number, piece) in (1..).zip(pieces) {
        let _ = write!(numbered, "${number}{piece}");
    }
    numbered
}

/// `?, ?, ?`
pub(crate) fn marks(count: usize) -> String {
    vec!["?"; count].join(", ")
}

/// Splits a list into runs of a few fixed lengths, so that a few prepared statements serve any list.
pub(crate) fn runs<T>(mut items: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let length = [128, 32, 8, 2, 1].into_iter().find(|length| *length <= items.len())?;
        items.split_off(..length)
    })
}

/// A result row, read from left to right.
pub(crate) struct Row {
    row: Either<SqliteRow, PgRow>,
    next: usize,
}

impl Row {
    fn take<'r, T>(&'r mut self) -> Result<T>
    where
        T: sqlx::Decode<'r, Sqlite> + sqlx::Decode<'r, Postgres>,
    {
        self.next += 1;
        Ok(on_either!(&self.row, row => row.try_get_unchecked(self.next - 1))?)
    }

    pub fn int(&mut self) -> Result<i64> {
        self.take()
    }

    pub fn time(&mut self) -> Result<Millis> {
        self.take().map(Millis)
    }

    pub fn text(&mut self) -> Result<&str> {
        self.take()
    }

    pub fn label(&mut self) -> Result<Label> {
        self.text().map(Label::new)
    }

    pub fn optional_label(&mut self) -> Result<Option<Label>> {
        self.text().map(Label::some)
    }

    pub fn bytes(&mut self) -> Result<&[u8]> {
        self.take()
    }

    /// Every column, by name.
    pub fn into_columns(mut self) -> Result<Vec<(String, Value<'static>)>> {
        use sqlx::{Column, TypeInfo, ValueRef};
        let count = on_either!(&self.row, row => row.len());
        let column = |index: usize| {
            let (name, kind) = on_either!(&self.row, row => {
                (row.column(index).name().to_owned(), row.try_get_raw(index)?.type_info().name().to_owned())
            });
            let value = match kind.as_str() {
                "TEXT" => Value::Text(self.text()?.to_owned().into()),
                "BLOB" | "BYTEA" => self.bytes()?.to_vec().into(),
                _ => self.int()?.into(),
            };
            Ok((name, value))
        };
        (0..count).map(column).collect()
    }
}

impl Pool {
    pub async fn rows<T>(&self, sql: Sql<'_>, mut read: impl FnMut(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        on_either!(self, pool, wrap => {
            let rows = sql.query().fetch_all(pool).await?;
            rows.into_iter().map(|row| read(&mut Row { row: wrap(row), next: 0 })).collect()
        })
    }

    pub async fn row<T>(&self, sql: Sql<'_>, read: impl FnMut(&mut Row) -> Result<T>) -> Result<Option<T>> {
        Ok(self.rows(sql, read).await?.pop())
    }

    /// Runs a statement whose `{}` stands for a list of `keys`.
    pub async fn rows_in<T>(
        &self,
        text: &str,
        keys: &[Value<'_>],
        mut read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        for keys in runs(keys) {
            found.extend(self.rows(Sql::new(text.replace("{}", &marks(keys.len())), keys.to_vec()), &mut read).await?);
        }
        Ok(found)
    }

    /// Gives the number of rows changed.
    pub async fn execute(&self, sql: Sql<'_>) -> Result<u64> {
        Ok(on_either!(self, pool => sql.query().execute(pool).await?.rows_affected()))
    }

    pub async fn begin_writing(&self) -> Result<Transaction> {
        // A transaction that only later asks SQLite for the write lock fails at once, where this one waits.
        self.begin("BEGIN IMMEDIATE", "BEGIN").await
    }

    pub async fn begin_snapshot(&self) -> Result<Transaction> {
        self.begin("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    async fn begin(&self, on_sqlite: &'static str, on_postgres: &'static str) -> Result<Transaction> {
        Ok(match self {
            Self::Sqlite(pool) => Either::Sqlite(pool.begin_with(on_sqlite).await?),
            Self::Postgres(pool) => Either::Postgres(pool.begin_with(on_postgres).await?),
        })
    }
}

impl Transaction {
    pub async fn execute(&mut self, sql: Sql<'_>) -> Result<u64> {
        Ok(on_either!(self, transaction => sql.query().execute(&mut **transaction).await?.rows_affected()))
    }

    /// Runs a statement whose `{}` stands for a list of `keys`.
    pub async fn execute_in(&mut self, text: &str, keys: &[i64]) -> Result<()> {
        for keys in runs(keys) {
            self.execute(Sql::new(text.replace("{}", &marks(keys.len())), keys.iter().map(|key| Value::Int(*key))))
                .await?;
        }
        Ok(())
    }

    /// Runs an insert whose `{}` stands for a row of values for each item.
    pub async fn insert<'a, T, Values>(
        &mut self,
        text: &str,
        items: &'a [T],
        row: impl Fn(&'a T) -> Values,
    ) -> Result<()>
    where
        Values: IntoIterator<Item = Value<'a>>,
    {
        for items in runs(items) {
            let values: Vec<Value> = items.iter().flat_map(&row).collect();
            let rows = vec![format!("({})", marks(values.len() / items.len())); items.len()].join(", ");
            self.execute(Sql::new(text.replace("{}", &rows), values)).await?;
        }
        Ok(())
    }

    pub fn stream(&mut self, sql: Sql<'static>) -> BoxStream<'_, Result<Row>> {
        on_either!(self, transaction, wrap => {
            sql.query().fetch(&mut **transaction).map(move |row| Ok(Row { row: wrap(row?), next: 0 })).boxed()
        })
    }

    pub async fn commit(self) -> Result<()> {
        Ok(on_either!(self, transaction => transaction.commit().await)?)
    }
}
