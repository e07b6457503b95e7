//! Flags, other formats and TLS.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::rig::*;

#[test]
fn any_format_is_served_on_loopback_under_its_own_name() {
    let (folder, image) = (Folder::new(), std::fs::read_to_string(format!("{DIGITS}/seven.json")));
    let request = format!(r#"{{"inputs": {}}}"#, image.unwrap());
    for name in ["model", "tfjs"] {
        let flags = [
            &format!("{DIGITS}/{name}"),
            "--xla_cpu_compilation_enabled=true",
            "--num_load_threads=2",
            "--ssl_config_file=",
        ];
        let server = folder.start(&flags);
        assert!(server.rest.starts_with("127.0.0.1:") && server.grpc.starts_with("127.0.0.1:"));
        let reply = server.post(&format!("{name}:predict"), &request).1;
        let json: serde_json::Value = serde_json::from_str(&reply).unwrap();
        let scores = json["outputs"].get("probabilities").unwrap_or(&json["outputs"]);
        assert!(scores[0][7].as_f64().expect(&reply) > 0.5);
        assert!(server.describe(&format!("{name}/metadata")).to_string().contains("DT_FLOAT"));
    }
}

#[test]
fn a_mistake_stops_the_start() {
    let folder = Folder::new();
    folder.write("typo", "model_config_list {\n config { nmae: 'm' } }");
    folder.write("sizes", "allowed_batch_sizes: 3");
    folder.write("keys", "server_key: 'x' server_cert: 'y'");
    for (flags, words) in [
        ("--host=127.0.0.1", "give a model"),
        ("absent.pb", "absent.pb"),
        ("--model_base_path=absent", "absent"),
        ("--model_config_file=typo", "typo: line 2: ModelConfig has no field 'nmae'"),
        ("m --batching_parameters_file=sizes", "needs --enable_batching"),
        ("m --enable_batching --batching_parameters_file=sizes", "must rise to 1000"),
        ("m --ssl_config_file=keys", "not a PEM file"),
        ("m --use_alts_credentials", "ALTS"),
    ] {
        let line = format!("serve --port=auto --rest_api_port=0 {flags}");
        let error = folder.tenrec(&Vec::from_iter(line.split(' '))).unwrap_err();
        assert!(error.contains(words), "{flags}: {error}");
    }
}

#[test]
fn tls_guards_both_ports() {
    let folder = Folder::new();
    let openssl = |words: &str, input: &[u8]| {
        let mut command = Command::new("openssl");
        command.args(words.split(' ')).current_dir(folder.path("")).stdin(Stdio::piped());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        _ = child.stdin.as_ref().unwrap().write_all(input);
        String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).into_owned()
    };
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc";
    openssl(&format!("{new} -keyout ca.key -out ca -subj /CN=ca"), b"");
    openssl(
        &format!(
            "{new} -keyout key -out cert -subj /CN=localhost -CA ca -CAkey ca.key -addext basicConstraints=CA:false"
        ),
        b"",
    );
    let [key, cert, ca] =
        ["key", "cert", "ca"].map(|it| std::fs::read_to_string(folder.path(it)).unwrap());
    folder.write(
        "ssl",
        format!("server_key: {key:?} server_cert: {cert:?} custom_ca: {ca:?} client_verify: true"),
    );
    let server = folder.serve(&["--ssl_config_file=ssl", "--rest_api_enable_tls"]);
    let client = |address: &str, more: &str, input: &[u8]| {
        openssl(
            &format!("s_client -connect {address} -CAfile ca -verify_return_error {more}"),
            input,
        )
    };
    let get = b"GET /v1/models/m HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    assert!(client(&server.rest, "-quiet -cert cert -key key", get).contains("AVAILABLE"));
    assert_eq!(client(&server.rest, "-quiet", get), "");
    assert!(
        client(&server.grpc, "-alpn h2 -cert cert -key key", b"").contains("ALPN protocol: h2")
    );
    let mut plain = Vec::new();
    _ = server.begin("GET /v1/models/m", "", b"").read_to_end(&mut plain);
    assert!(!plain.starts_with(b"HTTP"));
}
