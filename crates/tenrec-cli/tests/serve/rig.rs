//! A folder of versions, and a REST client.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use tempfile::TempDir;

pub use crate::client::*;

pub const TENREC: &str = env!("CARGO_BIN_EXE_tenrec");
pub const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");
pub const ONE: &str = r#"{"instances": [[1]]}"#;
pub const SPIN: &str = r#"{"signature_name": "spin", "inputs": 1}"#;

/// The model whose default signature multiplies by `version`.
pub fn model(version: u32) -> String {
    include_str!("saved_model.pbtxt").replace("float_val: 1.0", &format!("float_val: {version}"))
}

pub struct Folder(TempDir);

impl Folder {
    /// With version 1 in `m`.
    pub fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.add(1);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn add(&self, version: u32) {
        self.write(&format!("m/{version}/saved_model.pbtxt"), model(version));
    }

    pub fn start(&self, flags: &[&str]) -> Server {
        Server::start(Path::new(TENREC), self.0.path(), flags)
    }

    pub fn serve(&self, flags: &[&str]) -> Server {
        self.start(&[&["m", "--threads=1", "--file_system_poll_wait_seconds=0.02"], flags].concat())
    }

    /// What `tenrec` prints, or else its error.
    pub fn tenrec(&self, words: &[&str]) -> Result<String, String> {
        let output = Command::new(TENREC).args(words).current_dir(&self.0).output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if output.status.success() { Ok(out) } else { Err(errors) }
    }
}

#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket
}

/// The status and the body.
pub fn response(mut socket: TcpStream) -> (u16, String) {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.trim().into())
}

impl Server {
    pub fn begin(&self, line: &str, headers: &str, body: &[u8]) -> TcpStream {
        let mut socket = connect(&self.rest);
        let head =
            format!("{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n");
        socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
        socket
    }

    pub fn begin_post(&self, path: &str, body: &str) -> TcpStream {
        let length = format!("Content-Length: {}\r\n", body.len());
        self.begin(&format!("POST /v1/models/{path}"), &length, body.as_bytes())
    }

    pub fn post(&self, path: &str, body: &str) -> (u16, String) {
        response(self.begin_post(path, body))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        response(self.begin(&format!("GET {path}"), "", b""))
    }

    pub fn describe(&self, path: &str) -> Json {
        serde_json::from_str(&self.get(&format!("/v1/models/{path}")).1).unwrap()
    }

    /// The version that answers, as its result shows.
    #[track_caller]
    pub fn version(&self, model: &str) -> u32 {
        let (_, text) = self.post(&format!("{model}:predict"), ONE);
        let json: Json = serde_json::from_str(&text).unwrap();
        json["predictions"][0][0].as_f64().expect(&text) as u32
    }

    pub fn has_metric(&self, line: &str) -> bool {
        self.get("/monitoring/prometheus/metrics").1.lines().any(|it| it == line)
    }

    pub fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

#[track_caller]
pub fn assert_refused((status, text): (u16, String), wanted: u16, words: &str) {
    let json: Json = serde_json::from_str(&text).unwrap();
    assert!(status == wanted && json["error"].as_str().unwrap().contains(words), "{status} {text}");
}
