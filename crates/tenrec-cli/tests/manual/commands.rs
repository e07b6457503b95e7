//! Running the manual's commands.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use crate::fixtures::Folder;
use crate::pages::{self, Block};

/// How the README starts `tenrec`. The tests have built it already.
const THROUGH_CARGO: &str = "cargo run --release -- ";

/// Whether it has only `tenrec` commands, perhaps with a cluster's configuration before them.
pub fn is_quick(block: &Block) -> bool {
    let starts = ["tenrec ", THROUGH_CARGO];
    let is_tenrec = |line: &str| {
        starts.iter().any(|start| line.starts_with(start))
            || line.starts_with("TF_CONFIG=") && line.contains(" tenrec worker")
    };
    block.kind == "sh" && block.commands().all(is_tenrec)
}

/// `None` if the script wants a GPU and there is none, which has then been reported.
fn shell(folder: &Folder, script: &str) -> Option<Command> {
    let mut shell = folder.shell(script);
    if script.to_lowercase().contains("gpu") || script.contains("--example render") {
        let api = tenrec_gpu::testing::each_driver().first()?.info.api;
        shell.envs([("TENREC_BACKENDS", api.name()), ("TENREC_SOFTWARE_GPUS", "1")]);
    }
    Some(shell)
}

/// Starts a worker, on any free port of loopback instead of the addresses that `line` shows.
fn assert_serves(folder: &Folder, line: &str) {
    let addresses = line.split([' ', '"']).filter(|word| word.parse::<SocketAddr>().is_ok());
    let local = addresses.fold(line.into(), |line: String, at| line.replace(at, "127.0.0.1:0"));
    assert!(local.contains("127.0.0.1:0"), "give this worker a numeric address: {line}");
    let mut command = folder.shell(&format!("exec env {local}"));
    let mut worker = command.stderr(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(worker.stderr.as_mut().unwrap()).lines().next();
    _ = (worker.kill(), worker.wait());
    let first = first.expect(line).unwrap();
    assert!(first.contains("serving") && first.contains("127.0.0.1:"), "{line}\n{first}");
}

/// Starts a server, on any free ports of loopback instead of those that `line` shows.
fn assert_serves_models(folder: &Folder, line: &str) {
    let mut command = folder.shell(&format!("exec {line} --port=auto --rest_api_port=auto"));
    let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let log = Vec::from_iter(lines.take_while(|line| !line.contains("serving")));
    let is_running = server.try_wait().unwrap().is_none();
    _ = (server.kill(), server.wait());
    assert!(is_running && log.iter().any(|line| line.contains("loaded")), "{line}\n{log:#?}");
}

fn run_quick(block: &Block) {
    let (folder, mut printed) = (Folder::new(), Vec::new());
    let should_fail = block.output.as_ref().is_some_and(|text| text.starts_with("error:"));
    for line in block.commands() {
        if line.contains("tenrec worker") {
            assert_serves(&folder, line);
        } else if line.starts_with("tenrec serve") {
            assert_serves_models(&folder, line);
        } else if let Some(mut shell) = shell(&folder, &line.replace(THROUGH_CARGO, "tenrec ")) {
            let output = shell.output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            let status = output.status.code();
            assert_eq!(status, Some(should_fail.into()), "{}: {line}\n{errors}", block.place);
            printed.extend([output.stdout, output.stderr].concat());
        }
    }
    if let Some(expected) = &block.output {
        assert_eq!(String::from_utf8_lossy(&printed), *expected, "{}", block.place);
    }
}

#[test]
fn tenrec_commands_work() {
    let blocks = pages::all().into_iter().flat_map(|page| page.blocks);
    let quick = Vec::from_iter(blocks.filter(is_quick));
    assert!(quick[0].output.is_some(), "the README starts with a command and what it prints");
    quick.iter().for_each(run_quick);
}

#[test]
fn commands_and_flags_in_running_text_exist() {
    for page in pages::all() {
        for code in page.inline_code().filter_map(|code| code.strip_prefix("tenrec ")) {
            let words = code.split_whitespace();
            let names = words.clone().take_while(|word| word.chars().all(char::is_lowercase));
            let mut tenrec = Command::new(env!("CARGO_BIN_EXE_tenrec"));
            let output = tenrec.args(names).arg("--help").output().unwrap();
            let help = String::from_utf8_lossy(&output.stdout);
            let is_listed = |flag| help.split_whitespace().any(|word| word == flag);
            let has_flags = words.filter(|word| word.starts_with("--")).all(is_listed);
            assert!(output.status.success() && has_flags, "{}: tenrec {code}", page.path);
        }
    }
}

/// Runs the slow blocks that are `wanted`. Those of one page share a folder.
fn run_slow(wanted: impl Fn(&str) -> bool) {
    let mut count = 0;
    for mut page in pages::all() {
        page.blocks.retain(|block| block.kind == "sh slow" && wanted(&block.text));
        if page.blocks.is_empty() {
            continue;
        }
        let folder = Folder::new();
        folder.add_programs();
        for block in &page.blocks {
            if let Some(mut shell) = shell(&folder, &block.text) {
                assert!(shell.status().unwrap().success(), "{}:\n{}", block.place, block.text);
            }
        }
        count += page.blocks.len();
    }
    assert!(count > 0);
}

fn is_rust_example(script: &str) -> bool {
    script.contains("--example")
}

fn starts_ray(script: &str) -> bool {
    script.contains("host.py")
}

#[test]
#[ignore = "needs a release build, npm and a C++ compiler: see `.ci/full manual`"]
fn programs_switch_to_the_c_library() {
    run_slow(|script| !is_rust_example(script) && !starts_ray(script));
}

#[test]
#[ignore = "needs a release build: see `.ci/full manual`"]
fn the_rust_examples_run() {
    run_slow(is_rust_example);
}

#[test]
#[ignore = "needs a release build, and a `python` with Ray and TensorFlow: see `.ci/full manual`"]
fn the_ray_example_runs() {
    run_slow(starts_ray);
}
