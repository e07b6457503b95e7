//! Versions that come, go and fail, and configurations that change.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tenrec_core::{Code, Value};
use tenrec_formats::framed_record;
use tenrec_proto::Message;
use tenrec_serve::messages::*;

use crate::grpc::{HEALTH, RELOAD, one};
use crate::rig::*;

fn status(server: &Server, version: u32) -> (String, String) {
    let json = &server.describe(&format!("m/versions/{version}"))["model_version_status"][0];
    [&json["state"], &json["status"]["error_message"]]
        .map(|it| it.as_str().unwrap_or("").to_owned())
        .into()
}

#[test]
fn swaps_under_load_lose_no_request() {
    let (folder, is_over) = (Folder::new(), AtomicBool::new(false));
    let (server, last) = (folder.serve(&["--enable_batching"]), 8);
    let address = &server.grpc;
    let load = async {
        let (mut grpc, mut seen) = (Grpc::connect(address).await, Vec::new());
        while !is_over.load(Relaxed) && seen.last() != Some(&last) {
            let reply = grpc.predict(&one()).await.unwrap();
            seen.push(reply.outputs["y"].float_val[0] as u32);
            let named = reply.model_spec.unwrap().choice;
            assert_eq!(named, seen.last().map(|&it| VersionChoice::Number(it.into())));
        }
        assert!(seen.is_sorted());
    };
    std::thread::scope(|scope| {
        scope.spawn(|| block_on(load));
        for version in 2..=last {
            folder.add(version);
            eventually(|| server.version("m") == version);
        }
        is_over.store(true, Relaxed);
    });
    eventually(|| status(&server, 7) == ("END".into(), String::new()));
    fs::remove_dir_all(folder.path("m/8")).unwrap();
    eventually(|| server.version("m") == 7);
}

#[test]
fn a_half_copied_version_waits_until_it_is_whole() {
    let folder = Folder::new();
    let server = folder.serve(&[]);
    let copy = |name: &str, share: usize| {
        let file = fs::read(format!("{DIGITS}/model/{name}")).unwrap();
        folder.write(&format!("m/2/{name}"), &file[..file.len() / share]);
    };
    let data = "variables/variables.data-00000-of-00001";
    for (name, share, words) in [
        ("saved_model.pb", 2, "saved_model.pb"),
        ("saved_model.pb", 1, "cannot restore"),
        ("variables/variables.index", 1, "variables.data"),
    ] {
        copy(name, share);
        eventually(
            || matches!(status(&server, 2), (state, why) if state == "END" && why.contains(words)),
        );
        assert_eq!(server.version("m"), 1);
    }
    copy(data, 2);
    assert_eq!(folder.serve(&[]).version("m"), 1, "a new server falls back too");
    copy(data, 1);
    eventually(|| status(&server, 2).0 == "AVAILABLE" && status(&server, 1).0 == "END");
}

#[test]
fn a_version_must_pass_its_warm_up_and_is_retried() {
    let (folder, file) = (Folder::new(), "m/2/assets.extra/tf_serving_warmup_requests");
    let record = |index: i32| {
        let request =
            request("lookup", "index", &Value::vector(&[index]).unwrap()).encode_to_vec().into();
        framed_record(
            &PredictionLog { predict_log: Some(LoggedCall { request }), ..Default::default() }
                .encode_to_vec(),
        )
    };
    folder.write(file, [record(0), record(9)].concat());
    folder.add(2);
    let server = folder.serve(&["--load_retry_interval_micros=1000", "--max_num_load_retries=2"]);
    eventually(|| {
        server.has_metric(r#"tenrec_load_count{model_name="m",status="INVALID_ARGUMENT"} 3"#)
    });
    assert!(status(&server, 2).1.contains("record 1") && server.version("m") == 1);
    folder.write(file, &record(0)[..20]);
    eventually(|| status(&server, 2).1.contains("truncated"));
    folder.write(file, record(0));
    eventually(|| server.version("m") == 2);
}

#[test]
fn the_configuration_file_has_policies_and_labels_and_is_polled() {
    let folder = Folder::new();
    (2..=3).for_each(|version| folder.add(version));
    let configure = |versions: &str, stable: u32| {
        let text = format!(
            "\u{feff}model_config_list {{\r\n# two models\r\n\
             config {{ name: 'm' base_path: 'm' model_platform: 'tensorflow'
                 model_version_policy {{ specific {{ versions: {versions} }} }}
                 version_labels {{ key: 'stable' value: {stable} }} }}
             config {{ name: 'all' base_path: 'm' model_version_policy {{ all {{}} }} }} }}"
        );
        folder.write("models.config", text);
    };
    configure("[1, 2]", 1);
    let server = folder.start(&[
        "--model_config_file=models.config",
        "--model_config_file_poll_wait_seconds=0.02",
    ]);
    assert_eq!(
        ["m", "m/labels/stable", "all", "all/versions/1"].map(|it| server.version(it)),
        [2, 1, 3, 1]
    );
    folder.write("models.config", "");
    assert!(
        server.logs("not serving what is configured")["error"]
            .to_string()
            .contains("models.config")
    );
    configure("[2, 4]", 4);
    server.logs("configured");
    server.logs("not serving what is configured");
    assert_eq!(server.version("m/labels/stable"), 1, "version 4 is not there yet");
    folder.add(4);
    eventually(|| server.version("m/labels/stable") == 4);
    assert_eq!(server.post("m/versions/1:predict", ONE).0, 404);
}

#[test]
fn a_client_may_reload_if_that_is_allowed() {
    let folder = Folder::new();
    fs::create_dir(folder.path("empty")).unwrap();
    let server = folder.start(&["--model_base_path=empty", "--allow_config_reload"]);
    let config = |path: &str| {
        let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
        let model = [field(1, b"new"), field(2, path.as_bytes())].concat();
        ReloadConfigRequest { config: field(1, &field(1, &model)).into() }
    };
    block_on(async {
        let mut grpc = Grpc::connect(&server.grpc).await;
        assert_eq!(grpc.call::<i32>(HEALTH, &()).await, Ok(2));
        grpc.call::<()>(RELOAD, &config("m")).await.unwrap();
        assert_eq!(grpc.call::<i32>(HEALTH, &()).await, Ok(1));
        assert_eq!(
            grpc.call::<()>(RELOAD, &config("absent")).await.unwrap_err().code(),
            Code::NotFound
        );
    });
    assert_eq!(server.version("new"), 1);
}
