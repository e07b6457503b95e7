//! A GPU can be lost on cue only from inside its process, so this test starts itself again, with a
//! server that has no network.

use std::env;
use std::process::Command;

use tenrec::Context;
use tenrec_serve::IsolatedServer;

use crate::rig::*;

const INSIDE: &str = "SERVE_TEST_LOSES_ITS_GPU";

#[test]
fn a_lost_gpu_costs_no_request() {
    if env::var_os(INSIDE).is_none() {
        let (folder, drivers) = (Folder::new(), tenrec_gpu::testing::each_driver());
        let Some(api) = drivers.first().map(|driver| driver.info.api.name()) else { return };
        let mut test = Command::new(env::current_exe().unwrap());
        test.arg("a_lost_gpu_costs_no_request").env("TENREC_CACHE_DIR", folder.path("cache"));
        test.envs([(INSIDE, "1"), ("TENREC_BACKENDS", api), ("TENREC_SOFTWARE_GPUS", "1")]);
        let output = test.output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return;
    }
    let context = Context::builder().device("GPU:0").strict_device(true).build().unwrap();
    let model = format!("{DIGITS}/model");
    let server = IsolatedServer::new(context.clone(), "m", model.as_ref()).unwrap();
    let image = std::fs::read_to_string(format!("{DIGITS}/seven.json")).unwrap();
    let predict = || server.answer("POST m:predict", format!(r#"{{"inputs": {image}}}"#).into());
    let expected = Ok(predict().unwrap());
    std::thread::scope(|scope| {
        let client = scope.spawn(|| (0..20).for_each(|_| assert_eq!(predict(), expected)));
        context.lose_device("GPU:0").unwrap();
        client.join().unwrap();
    });
    assert_eq!(predict(), expected);
}
