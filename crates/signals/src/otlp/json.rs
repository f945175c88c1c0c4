//! OTLP's JSON encoding, with numbers in any of the ways that exporters write them.

use std::{fmt, marker::PhantomData};

use autometer_model::Sightings;
use serde::{
    Deserialize, Deserializer as _,
    de::{SeqAccess, Visitor},
};
use serde_json::{Deserializer, error::Category, value::RawValue};

use super::{
    Error,
    attributes::{Attributes, Name, Value},
    records::{Reader, Record, span_key},
};
use crate::json::{Count, Text, shaped, utf8};

type Raw<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Export<'a> {
    #[serde(borrow, alias = "resource_logs")]
    resource_logs: Raw<'a>,
    #[serde(borrow, alias = "resource_spans")]
    resource_spans: Raw<'a>,
}

#[derive(Deserialize)]
struct OfResource<'a> {
    #[serde(borrow)]
    resource: Option<Resource<'a>>,
    #[serde(borrow, rename = "scopeLogs", alias = "scopeSpans", alias = "scope_logs", alias = "scope_spans")]
    scopes: Raw<'a>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    attributes: Raw<'a>,
}

#[derive(Deserialize)]
struct OfScope<'a> {
    #[serde(borrow, rename = "logRecords", alias = "spans", alias = "log_records")]
    records: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonRecord<'a> {
    #[serde(borrow, alias = "eventName")]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    body: Raw<'a>,
    #[serde(alias = "endTimeUnixNano")]
    time_unix_nano: Count,
    observed_time_unix_nano: Count,
    start_time_unix_nano: Count,
    #[serde(borrow)]
    span_id: Option<Text<'a>>,
    #[serde(borrow)]
    parent_span_id: Option<Text<'a>>,
    #[serde(borrow)]
    attributes: Raw<'a>,
}

#[derive(Deserialize)]
struct Pair<'a> {
    #[serde(borrow, default)]
    key: Text<'a>,
    #[serde(borrow)]
    value: Option<AnyValue<'a>>,
}

#[derive(Deserialize)]
struct AnyValue<'a> {
    #[serde(borrow, rename = "stringValue", alias = "intValue", alias = "doubleValue", alias = "boolValue")]
    scalar: Raw<'a>,
}

impl<'a> AnyValue<'a> {
    fn read(&self) -> Value<'a> {
        match self.scalar.map(RawValue::get) {
            None => Value::Absent,
            Some("true") => Value::Flag(true),
            Some("false") => Value::Flag(false),
            Some(text) if text.starts_with('"') => {
                shaped::<Text>(self.scalar).map_or(Value::Absent, |text| Value::Text(text.0))
            }
            Some(number) => number.parse().map_or(Value::Absent, Value::Number),
        }
    }
}

/// Whether a line of a file opens like an export of any signal.
pub fn is_json_export(line: &[u8]) -> bool {
    let key = line.strip_prefix(b"{").map(<[u8]>::trim_ascii_start).and_then(|rest| rest.strip_prefix(b"\"resource"));
    key.is_some_and(|rest| matches!(rest.first(), Some(b'L' | b'S' | b'M' | b'_')))
}

/// Reads an export of logs or of traces. One of metrics is checked to be JSON, and no more.
pub fn read_json(request: &[u8], sightings: &mut Sightings) -> Result<(), Error> {
    let request = utf8(request);
    let read = |sightings: &mut Sightings| {
        let request = request.trim_start_matches('\u{feff}').trim_start();
        if !request.starts_with('{') {
            return Err(serde::de::Error::custom("no object"));
        }
        let export: Export = serde_json::from_str(request)?;
        each(export.resource_logs, |of_resource| read_resource(of_resource, false, sightings))?;
        each(export.resource_spans, |of_resource| read_resource(of_resource, true, sightings))
    };
    read(sightings).map_err(|error| Error::Json {
        problem: match error.classify() {
            Category::Eof => "the text ends too soon",
            Category::Data => "a value has the wrong type",
            Category::Syntax | Category::Io => "bad syntax",
        },
        line: error.line(),
        column: error.column(),
    })
}

fn read_resource(of_resource: OfResource, spans: bool, sightings: &mut Sightings) -> serde_json::Result<()> {
    let mut resource = Attributes::new(None);
    read_attributes(of_resource.resource.and_then(|resource| resource.attributes), &mut resource)?;
    let mut reader = Reader::new(sightings);
    each(of_resource.scopes, |of_scope: OfScope| {
        each(of_scope.records, |record: &RawValue| {
            read_record(record, &resource, spans, &mut reader).unwrap_or_else(|_| reader.unreadable());
            Ok(())
        })
    })
}

fn read_record(raw: &RawValue, resource: &Attributes, is_span: bool, reader: &mut Reader) -> serde_json::Result<()> {
    let json: JsonRecord = serde_json::from_str(raw.get())?;
    let name = json.name.or_else(|| shaped(shaped::<AnyValue>(json.body)?.scalar)).unwrap_or_default();
    let span =
        |id: Option<Text>| id.and_then(|id| span_key(&hex::decode(&*id).unwrap_or_else(|_| id.as_bytes().to_vec())));
    let mut record = Record {
        name: &name,
        unix_nanos: if json.time_unix_nano.0 > 0 { json.time_unix_nano.0 } else { json.observed_time_unix_nano.0 },
        start_unix_nanos: json.start_time_unix_nano.0,
        span: span(json.span_id),
        parent_span: span(json.parent_span_id),
        ..Record::new(resource)
    };
    read_attributes(json.attributes, &mut record.attributes)?;
    if is_span {
        reader.span(&record)
    } else {
        reader.log(&record)
    }
    Ok(())
}

fn read_attributes<'a>(list: Raw<'a>, attributes: &mut Attributes<'a>) -> serde_json::Result<()> {
    each(list, |pair: Pair| {
        if let (Some(name), Some(value)) = (Name::of(pair.key.as_bytes()), pair.value) {
            attributes.set(name, value.read());
        }
        Ok(())
    })
}

/// Visits a list's items one at a time, so that a long list of tiny items takes no memory.
fn each<'a, T: Deserialize<'a>>(
    list: Raw<'a>,
    visit: impl FnMut(T) -> serde_json::Result<()>,
) -> serde_json::Result<()> {
    struct Each<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(T) -> serde_json::Result<()>> Visitor<'de> for Each<T, F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element()? {
                self.0(item).map_err(serde::de::Error::custom)?;
            }
            Ok(())
        }
    }

    list.map_or(Ok(()), |list| Deserializer::from_str(list.get()).deserialize_seq(Each(visit, PhantomData)))
}
