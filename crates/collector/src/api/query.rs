//! Reads a query string. Every error names its parameter, and a parameter that is not known is an error, since
//! a misspelt filter would otherwise answer for the whole fleet.

use std::borrow::Cow;

use autometer_model::{Cause, Charged, Dimension, Label, State};
use autometer_store::Filter;
use autometer_transport::Refusal;
use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;
use strum::VariantArray;
use utoipa::{
    IntoParams, PartialSchema,
    openapi::path::{Parameter, ParameterBuilder, ParameterIn},
};

use crate::auth::Caller;

const MOST_PARAMETERS: usize = 200;

pub(crate) fn bad(parameter: &str, problem: impl std::fmt::Display) -> Refusal {
    Refusal::bad_request(format!("{parameter}: {problem}"))
}

/// A route's own parameters, and the filters by label, narrowed to the caller's team if it has one.
pub(crate) struct Query<T> {
    pub own: T,
    pub filter: Filter,
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let caller =
            parts.extensions.get::<Caller>().ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "send a token"))?;
        Self::parse(form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()), caller)
    }
}

impl<T: DeserializeOwned> Query<T> {
    pub fn parse<'a>(
        pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
        caller: &Caller,
    ) -> Result<Self, Refusal> {
        let (mut filter, mut rest) = (Filter::default(), form_urlencoded::Serializer::new(String::new()));
        let mut named = std::collections::BTreeSet::new();
        for (count, (name, value)) in pairs.enumerate() {
            if count == MOST_PARAMETERS {
                return Err(bad(&name, format!("a query may have {MOST_PARAMETERS} parameters")));
            }
            match name.parse::<Dimension>() {
                Ok(dimension) => filter.0.entry(dimension).or_default().extend(values(dimension, &value)?),
                Err(_) if !named.insert(name.clone()) => return Err(bad(&name, "given twice")),
                Err(_) => drop(rest.append_pair(&name, &value)),
            }
        }
        if let Some(team) = &caller.team
            && filter
                .0
                .insert(Dimension::Team, vec![team.clone()])
                .is_some_and(|asked| asked.iter().any(|name| name != team))
        {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "team: this token can read only its own team"));
        }
        let rest = rest.finish();
        let own = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(form_urlencoded::parse(
            rest.as_bytes(),
        )));
        Ok(Self { own: own.map_err(|error| bad(&error.path().to_string(), error.inner()))?, filter })
    }

    /// For a route whose only filter is one team.
    pub fn only_team(&self) -> Result<Option<&Label>, Refusal> {
        match self.filter.0.iter().find(|(dimension, values)| **dimension != Dimension::Team || values.len() > 1) {
            Some((dimension, _)) => Err(bad(dimension.name(), "this route can be filtered by one team only")),
            None => Ok(self.filter.0.get(&Dimension::Team).and_then(|teams| teams.first())),
        }
    }
}

/// The values of a label that has a fixed set of them.
fn choices(dimension: Dimension) -> Option<Vec<&'static str>> {
    match dimension {
        Dimension::State => Some(State::VARIANTS.iter().map(Into::into).collect()),
        Dimension::Cause => Some(Cause::VARIANTS.iter().map(Into::into).chain([""]).collect()),
        Dimension::Charged => Some(Charged::VARIANTS.iter().map(Into::into).collect()),
        Dimension::Headless => Some(vec!["true", "false"]),
        _ => None,
    }
}

/// Free text is never split, since a team's name may hold a comma.
fn values(dimension: Dimension, text: &str) -> Result<Vec<Label>, Refusal> {
    let Some(choices) = choices(dimension) else { return Ok(vec![Label::new(text)]) };
    let chosen: Vec<&str> = if text == "all" { choices.clone() } else { text.split(',').collect() };
    match chosen.iter().find(|value| !choices.contains(value)) {
        Some(_) => {
            Err(bad(dimension.name(), format!("must be all, or some of {}", choices.join(", ").trim_end_matches(", "))))
        }
        None => Ok(chosen.into_iter().map(Label::new).collect()),
    }
}

/// Describes the filters to OpenAPI.
pub(crate) struct Filters;

impl IntoParams for Filters {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let parameter = |dimension: &Dimension| {
            let description = match choices(*dimension) {
                Some(choices) => format!("`all`, or a comma list of: {}", choices.join(" ").trim()),
                None => "An exact value; repeat the parameter for several. Empty matches those with none.".to_owned(),
            };
            let named = ParameterBuilder::new().name(dimension.name()).parameter_in(ParameterIn::Query);
            named.description(Some(description)).schema(Some(String::schema())).build()
        };
        Dimension::VARIANTS.iter().map(parameter).collect()
    }
}
