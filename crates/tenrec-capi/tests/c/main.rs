//! C programs, compiled against the committed header and run on the installed library.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod header;
mod limits;
mod rig;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rig::{Rig, repository, silent, succeed};

const EXAMPLE_OUTPUT: &str = "7 10\n15 22\n";
/// Mesa complains on standard error if it has no folder for its sockets.
#[cfg(feature = "gpu")]
const SOCKET_FOLDER: (&str, &str) = ("XDG_RUNTIME_DIR", env!("CARGO_TARGET_TMPDIR"));

/// Runs each `CASE` of a file in a process of its own, which must print nothing.
fn run_cases(file: &str) {
    run_cases_with(file, &[]);
}

fn run_cases_with(file: &str, environment: &[(&str, &str)]) {
    let (rig, source) = (Rig::new(), repository("crates/tenrec-capi/tests/c").join(file));
    let program = rig.compile(&source, &["-ltensorflow"]);
    let text = fs::read_to_string(source).unwrap();
    let cases =
        Vec::from_iter(text.lines().filter_map(|l| l.strip_prefix("CASE(")?.strip_suffix(") {")));
    assert!(!cases.is_empty());
    for case in cases {
        silent(rig.command(&program).arg(case).envs(environment.iter().copied()));
    }
}

#[test]
fn wrong_arguments_are_survived() {
    run_cases("arguments.c");
}

#[test]
fn tensorflow_lite_programs_run() {
    // Their custom ops run through the op "_Callback".
    let models = repository("crates/tenrec/tests/tflite/recorded");
    run_cases_with("lite.c", &[("MODELS", models.to_str().unwrap())]);
}

#[test]
fn the_tensorflow_lite_example_links_by_that_library_s_name() {
    let rig = Rig::new();
    let program = rig.compile(&repository("examples/c/lite.c"), &["-ltensorflowlite_c"]);
    let model = repository("crates/tenrec/tests/tflite/recorded/colours.tflite");
    assert_eq!(succeed(rig.command(&program).arg(model)), "scores: INT8, 3 bytes\n");
}

#[test]
fn graphs_are_built_and_run() {
    run_cases("graph.c");
}

#[test]
fn graphs_are_changed() {
    run_cases("changes.c");
}

#[test]
fn the_experimental_functions_work() {
    let checkpoint = repository("examples/digits/model/variables/variables");
    run_cases_with("experimental.c", &[("CHECKPOINT", checkpoint.to_str().unwrap())]);
}

#[test]
fn gradients_are_added_to_graphs() {
    run_cases("gradients.c");
}

#[test]
#[cfg(feature = "gpu")]
fn a_lost_gpu_is_recovered_and_reported() {
    if let Some(adapter) = tenrec_gpu::testing::each_driver().first() {
        let api = adapter.info.api.name();
        run_cases_with(
            "loss.c",
            &[("TENREC_DEVICE", api), ("TENREC_BACKENDS", api), SOCKET_FOLDER],
        );
    }
}

#[test]
fn ops_are_observed() {
    run_cases("observers.c");
}

#[test]
#[cfg(feature = "gpu")]
fn gpus_are_found_on_demand_or_brought_by_the_host() {
    if tenrec_gpu::testing::adapter(tenrec_gpu::Api::OpenCl).is_some() {
        run_cases("gpu.c");
    }
}

#[test]
#[cfg(feature = "gpu")]
fn the_gpu_of_a_hosts_gl_context_computes_and_keeps_its_state() {
    if tenrec_gpu::testing::adapter(tenrec_gpu::Api::Gl).is_some() {
        run_cases_with("gl.c", &[SOCKET_FOLDER]);
    }
}

#[test]
fn the_library_is_a_good_guest() {
    run_cases("process.c");
}

#[test]
fn the_library_can_be_reopened_from_several_threads() {
    let rig = Rig::new();
    let program = rig.compile(&repository("crates/tenrec-capi/tests/c/reopen.c"), &["-ldl"]);
    silent(rig.command(&program).arg("libtensorflow.so.2"));
}

#[test]
fn the_example_runs() {
    let rig = Rig::new();
    let program = rig.compile(&repository("examples/c/matmul.c"), &["-ltensorflow"]);
    assert_eq!(succeed(&mut rig.command(&program)), EXAMPLE_OUTPUT);
}

#[test]
fn the_saved_model_example_sees_a_seven() {
    let rig = Rig::new();
    let program = rig.compile(&repository("examples/c/classify.c"), &["-ltensorflow"]);
    let files = ["examples/digits/model", "examples/digits/seven.png"].map(repository);
    assert_eq!(succeed(rig.command(&program).args(files)), "7 0.99998\n");
}

/// A library to link against, whose functions do nothing.
fn stand_in(
    rig: &Rig,
    functions: impl IntoIterator<Item = String>,
    name: &str,
    version: &str,
) -> PathBuf {
    let functions = functions.into_iter().map(|name| format!("void {name}(void) {{}}\n"));
    let stub = rig.write("stub.c", &functions.collect::<String>());
    let script = rig.write("stub.map", &format!("{version} {{ global: *; }};"));
    let library = stub.with_extension("so");
    let options = format!("-Wl,-soname,{name},--version-script,{}", script.display());
    succeed(Command::new("cc").args(["-shared", "-fPIC", &options, "-o"]).args([&library, &stub]));
    library
}

/// The example is linked against a stand-in with the name and symbol version of each real library.
#[test]
fn programs_linked_against_tensorflow_start_without_a_warning() {
    let rig = Rig::new();
    for (name, version) in [
        ("libtensorflow.so.2", "VERS_1.0"),
        ("libtensorflow_cc.so.2", "tensorflow"),
        ("libtensorflow_framework.so.2", "tensorflow"),
    ] {
        let functions = header::functions().into_iter().map(|function| function.name);
        let library = stand_in(&rig, functions, name, version);
        let program = rig.compile(&repository("examples/c/matmul.c"), &[library.to_str().unwrap()]);
        assert_eq!(succeed(&mut rig.command(&program)), EXAMPLE_OUTPUT);
    }
}

/// The stand-in exports a member of `std::string`, as the pip package's library does.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_cxx_program_that_bound_libstdcxx_to_tensorflow_starts() {
    const APPEND: &str = "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE6appendEPKc";
    let rig = Rig::new();
    let names = [APPEND, "TF_Version", "TFE_CallDLManagedTensorDeleter"].map(String::from);
    let library = stand_in(&rig, names, "libtensorflow_framework.so.2", "tensorflow");
    let source = repository("crates/tenrec-capi/tests/c/client.cpp");
    let program = rig.compile(&source, &[library.to_str().unwrap(), "-lstdc++"]);
    assert!(succeed(&mut rig.command(&program)).ends_with("string: 2.22.0\n"));
}
