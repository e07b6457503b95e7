//! A `tenrec serve` process on loopback, and a gRPC client. The command line's tests use them too.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value as Json;
use tenrec_core::{Bytes, Code, Error, Result, Value, err};
use tenrec_proto::{Message, TensorProto, decode};
use tenrec_serve::messages::{ModelSpec, PredictRequest, PredictResponse};

pub const PREDICT: &str = "/tensorflow.serving.PredictionService/Predict";

pub struct Server {
    pub process: Child,
    pub grpc: String,
    pub rest: String,
    log: Receiver<Json>,
}

impl Server {
    /// Flags can name files in `folder`.
    pub fn start(tenrec: &Path, folder: &Path, flags: &[&str]) -> Server {
        let mut command = Command::new(tenrec);
        command.args(["serve", "--json", "--device=CPU:0", "--port=auto", "--rest_api_port=auto"]);
        let mut process =
            command.args(flags).current_dir(folder).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, log)) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), channel());
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                _ = sender.send(serde_json::from_str(&line).unwrap_or(Json::String(line)));
            }
        });
        let mut server = Server { process, grpc: String::new(), rest: String::new(), log };
        let event = server.logs("serving");
        [server.grpc, server.rest] = ["grpc", "rest"].map(|it| event[it].as_str().unwrap().into());
        server
    }

    /// Waits for the next such event.
    #[track_caller]
    pub fn logs(&self, message: &str) -> Json {
        let mut others = Vec::new();
        while let Ok(event) = self.log.recv_timeout(Duration::from_secs(60)) {
            if event["message"] == message {
                return event;
            }
            others.push(event.to_string());
        }
        panic!("no '{message}' in the log:\n{}", others.join("\n"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub fn spec(signature: &str) -> Option<ModelSpec> {
    Some(ModelSpec { name: "m".into(), choice: None, signature_name: signature.into() })
}

pub fn request(signature: &str, input: &str, value: &Value) -> PredictRequest {
    let tensor = TensorProto::from_value(value).unwrap().encode_to_vec().into();
    PredictRequest {
        model_spec: spec(signature),
        inputs: [(input.into(), tensor)].into(),
        output_filter: vec![],
    }
}

pub fn framed(message: &impl Message) -> Bytes {
    let length = (message.encoded_len() as u32).to_be_bytes();
    [&[0], &length[..], &message.encode_to_vec()].concat().into()
}

/// Cloning shares the connection.
#[derive(Clone)]
pub struct Grpc(SendRequest<Full<Bytes>>);

impl Grpc {
    pub async fn connect(address: &str) -> Grpc {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) =
            handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        Grpc(sender)
    }

    /// The framed replies. The `timeout` is as its header spells it.
    pub async fn send(
        &mut self,
        method: &str,
        body: Bytes,
        timeout: Option<&str>,
    ) -> Result<Bytes> {
        let request = Request::post(format!("http://localhost{method}"));
        let request = request.header("content-type", "application/grpc").header("te", "trailers");
        let request = timeout.into_iter().fold(request, |it, time| it.header("grpc-timeout", time));
        let lost = |error| err!(Unknown, "the connection failed: {error}");
        let response = self.0.send_request(request.body(Full::new(body)).unwrap()).await;
        let (head, body) = response.map_err(lost)?.into_parts();
        let body = body.collect().await.map_err(lost)?;
        let trailers = body.trailers().unwrap_or(&head.headers);
        let text = |name| trailers.get(name).map_or("", |it| it.to_str().unwrap());
        match Code::from_number(text("grpc-status").parse().unwrap()) {
            Some(code) => Err(Error::new(code, text("grpc-message").replace("%20", " "))),
            None => Ok(body.to_bytes()),
        }
    }

    pub async fn call<R: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<R> {
        decode(self.send(method, framed(request), None).await?.slice(5..))
    }

    pub async fn predict(&mut self, request: &PredictRequest) -> Result<PredictResponse> {
        self.call(PREDICT, request).await
    }
}
