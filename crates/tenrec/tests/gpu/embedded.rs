//! Tenrec inside a host application's context.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenrec::embed::{GpuBuffer, GpuTexture, HostGpu};
use tenrec::{Code, Context, DType, Op, Tensor, Variable};
use tenrec_gpu::Api;
use tenrec_gpu::testing::adapter;

use crate::gl_host::GlHost;
use crate::hosts::{Host, WgpuHost, each_host};
use crate::{assert_close, counted, digits, floats};

fn context_in(host: &dyn Host) -> Context {
    Context::builder().host_gpu(host.gpu()).build().unwrap()
}

fn ramp(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at * 7) as u8).collect()
}

/// Runs the digits model from one texture into another and into a buffer, with `prepare` called
/// once the host's objects are there.
fn check_frame(host: &dyn Host, prepare: impl FnOnce()) {
    let texels = ramp(8 * 8 * 4);
    let (frame, chart) = (host.texture(8, 8, &texels), host.texture(5, 2, &[9; 40]));
    let scores = host.buffer(&[0; 40]);
    prepare();
    let context = context_in(host);
    let model = digits(&context);
    let (_, counts) = counted(&context, || {
        let red = (context.tensor_from_texture(&frame, 1).unwrap() * 255.0).unwrap();
        let outputs = model.run([("image", &red.reshape(&[1, 8, 8, 1]).unwrap())]).unwrap();
        context
            .copy_to_texture(&outputs["probabilities"].reshape(&[2, 5, 1]).unwrap(), &chart)
            .unwrap();
        context.copy_to_buffer(&outputs["probabilities"], &scores).unwrap();
    });
    assert!(counts.launches > 0 && counts.reads == 0, "{counts:?}");

    let red = Vec::from_iter(texels.iter().step_by(4).map(|&byte| f32::from(byte)));
    let reference = digits(&Context::builder().device("CPU:0").build().unwrap());
    let expected = reference.run([("image", &Tensor::new([1, 8, 8, 1], &red).unwrap())]).unwrap();
    let expected = floats(&expected["probabilities"]);
    assert_close(
        &floats(&context.tensor_from_buffer(&scores, DType::F32, [10]).unwrap()),
        &expected,
        1e-4,
    );
    let colours = Vec::from_iter(expected.iter().flat_map(|&red| [red, 0.0, 0.0, 1.0]));
    assert_close(&floats(&context.tensor_from_texture(&chart, 4).unwrap()), &colours, 0.003);
}

#[test]
fn a_frame_runs_a_model_without_reading_anything_back() {
    each_host().for_each(|new| check_frame(&*new(), || ()));
}

#[test]
fn a_busy_gl_state_disturbs_nothing_and_is_left_as_it_was() {
    let Some(_) = adapter(Api::Gl) else { return };
    let (host, mut before) = (GlHost::new(), Vec::new());
    check_frame(&host, || {
        host.make_busy();
        before = host.state();
    });
    assert_eq!(host.state(), before);
    assert_eq!([host.error(), host.error()], [tenrec_gpu::gl::glow::INVALID_ENUM, 0]);
}

#[test]
fn tensors_are_copies_with_the_hosts_layout() {
    for host in each_host().map(|new| new()) {
        let (context, texels) = (context_in(&*host), ramp(13 * 3 * 4));
        let (texture, buffer) = (host.texture(13, 3, &texels), host.buffer(&texels));
        let rgb = context.tensor_from_texture(&texture, 3).unwrap();
        let bytes = context.tensor_from_buffer(&buffer, DType::U8, [7, 3]).unwrap();
        context
            .copy_to_texture(&Tensor::zeros(DType::F32, [1, 3, 13, 4]).unwrap(), &texture)
            .unwrap();
        context.copy_to_buffer(&Tensor::new([2], &[-1, -1]).unwrap(), &buffer).unwrap();

        let expected =
            texels.chunks(4).flat_map(|texel| &texel[..3]).map(|&byte| f32::from(byte) / 255.0);
        assert_close(&floats(&rgb), &Vec::from_iter(expected), 1e-6);
        assert_eq!(
            (rgb.shape().unwrap(), bytes.to_vec::<u8>().unwrap()),
            (vec![3, 13, 3], texels[..21].into())
        );
        let after = context.tensor_from_buffer(&buffer, DType::U8, [texels.len()]).unwrap();
        assert_eq!(after.to_vec::<u8>().unwrap(), [&[255; 8], &texels[8..]].concat());
    }
}

#[test]
fn a_wrong_object_is_an_error_that_leaves_the_device_usable() {
    for new in each_host() {
        let (other, host) = (new(), new());
        let context = context_in(&*host);
        let (texture, buffer) = (host.texture(2, 2, &[0; 16]), host.buffer(&[1; 8]));
        let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape).unwrap();
        let mut outcomes = vec![
            context.tensor_from_buffer(&buffer, DType::F32, [3]).map(drop),
            context.tensor_from_buffer(&buffer, DType::String, [1]).map(drop),
            context.tensor_from_buffer(&GpuBuffer::gl(999), DType::F32, [1]).map(drop),
            context.tensor_from_texture(&GpuTexture::gl(999, 2, 2), 1).map(drop),
            context.tensor_from_texture(&texture, 5).map(drop),
            context.copy_to_buffer(&zeros(&[3]), &buffer),
            context.copy_to_texture(&zeros(&[4, 1, 4]), &texture),
            context.copy_to_texture(&zeros(&[16]), &texture),
        ];
        if host.tells_objects_apart() {
            let (texture, buffer) = (other.texture(2, 2, &[0; 16]), other.buffer(&[0; 8]));
            outcomes.push(context.tensor_from_buffer(&buffer, DType::F32, [1]).map(drop));
            outcomes.push(context.copy_to_texture(&zeros(&[2, 2, 4]), &texture));
        }
        for (case, outcome) in outcomes.into_iter().enumerate() {
            assert_eq!(
                outcome.map_err(|error| error.code()),
                Err(Code::InvalidArgument),
                "case {case}"
            );
        }
        let bytes = context.tensor_from_buffer(&buffer, DType::U8, [8]).unwrap();
        assert_eq!(bytes.to_vec::<u8>().unwrap(), [1; 8]);
        drop((bytes, context, host));
    }
}

#[test]
fn a_bad_index_behind_a_copy_is_reported_by_a_later_call() {
    for new in each_host() {
        let host = new();
        let (context, buffer) = (context_in(&*host), host.buffer(&[0; 400]));
        let table = Tensor::new([2], &[5f32, 6.0]).unwrap().in_context(&context);
        let frame = |index: i32| {
            let indices = Tensor::new([100], &[index; 100]).unwrap();
            let rows = Op::new("Gather").input(&table).input(&indices).run().unwrap();
            context.copy_to_buffer(&rows[0], &buffer)
        };
        frame(1).and_then(|()| frame(7)).unwrap();
        assert_eq!(frame(1).unwrap_err().code(), Code::InvalidArgument);
        frame(0).unwrap();
        assert_eq!(floats(&context.tensor_from_buffer(&buffer, DType::F32, [1]).unwrap()), [5.0]);
    }
}

#[test]
fn work_returns_to_a_context_that_is_handed_over() {
    for new in each_host() {
        let first = new();
        let context = context_in(&*first);
        let step = Tensor::new([2], &[1f32, 2.0]).unwrap().in_context(&context);
        let weights = Variable::new(&step).unwrap();
        let borrowed = context.tensor_from_buffer(&first.buffer(&[0; 4]), DType::F32, [1]).unwrap();
        weights.assign_add(&step).unwrap();
        context.lose_device("GPU:0").unwrap();
        weights.assign_add(&step).unwrap();
        assert_eq!(borrowed.to_vec::<f32>().unwrap_err().code(), Code::DataLoss);

        let second = new();
        let buffer = second.buffer(&[0; 8]);
        assert_eq!(context.copy_to_buffer(&step, &buffer).unwrap_err().code(), Code::Unavailable);
        context.hand_over(second.gpu()).unwrap();
        let (_, counts) = counted(&context, || weights.assign_add(&step).unwrap());
        assert!(counts.launches > 0);
        context.copy_to_buffer(&weights.read().unwrap(), &buffer).unwrap();
        assert_eq!(
            floats(&context.tensor_from_buffer(&buffer, DType::F32, [2]).unwrap()),
            [4.0, 8.0]
        );
    }
}

#[test]
fn the_hosts_own_callback_hears_of_a_destroyed_wgpu_device() {
    let Some(_) = adapter(Api::Vulkan) else { return };
    let (host, heard) = (WgpuHost::new(), Arc::new(AtomicBool::new(false)));
    let hears = heard.clone();
    host.0.set_device_lost_callback(move |_, _| hears.store(true, Relaxed));
    let context = context_in(&host);
    let squares = Tensor::new([2], &[2f32, 3.0]).unwrap().in_context(&context).square().unwrap();
    host.0.destroy();
    assert_eq!(floats(&squares), [4.0, 9.0]);
    _ = host.0.poll(tenrec::embed::wgpu::PollType::Poll);
    assert!(heard.load(Relaxed));
}

#[test]
fn a_gl_context_that_is_not_current_is_left_alone() {
    let Some(_) = adapter(Api::Gl) else { return };
    // SAFETY: EGL gives the true functions, and is never unloaded.
    let without = unsafe { HostGpu::gl(tenrec_gpu::gl::egl::address) };
    assert_eq!(without.unwrap_err().code(), Code::FailedPrecondition);
    let first = GlHost::new();
    let x = Tensor::scalar(3f32).unwrap().in_context(&context_in(&first));
    let second = GlHost::new();
    let other = x.in_context(&context_in(&second));
    assert_eq!(x.square().unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(floats(&other.square().unwrap()), [9.0]);
    drop((other, second));
    assert_eq!(floats(&x.square().unwrap()), [9.0]);
}
