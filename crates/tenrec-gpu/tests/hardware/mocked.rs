//! Mocks in C, between Tenrec and a driver's library. A process chooses its drivers once, so each
//! test starts itself again.

use std::path::Path;
use std::process::Command;

use tenrec_core::{Buffer, Code, Device, HostBuffer};
use tenrec_gpu::{Api, Class, Environment, Saved, Settings, adapters, testing};

use crate::{attempt, sample};

/// In the test's second process, gives the mock that was built from `source`. In the first, it
/// runs that process.
fn mock(api: Api, source: &str) -> Option<libloading::Library> {
    if let Some(library) = std::env::var_os("TENREC_TEST_MOCK") {
        // SAFETY: a mock runs nothing when it is loaded.
        return Some(unsafe { libloading::Library::new(library) }.unwrap());
    }
    testing::adapter(api)?;
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("mock.so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,-Bsymbolic,--no-as-needed", "-o"]).arg(&library);
    cc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hardware").join(source)).arg("-ldl");
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", std::thread::current().name().unwrap()]);
    if api == Api::OpenCl {
        cc.arg("-l:libOpenCL.so.1");
        test.env("OPENCL_DYLIB_PATH", &library);
    } else {
        let icd = serde_json::json!({ "library_path": library, "api_version": "1.3.0" });
        let manifest = serde_json::json!({ "file_format_version": "1.0.0", "ICD": icd });
        let installed = folder.path().join("vulkan/icd.d");
        std::fs::create_dir_all(&installed).unwrap();
        std::fs::write(installed.join("mock.json"), manifest.to_string()).unwrap();
        test.env("XDG_DATA_DIRS", folder.path());
        ["TENREC_BACKENDS", "VK_ICD_FILENAMES"].into_iter().for_each(|it| _ = test.env_remove(it));
    }
    assert!(cc.status().unwrap().success());
    let output = test.env("TENREC_TEST_MOCK", library).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    None
}

fn set(mock: &libloading::Library, variable: &str, value: i64) {
    // SAFETY: the mocks' settings are `int64_t`.
    unsafe { **mock.get::<*mut i64>(variable.as_bytes()).unwrap() = value };
}

#[test]
fn memory_that_opencl_refuses_at_its_first_use_fails_one_op() {
    let Some(mock) = mock(Api::OpenCl, "opencl.c") else { return };
    let gpu = adapters(Api::OpenCl).unwrap()[0].open(&Settings::default()).unwrap();
    let Buffer::Device(earlier) = gpu.upload(&HostBuffer::copy_of(b"kept").unwrap()).unwrap()
    else {
        unreachable!()
    };
    // Room for the product's operands, but not for its result.
    let (large, small) = (sample("matmul-packed"), sample("map-tanh-float32"));
    set(&mock, "largest_buffer", 100_000);
    assert_eq!(attempt(&gpu, &large).unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(pollster::block_on(earlier.memory.download()).unwrap().bytes(), b"kept");
    attempt(&gpu, &small).unwrap();
    set(&mock, "largest_buffer", i64::MAX);
    attempt(&gpu, &large).unwrap();
}

#[test]
fn an_opencl_command_that_fails_amid_others_is_a_loss() {
    let Some(mock) = mock(Api::OpenCl, "opencl.c") else { return };
    let gpu = adapters(Api::OpenCl).unwrap()[0].open(&Settings::default()).unwrap();
    set(&mock, "kernels_before_failure", 0);
    assert_eq!(attempt(&gpu, &sample("matmul-odd")).unwrap_err().code(), Code::Unavailable);
}

#[test]
fn a_vulkan_gpu_is_found_without_a_certificate_or_a_file_in_dev() {
    let Some(_mock) = mock(Api::Vulkan, "vulkan.c") else { return };
    let environment = Environment::with(Saved::default()).unwrap();
    let adapter = environment.find("gpu").unwrap();
    assert_eq!((adapter.info.api, adapter.info.class), (Api::Vulkan, Class::Discrete));
    assert!(std::ptr::eq(environment.listed()[0], adapter));
    attempt(&adapter.open(&Settings::default()).unwrap(), &sample("map-tanh-float32")).unwrap();
}

#[test]
fn a_command_buffer_that_is_killed_and_counts_as_finished_is_a_loss() {
    let Some(mock) = mock(Api::Vulkan, "vulkan.c") else { return };
    let [first, second] = ["map-tanh-float32", "map-exp-float32"].map(sample);
    // That of the passes, and that of the read. The first sample leaves its numbers everywhere.
    for submissions in [0, 1] {
        let gpu = adapters(Api::Vulkan).unwrap()[0].open(&Settings::default()).unwrap();
        (0..2).for_each(|_| attempt(&gpu, &first).unwrap());
        set(&mock, "submissions_before_kill", submissions);
        assert_eq!(attempt(&gpu, &second).unwrap_err().code(), Code::Unavailable);
    }
    // A read that follows another, with no new serial number between them.
    let gpu = adapters(Api::Vulkan).unwrap()[0].open(&Settings::default()).unwrap();
    let buffers = [b"one", b"two"].map(|it| gpu.upload(&HostBuffer::copy_of(it).unwrap()).unwrap());
    let [Buffer::Device(one), Buffer::Device(two)] = &buffers else { unreachable!() };
    (0..3).for_each(|_| _ = pollster::block_on(one.memory.download()).unwrap());
    set(&mock, "submissions_before_kill", 0);
    let read = pollster::block_on(two.memory.download());
    assert_eq!(read.err().unwrap().code(), Code::Unavailable);
}

#[test]
fn a_second_run_makes_no_buffer_and_no_bind_group() {
    let Some(mock) = mock(Api::Vulkan, "vulkan.c") else { return };
    let gpu = adapters(Api::Vulkan).unwrap()[0].open(&Settings::default()).unwrap();
    let sample = sample("conv-same");
    let made_by_a_run = || {
        set(&mock, "objects_made", 0);
        attempt(&gpu, &sample).unwrap();
        // SAFETY: it is an `int64_t`.
        unsafe { **mock.get::<*const i64>(b"objects_made").unwrap() }
    };
    // The serial number's pass has a bind group for each direction.
    assert!(made_by_a_run() > 10 && made_by_a_run() <= 1);
    assert_eq!([(); 3].map(|()| made_by_a_run()), [0; 3]);
}
