//! The REST API's routes and statuses.

pub mod describe;
mod read;
mod write;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Extension, Path, Request, State};
use axum::http::header::*;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::json;
use tenrec_core::{Bytes, Code, Error, Result, bail, ensure, err};

use crate::api::{Prepared, Scope};
use crate::budget::Lease;
use crate::messages::{ModelSpec, VersionChoice};
use crate::models::Models;
use crate::net::{gunzip, read_body};
use crate::server::Server;

type Prepare = fn(&Scope<'_>, &ModelSpec, &[u8]) -> Result<Prepared>;
type Below = Result<Path<String>, PathRejection>;

const METHODS: [(&str, Prepare); 3] =
    [("predict", read::predict), ("classify", read::classify), ("regress", read::regress)];

pub fn router(server: Arc<Server>, metrics_path: Option<&str>, allows_cors: bool) -> Router {
    let mut models = get(describe).post(infer);
    if allows_cors {
        models = models.options(async || reply(Ok(Vec::new())));
    }
    let mut router = Router::new().route("/v1/models/{*path}", models);
    if let Some(path) = metrics_path {
        router = router.route(path, get(metrics));
    }
    router = router.fallback(malformed).method_not_allowed_fallback(malformed);
    if allows_cors {
        let headers = [
            (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            (ACCESS_CONTROL_ALLOW_METHODS, "POST, GET"),
            (ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type"),
        ];
        let add = move |response: Response| std::future::ready((headers.clone(), response));
        router = router.layer(map_response(add));
    }
    router.with_state(server)
}

/// `NAME`, `NAME/versions/N` or `NAME/labels/LABEL`.
fn model_spec(path: &str) -> Result<ModelSpec> {
    let (name, choice) = match Vec::from_iter(path.splitn(4, '/'))[..] {
        _ if path.contains(':') => bail!("Malformed request: only POST takes a ':' and a method"),
        [name] => (name, None),
        [name, "labels", label] => (name, Some(VersionChoice::Label(label.into()))),
        [name, "versions", text] => {
            let version = text.parse().map_err(|_| err!("'{text:.80}' is no version number"))?;
            (name, Some(VersionChoice::Number(version)))
        }
        _ => bail!("Malformed request: '{path:.200}' names no model"),
    };
    Ok(ModelSpec { name: name.into(), choice, signature_name: String::new() })
}

/// The answer to a GET of `path`, below `/v1/models/`.
pub fn description(models: &Models, path: &str) -> Result<Vec<u8>> {
    let json = match path.strip_suffix("/metadata").and_then(|model| model_spec(model).ok()) {
        Some(spec) => describe::metadata(&*models.find(&spec)?)?,
        None => describe::status(&models.status(&model_spec(path)?)?),
    };
    Ok(format!("{json:#}\n").into())
}

/// The name of the method that a POST to `path` calls, and what reads its body.
pub fn inference(
    path: &str,
) -> Result<(&'static str, impl FnOnce(&Scope<'_>, Bytes) -> Result<Prepared> + use<>)> {
    let (model, method) = path.rsplit_once(':').unwrap_or_default();
    let found = METHODS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(method));
    let (name, prepare) = found
        .ok_or_else(|| err!("Malformed request: a POST needs :predict, :classify or :regress"))?;
    let spec = model_spec(model)?;
    Ok((name, move |scope: &Scope<'_>, body: Bytes| prepare(scope, &spec, &body)))
}

fn decoded(path: Below) -> Result<String> {
    path.map(|path| path.0).map_err(|_| err!("Malformed request: the path is not UTF-8"))
}

async fn describe(State(server): State<Arc<Server>>, path: Below) -> Response {
    reply(decoded(path).and_then(|path| description(&server.models, &path)))
}

async fn infer(
    State(server): State<Arc<Server>>,
    Extension(lease): Extension<Arc<Lease>>,
    path: Below,
    request: Request,
) -> Response {
    let (api, prepare) = match decoded(path).and_then(|path| inference(&path)) {
        Ok(found) => found,
        Err(error) => return reply(Err(error)),
    };
    let mut is_too_large = false;
    let body = async {
        let body = content(request, &server, &lease).await;
        is_too_large = body.as_ref().is_err_and(|error| error.code() == Code::ResourceExhausted);
        body
    };
    let deadline = Some(server.rest_timeout);
    let mut response =
        reply(server.call(api, "REST").answer(body, &lease, deadline, prepare).await);
    // The code's own status, 429, would have the client try again.
    if is_too_large {
        *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
    }
    response
}

async fn content(request: Request, server: &Server, lease: &Arc<Lease>) -> Result<Bytes> {
    let encoding = request.headers().get(CONTENT_ENCODING).filter(|it| *it != "identity");
    let is_gzip = encoding.is_some_and(|it| it == "gzip");
    ensure!(is_gzip || encoding.is_none(), "a request can be compressed only with gzip");
    let body = read_body(request.into_body(), lease, server.client_timeout).await?;
    if is_gzip { gunzip(body, lease).await } else { Ok(body) }
}

async fn metrics(State(server): State<Arc<Server>>) -> Response {
    let page = server.metrics.page(server.scheduler.queued());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], page).into_response()
}

async fn malformed(method: Method, uri: Uri) -> Response {
    let mut response = reply(Err(err!("Malformed request: {method} {:.200}", uri.path())));
    if !uri.path().starts_with("/v1/") {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    response
}

fn reply(outcome: Result<Vec<u8>>) -> Response {
    let status = outcome.as_ref().map_or_else(http_status, |_| StatusCode::OK);
    let body =
        outcome.unwrap_or_else(|error| format!("{}\n", json!({ "error": error.message() })).into());
    let headers = [(CONTENT_TYPE, "application/json"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (status, headers, [(CONTENT_LENGTH, body.len())], Body::from(body)).into_response()
}

fn http_status(error: &Error) -> StatusCode {
    match error.code() {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
            StatusCode::BAD_REQUEST
        }
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
