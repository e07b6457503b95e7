//! The contract of `Driver`, with shaders written by hand.

use std::sync::Arc;

use tenrec_gpu::testing::each_driver;
use tenrec_gpu::{Binding, Dialect, Dispatch, Driver, Resource, Source};

/// Adds the first parameter to every word. The second is the number of vectors.
fn adder(driver: &dyn Driver) -> Source {
    let text = match driver.info().limits.dialect {
        Dialect::Wgsl => {
            "@group(0) @binding(0) var<uniform> params: array<vec4<u32>, 1>;
            @group(0) @binding(1) var<storage, read_write> sums: array<vec4<u32>>;
            @group(0) @binding(2) var<storage, read> words: array<vec4<u32>>;
            @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
                if id.x < params[0].y { sums[id.x] = words[id.x] + params[0].x; }
            }"
        }
        Dialect::OpenCl => {
            "kernel void run(global uint4* sums, global const uint4* words, uint4 params) {
                size_t i = get_global_id(0);
                if (i < params.y) sums[i] = words[i] + params.x;
            }"
        }
        Dialect::Glsl => {
            "#version 300 es
            precision highp int;
            uniform highp usampler2D in0;
            uniform uvec4 params[1];
            out uvec4 sums;
            void main() { sums = texelFetch(in0, ivec2(gl_FragCoord.xy), 0) + params[0].x; }"
        }
    };
    Source {
        is_in_range: false,
        name: "add".into(),
        text: text.into(),
        inputs: 1,
        param_vectors: 1,
        workgroup: [8, 1, 1],
        has_loops: false,
    }
}

/// Adds 1 and then 2 to `0..count`.
fn check_sums(driver: &dyn Driver, program: &Resource, count: u32) {
    let (words, vectors) = (Vec::from_iter(0..count), count.div_ceil(4));
    let buffers = [(); 3].map(|()| driver.allocate(16 * u64::from(vectors)).unwrap());
    driver.write(&buffers[0], 0, bytemuck::cast_slice(&words)).unwrap();
    let bind = |at: u32| Binding {
        buffer: buffers[at as usize].clone(),
        bytes: 0..16 * u64::from(vectors),
    };
    let mut batch = Vec::from([1, 2].map(|step| Dispatch {
        program: program.clone(),
        params: Arc::new([step, vectors, 0, 0]),
        inputs: vec![bind(step - 1)],
        output: bind(step),
        more_outputs: Vec::new(),
        workgroups: [vectors.div_ceil(8), 1, 1],
    }));
    driver.submit(&mut batch).unwrap();
    let sums = pollster::block_on(driver.read(&buffers[2], 4 * words.len())).unwrap();
    let sums: &[u32] = bytemuck::cast_slice(sums.bytes());
    assert!(sums.iter().copied().eq(3..count + 3), "{count} words on {}", driver.info());
    assert!(batch.is_empty() && driver.loss().is_none());
}

#[test]
fn buffers_of_any_size_go_through_a_batch_from_any_thread() {
    for adapter in each_driver() {
        let driver = &*adapter.driver().unwrap();
        let program = &driver.compile(&adder(driver), None).unwrap();
        std::thread::scope(|scope| {
            for count in [1, 4, 17, 4096, 300_001] {
                scope.spawn(move || check_sums(driver, program, count));
            }
        });
    }
}

#[test]
fn a_rejected_shader_gives_its_log_and_leaves_the_driver_working() {
    for adapter in each_driver() {
        let driver = &*adapter.driver().unwrap();
        let good = adder(driver);
        let bad = Source { text: good.text.replace("+ params", "+ unheard_of"), ..good.clone() };
        let log = driver.compile(&bad, None).unwrap_err().to_string();
        assert!(log.contains("unheard_of"), "{log}");
        check_sums(driver, &driver.compile(&good, None).unwrap(), 5);
    }
}

#[test]
fn a_binary_serves_another_context() {
    for adapter in each_driver() {
        let [first, second] = [(); 2].map(|()| adapter.driver().unwrap());
        let source = adder(&*first);
        let binary = first.binary(&first.compile(&source, None).unwrap());
        check_sums(&*second, &second.compile(&source, binary.as_deref()).unwrap(), 5);
    }
}
