//! Pages for people: HTML and SVG made here, with no script and nothing fetched from elsewhere.
//!
//! Each page asks the API's own functions, so that the two cannot disagree.

mod agents;
mod chart;
mod frame;
mod overview;
mod readiness;
mod sessions;
mod signin;

use std::sync::{Arc, LazyLock};

use autometer_transport::Refusal;
use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::{from_fn_with_state, map_response},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use base64::Engine;
use sha2::{Digest, Sha256};

use crate::App;

/// Inlined in every page, and allowed by its hash.
const STYLE: &str = include_str!("../../templates/style.css");

static POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = base64::engine::general_purpose::STANDARD.encode(Sha256::digest(STYLE));
    format!(
        "default-src 'none'; style-src 'sha256-{hash}'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
});

pub(crate) fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    Router::new()
        .route("/", get(overview::page))
        .route("/sessions", get(sessions::ranking))
        .route("/sessions/{id}", get(sessions::one))
        .route("/readiness", get(readiness::page))
        .route("/agents", get(agents::page))
        .route_layer(from_fn_with_state(app.clone(), signin::require))
        .route("/signin", get(signin::form).post(signin::submit))
        .route("/signout", post(signin::sign_out))
        .route_layer(map_response(harden))
}

async fn harden(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.extend(HeaderValue::from_str(&POLICY).ok().map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}

fn render(page: impl askama::Template) -> Response {
    page.render().map(Html).map_err(|_| Refusal::unavailable("the page could not be drawn")).into_response()
}
