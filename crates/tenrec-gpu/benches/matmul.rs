//! A 1024 x 1024 matmul on every driver, and on OpenCL beside CLBlast, in turns.
//!
//!     cargo bench -p tenrec-gpu --bench matmul
//!
//! Each time runs from the launch until the result is on the host. CLBlast is loaded at run time.

use std::error::Error;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use cl3::{command_queue, context, device, memory, platform};
use tenrec_core::prim::{Epilogue, MatMul, Prim, View};
use tenrec_core::{Buffer, DType, Device, HostBuffer, KernelSpec, Operand, Shape};
use tenrec_gpu::{Adapter, Api, Settings, testing};

const SIDE: usize = 1024;
const BYTES: usize = SIDE * SIDE * 4;
const ROUNDS: usize = 9;

type Outcome<T> = Result<T, Box<dyn Error>>;
type Multiply = Box<dyn Fn() -> Outcome<Vec<f32>>>;

fn ours(adapter: &Adapter, matrix: &[f32]) -> Outcome<Multiply> {
    let gpu = adapter.open(&Settings::default())?;
    let [a, b] = [(); 2].map(|()| View::dense(&[SIDE, SIDE]));
    let (batch, epilogue) = (Shape::scalar(), Epilogue::default());
    let prim = &Prim::MatMul(MatMul { batch, m: SIDE, k: SIDE, n: SIDE, a, b, epilogue });
    let operand = Operand { dtype: DType::F32, count: SIDE * SIDE, constant: None };
    let kernel = gpu.prepare(&KernelSpec::new(prim, &[operand; 2], &[operand]))?;
    let input = gpu.upload(&HostBuffer::copy_of(bytemuck::cast_slice(matrix))?)?;
    Ok(Box::new(move || {
        // SAFETY: the buffers match the spec, and the launch writes all of the new one.
        let output = unsafe {
            let output = gpu.allocate(BYTES)?;
            kernel.launch(&[input.region(); 2], &[output.region()])?;
            output
        };
        let Buffer::Device(output) = output else { return Err("no device buffer".into()) };
        Ok(bytemuck::cast_slice(pollster::block_on(output.memory.download())?.bytes()).to_vec())
    }))
}

type Handle = *mut c_void;
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    i32, i32, i32, usize, usize, usize, f32, Handle, usize, usize, Handle, usize, usize, f32,
    Handle, usize, usize, *mut Handle, *mut Handle,
) -> i32;

fn clblast(adapter: &Adapter, matrix: &[f32]) -> Outcome<Multiply> {
    const ROW_MAJOR: i32 = 101;
    const AS_IT_IS: i32 = 111;
    let failed = |code: i32| format!("OpenCL error {code}");
    let platforms = platform::get_platform_ids().map_err(failed)?.into_iter();
    let is_ours = |&id: &Handle| {
        let name = device::get_device_info(id, device::CL_DEVICE_NAME);
        name.is_ok_and(|name| String::from(name).trim() == adapter.info.name)
    };
    let all = platforms.flat_map(|id| device::get_device_ids(id, device::CL_DEVICE_TYPE_ALL));
    let id = all.flatten().find(is_ours).ok_or("the device is gone")?;
    let context = context::create_context(&[id], null(), None, null_mut()).map_err(failed)?;
    // SAFETY: the signature is that of CLBlast's C header, and every buffer holds one matrix.
    unsafe {
        let library = libloading::Library::new("libclblast.so.1")?;
        let queue = command_queue::create_command_queue(context, id, 0).map_err(failed)?;
        let content = matrix.as_ptr().cast_mut().cast();
        let copy = || memory::create_buffer(context, memory::CL_MEM_COPY_HOST_PTR, BYTES, content);
        let (a, c) = (copy().map_err(failed)?, copy().map_err(failed)?);
        Ok(Box::new(move || {
            let (sgemm, mut queue, n) = (library.get::<Sgemm>(b"CLBlastSgemm")?, queue, SIDE);
            #[rustfmt::skip]
            let status = sgemm(
                ROW_MAJOR, AS_IT_IS, AS_IT_IS, n, n, n, 1.0, a, 0, n, a, 0, n, 0.0, c, 0, n,
                &mut queue, null_mut(),
            );
            if status != 0 {
                return Err(failed(status).into());
            }
            let mut result = vec![0f32; SIDE * SIDE];
            let to = result.as_mut_ptr().cast();
            command_queue::enqueue_read_buffer(queue, c, 1, 0, BYTES, to, 0, null())
                .map_err(failed)?;
            Ok(result)
        }))
    }
}

fn main() -> Outcome<()> {
    // Small whole numbers make every order of summation exact.
    let matrix: Vec<f32> = (0..SIDE * SIDE).map(|i| (i * i % 7) as f32 - 3.0).collect();
    for adapter in testing::each_driver() {
        let mut contenders = vec![("Tenrec", ours(&adapter, &matrix)?, Vec::new())];
        if adapter.info.api == Api::OpenCl {
            contenders.push(("CLBlast", clblast(&adapter, &matrix)?, Vec::new()));
        }
        let expected = contenders[0].1()?;
        for _ in 0..ROUNDS {
            for (name, multiply, times) in &mut contenders {
                let start = Instant::now();
                let result = multiply()?;
                times.push(start.elapsed());
                assert!(result == expected, "{name} disagrees");
            }
        }
        for (name, _, mut times) in contenders {
            times.sort();
            let median: Duration = times[ROUNDS / 2];
            let rate = 2e-9 * (SIDE as f64).powi(3) / median.as_secs_f64();
            println!("{name:8} {median:8.1?} {rate:7.1} GFLOP/s  {}", adapter.info);
        }
    }
    Ok(())
}
