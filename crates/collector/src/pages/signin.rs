//! Signing in puts a read token in a cookie that scripts cannot see.

use std::sync::Arc;

use askama::Template;
use autometer_store::Scope;
use autometer_transport::{Refusal, body::text};
use axum::{
    Form,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;

use super::{frame::Frame, render};
use crate::{App, auth};

const SIGNED_IN_SECONDS: u32 = 7 * 24 * 3600;

#[derive(Template)]
#[template(path = "signin.html")]
struct Page<'a> {
    frame: &'a Frame,
    next: &'a str,
    problem: Option<&'a str>,
}

#[derive(Deserialize)]
pub(super) struct Submitted {
    #[serde(default)]
    token: String,
    #[serde(default)]
    next: String,
}

/// Shows the form in place of a page, and comes back to that page afterwards.
pub(super) async fn require(State(app): State<Arc<App>>, frame: Frame, mut request: Request, next: Next) -> Response {
    let secret = auth::presented(request.headers(), Scope::Read);
    match app.admit(secret, Scope::Read).await {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(refusal) => {
            let here = request.uri().path_and_query().map_or("/", |target| target.as_str());
            (refusal.status, render(Page { frame: &frame, next: here, problem: secret.map(|_| &*refusal.message) }))
                .into_response()
        }
    }
}

/// With `?token=`, this is the link that `up` prints. The redirect takes the token out of the address bar.
pub(super) async fn form(State(app): State<Arc<App>>, frame: Frame, headers: HeaderMap) -> Response {
    match frame.given("token") {
        Some(token) => sign_in(&app, &frame, &headers, token, "/").await,
        None => render(Page { frame: &frame, next: "/", problem: None }),
    }
}

pub(super) async fn submit(
    State(app): State<Arc<App>>,
    frame: Frame,
    headers: HeaderMap,
    Form(form): Form<Submitted>,
) -> Result<Response, Refusal> {
    refuse_other_sites(&headers)?;
    Ok(sign_in(&app, &frame, &headers, form.token.trim(), &form.next).await)
}

pub(super) async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response, Refusal> {
    refuse_other_sites(&headers)?;
    Ok((cookie(&app, &headers, "", 0), Redirect::to("/signin")).into_response())
}

async fn sign_in(app: &App, frame: &Frame, headers: &HeaderMap, token: &str, next: &str) -> Response {
    // A browser reads `//host` and `/\host` as another site.
    let is_local = next.starts_with('/')
        && !next[1..].starts_with(['/', '\\'])
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    let next = if is_local { next } else { "/" };
    match app.admit(Some(token), Scope::Read).await {
        Ok(_) => (cookie(app, headers, token, SIGNED_IN_SECONDS), Redirect::to(next)).into_response(),
        Err(refusal) => (refusal.status, render(Page { frame, next, problem: Some(&refusal.message) })).into_response(),
    }
}

fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_ours = matches!(text(headers, "sec-fetch-site"), "" | "same-origin" | "none");
    is_ours.then_some(()).ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "the form must be sent from this site"))
}

/// `Lax` lets a link from Grafana arrive signed in; nothing that a link can reach changes anything.
fn cookie(app: &App, headers: &HeaderMap, value: &str, seconds: u32) -> [(header::HeaderName, String); 1] {
    let secure = if app.over_tls || text(headers, "x-forwarded-proto") == "https" { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", auth::COOKIE),
    )]
}
