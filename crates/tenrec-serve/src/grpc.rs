//! The prediction, model and health services. Each call has one request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tenrec_cluster::messages::{HealthCheckRequest, HealthCheckResponse};
use tenrec_cluster::net::{HEALTH_CHECK, HEALTH_WATCH, status};
use tenrec_core::{Bytes, Result, bail, ensure, err};
use tenrec_proto::Any;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};

use crate::api::Prepare;
use crate::api::examples::{classify, multi_inference, regress};
use crate::api::predict::predict;
use crate::budget::Lease;
use crate::config::decode_models;
use crate::messages::*;
use crate::models::{Models, Reload};
use crate::net::{gunzip, read_body};
use crate::server::Server;

const PREDICTION: &str = "/tensorflow.serving.PredictionService/";
const METADATA: &str = "/tensorflow.serving.PredictionService/GetModelMetadata";
const STATUS: &str = "/tensorflow.serving.ModelService/GetModelStatus";
const RELOAD: &str = "/tensorflow.serving.ModelService/HandleReloadConfigRequest";
const SERVICES: [&str; 3] =
    ["", "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"];

pub const METHODS: [(&str, Prepare); 4] = [
    ("Predict", predict),
    ("Classify", classify),
    ("Regress", regress),
    ("MultiInference", multi_inference),
];

const MAX_CONFIG_BYTES: usize = 1 << 20;

pub async fn respond(
    server: &Arc<Server>,
    request: Request<Body>,
    lease: &Arc<Lease>,
) -> Response<Body> {
    match answer(server, request, lease).await {
        Ok(body) => {
            let mut response = Response::new(body);
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            response
        }
        Err(error) => status(&error).into_http(),
    }
}

async fn answer(server: &Arc<Server>, request: Request<Body>, lease: &Arc<Lease>) -> Result<Body> {
    let (head, body) = request.into_parts();
    let (path, message) = (head.uri.path(), read_message(server, &head.headers, body, lease));
    let method =
        path.strip_prefix(PREDICTION).and_then(|name| METHODS.iter().find(|it| it.0 == name));
    let reply = match (method, path) {
        (Some(&(api, prepare)), _) => {
            server
                .call(api, "GRPC")
                .answer(message, lease, deadline(&head.headers), prepare)
                .await?
        }
        (_, METADATA) => metadata(&server.models, message.await?)?.encode_to_vec(),
        (_, STATUS) => model_status(&server.models, message.await?)?.encode_to_vec(),
        (_, RELOAD) => reload(server, message.await?).await?.encode_to_vec(),
        (_, HEALTH_CHECK) => {
            ensure!(is_service(message.await?)?, NotFound, "there is no such service");
            health(server, true).encode_to_vec()
        }
        (_, HEALTH_WATCH) => return Ok(watch_health(server.clone(), is_service(message.await?)?)),
        _ => bail!(Unimplemented, "there is no method {path:.200}"),
    };
    let fits = reply.len() <= i32::MAX as usize;
    ensure!(fits, ResourceExhausted, "the reply does not fit a message, which holds 2 GiB");
    Ok(replies(tokio_stream::once(reply)))
}

/// The framing is undone here, and not by tonic, so that the bytes count against the budget.
async fn read_message(
    server: &Server,
    headers: &HeaderMap,
    body: Body,
    lease: &Arc<Lease>,
) -> Result<Bytes> {
    let framed = read_body(body, lease, server.client_timeout).await?;
    let prefix = framed.first_chunk::<5>().copied();
    let is_whole =
        |[_, length @ ..]: &[u8; 5]| u32::from_be_bytes(*length) as usize == framed.len() - 5;
    let [is_compressed, ..] =
        prefix.filter(is_whole).ok_or_else(|| err!("the call must have one whole message"))?;
    if is_compressed == 0 {
        return Ok(framed.slice(5..));
    }
    let is_gzip = headers.get("grpc-encoding").is_some_and(|it| it == "gzip");
    ensure!(is_gzip, Unimplemented, "a request can be compressed only with gzip");
    gunzip(framed.slice(5..), lease).await
}

/// The messages, and then the status OK.
fn replies(messages: impl Stream<Item = Vec<u8>> + Send + 'static) -> Body {
    let frame = |message: Vec<u8>| {
        let length = (message.len() as u32).to_be_bytes();
        Frame::data(Bytes::from([&[0], &length[..], &message].concat()))
    };
    let mut trailers = HeaderMap::new();
    trailers.insert(tonic::Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let frames = messages.map(frame).chain(tokio_stream::once(Frame::trailers(trailers)));
    Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)))
}

fn deadline(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = u64::from(digits.parse::<u32>().ok()?);
    Some(match unit {
        "H" => Duration::from_secs(count * 3600),
        "M" => Duration::from_secs(count * 60),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

fn model_request(message: Bytes) -> Result<(ModelSpec, Vec<String>)> {
    let ModelRequest { model_spec, metadata_field } = decode(message, MAX_FIELDS)?;
    Ok((model_spec.ok_or_else(|| err!("Missing ModelSpec"))?, metadata_field))
}

pub fn metadata(models: &Models, message: Bytes) -> Result<GetModelMetadataResponse> {
    let (spec, fields) = model_request(message)?;
    let is_known = !fields.is_empty() && fields.iter().all(|field| field == "signature_def");
    ensure!(is_known, "metadata_field must be 'signature_def'");
    let servable = models.find(&spec)?;
    let type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap".into();
    let signatures = Any { type_url, value: servable.signature_defs.encode_to_vec().into() };
    let choice = Some(VersionChoice::Number(servable.version));
    Ok(GetModelMetadataResponse {
        model_spec: Some(ModelSpec { name: spec.name, choice, signature_name: String::new() }),
        metadata: [("signature_def".into(), signatures)].into(),
    })
}

pub fn model_status(models: &Models, message: Bytes) -> Result<GetModelStatusResponse> {
    let versions =
        models.status(&model_request(message)?.0)?.into_iter().map(|(version, state)| {
            let status = state.error().map_or_else(StatusProto::default, |error| StatusProto {
                error_code: error.code() as i32,
                error_message: error.message().into(),
            });
            ModelVersionStatus { version, state: state.number_and_name().0, status: Some(status) }
        });
    Ok(GetModelStatusResponse { model_version_status: versions.collect() })
}

async fn reload(server: &Server, message: Bytes) -> Result<ReloadConfigResponse> {
    let Some(reloads) = &server.reloads else {
        bail!(PermissionDenied, "the server was started without --allow_config_reload")
    };
    let fits = message.len() <= MAX_CONFIG_BYTES;
    ensure!(fits, ResourceExhausted, "the configuration is over {MAX_CONFIG_BYTES} bytes");
    let configs = decode_models(decode::<ReloadConfigRequest>(message, MAX_FIELDS)?.config)?;
    let ((done, outcome), busy) =
        (oneshot::channel(), || err!(Unavailable, "other reloads are under way"));
    reloads.try_send(Reload(configs, done)).map_err(|_| busy())?;
    outcome.await.map_err(|_| busy())??;
    Ok(ReloadConfigResponse { status: Some(StatusProto::default()) })
}

fn is_service(message: Bytes) -> Result<bool> {
    Ok(SERVICES.contains(&&*decode::<HealthCheckRequest>(message, MAX_FIELDS)?.service))
}

fn health(server: &Server, is_known: bool) -> HealthCheckResponse {
    const SERVING: i32 = 1;
    const NOT_SERVING: i32 = 2;
    const SERVICE_UNKNOWN: i32 = 3;
    let status = match *server.models.is_ready.borrow() && !server.stopping.initialized() {
        _ if !is_known => SERVICE_UNKNOWN,
        true => SERVING,
        false => NOT_SERVING,
    };
    HealthCheckResponse { status }
}

/// The health now and at each change, until the server stops.
fn watch_health(server: Arc<Server>, is_known: bool) -> Body {
    let ((sender, receiver), mut changes) = (mpsc::channel(1), server.models.is_ready.subscribe());
    tokio::spawn(async move {
        loop {
            let (is_last, reply) = (server.stopping.initialized(), health(&server, is_known));
            if sender.send(reply.encode_to_vec()).await.is_err() || is_last {
                return;
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = server.stopping.wait() => {}
                () = sender.closed() => return,
            }
        }
    });
    replies(ReceiverStream::new(receiver))
}
