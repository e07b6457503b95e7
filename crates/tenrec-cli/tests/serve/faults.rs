//! Batches, overload, deadlines, slow clients and stopping.

use std::io::{Read, Write};
use std::net::TcpStream;

use tenrec_core::{Code, Value};

use crate::grpc::one;
use crate::rig::*;

const ONE_RUNNER: &str = "--tensorflow_inter_op_parallelism=1";

fn lookup(index: i32) -> String {
    format!(r#"{{"signature_name": "lookup", "instances": [{index}]}}"#)
}

fn await_queued(server: &Server, count: usize) {
    eventually(|| server.has_metric(&format!("tenrec_queued_requests {count}")));
}

/// Keeps the only runner busy until it is dropped.
fn occupy(server: &Server) -> TcpStream {
    let [first, second] = [(); 2].map(|()| server.begin_post("m:predict", SPIN));
    await_queued(server, 1);
    // Whichever of the two was running, the one that is left soon is.
    drop(second);
    eventually(|| {
        server
            .has_metric(r#":tensorflow:serving:request_count{model_name="m",status="CANCELLED"} 1"#)
    });
    await_queued(server, 0);
    first
}

#[test]
fn a_bad_request_fails_alone_in_its_batch_and_a_full_queue_refuses() {
    let folder = Folder::new();
    folder.write(
        "batching",
        "max_batch_size { value: 8 } max_enqueued_batches { value: 1 } allowed_batch_sizes: [3, 8]",
    );
    let server = folder.serve(&[
        "--enable_batching=true",
        "--batching_parameters_file=batching",
        ONE_RUNNER,
    ]);
    let busy = occupy(&server);
    let indices = [0, 1, 2, 1, 7, 0, 2, 2];
    let waiting = indices.map(|index| server.begin_post("m:predict", &lookup(index)));
    await_queued(&server, 8);
    assert_refused(server.post("m:predict", &lookup(0)), 503, "queue is full");
    drop(busy);
    for (index, socket) in indices.into_iter().zip(waiting) {
        match index {
            7 => assert_refused(response(socket), 400, "7"),
            _ => assert_eq!(response(socket).1, format!(r#"{{"predictions":[1{index}]}}"#)),
        }
    }
    let page = server.get("/monitoring/prometheus/metrics").1;
    let runs = |rows| {
        page.split_once(&format!("size_bucket{{model_name=\"m\",le=\"{rows}\"}} "))
            .unwrap()
            .1
            .lines()
            .next()
    };
    assert_ne!(runs(4), runs(8), "all eight ran as one: {page}");
}

#[test]
fn without_batching_the_queue_is_bounded_too() {
    let folder = Folder::new();
    let server = folder.serve(&[ONE_RUNNER, "--max_queued_requests=2"]);
    let busy = occupy(&server);
    let waiting = [(); 2].map(|()| server.begin_post("m:predict", ONE));
    await_queued(&server, 2);
    assert_refused(server.post("m:predict", ONE), 503, "queue is full");
    drop(busy);
    assert_eq!(waiting.map(|socket| response(socket).0), [200; 2]);
}

#[test]
fn a_model_reads_only_its_own_files() {
    let folder = Folder::new();
    folder.write("m/1/assets/words", "own");
    folder.write("other", "foreign");
    let server = folder.serve(&[]);
    let read = |name| {
        let request = serde_json::json!({"signature_name": "read", "inputs": folder.path(name)});
        server.post("m:predict", &request.to_string())
    };
    assert_eq!(read("m/1/assets/words"), (200, r#"{"outputs":"own"}"#.into()));
    assert_refused(read("other"), 403, "other");
    assert_refused(read("m/1/../../other"), 403, "other");
}

#[test]
fn deadlines_and_dropped_calls_stop_the_work() {
    let folder = Folder::new();
    let server = folder.serve(&[ONE_RUNNER, "--rest_api_timeout_in_ms=200"]);
    assert_refused(server.post("m:predict", SPIN), 504, "deadline");
    block_on(async {
        let mut grpc = Grpc::connect(&server.grpc).await;
        let spin = framed(&request("spin", "go", &Value::scalar(1).unwrap()));
        let late = grpc.send(PREDICT, spin.clone(), Some("50m")).await.unwrap_err();
        assert_eq!(late.code(), Code::DeadlineExceeded);
        let patience = std::time::Duration::from_millis(200);
        assert!(tokio::time::timeout(patience, grpc.send(PREDICT, spin, None)).await.is_err());
        grpc.send(PREDICT, framed(&one()), Some("60S")).await.unwrap();
    });
}

#[test]
fn slow_clients_are_dropped() {
    let folder = Folder::new();
    let server = folder.serve(&["--client_timeout_in_ms=300"]);
    let (silent, mut half) = (connect(&server.grpc), connect(&server.rest));
    half.write_all(b"POST /v1/mod").unwrap();
    let body = server.begin("POST /v1/models/m:predict", "Content-Length: 100\r\n", b"{");
    assert_refused(response(body), 504, "did not arrive");
    for mut socket in [silent, half] {
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_client_that_reads_nothing_is_dropped() {
    let folder = Folder::new();
    let server = folder.serve(&["--client_timeout_in_ms=2000"]);
    let text = "x".repeat(6 << 20);
    let body =
        format!(r#"{{"signature_name": "echo", "inputs": {{"id": [1], "text": ["{text}"]}}}}"#);
    let mut socket = server.begin_post("m:predict", &body);
    // The server has closed once writing fails.
    eventually(|| socket.write_all(b" ").is_err());
}

#[test]
fn sigterm_lets_open_requests_finish() {
    let folder = Folder::new();
    let mut server = folder.serve(&[ONE_RUNNER, "--drain_timeout_in_ms=60000"]);
    let (busy, _idle) = (occupy(&server), connect(&server.grpc));
    let waiting = server.begin_post("m:predict", ONE);
    await_queued(&server, 1);
    server.terminate();
    eventually(|| TcpStream::connect(&server.rest).is_err());
    drop(busy);
    assert_eq!(response(waiting), (200, r#"{"predictions":[[1.0]]}"#.into()));
    assert_eq!(server.logs("stopped")["is_drained"], true);
    assert!(server.process.wait().unwrap().success());
}
