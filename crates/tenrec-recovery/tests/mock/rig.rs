//! A tiny program's view of a recovering mock: vectors of wrapping integers, and three kernels.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use tenrec_core::prim::{BinaryOp, Expr, Gather, Map, Prim, Term, View};
use tenrec_core::{Buffer, DType, Device, HostBuffer, Kernel, KernelSpec, Operand, Result};
use tenrec_cpu::Cpu;
use tenrec_recovery::{Outcome, Recovering, Reopen, Settings};

use crate::device::World;

pub const LEN: usize = 256;
pub const BYTES: usize = 4 * LEN;

pub struct Rig {
    pub world: Arc<World>,
    pub device: Recovering,
    mix: Box<dyn Kernel>,
    gather: Box<dyn Kernel>,
    top: Box<dyn Kernel>,
}

pub fn numbers(seed: i32) -> Vec<i32> {
    (0..LEN as i32).map(|i| (i * 7 + seed).rem_euclid(LEN as i32)).collect()
}

/// What [`Rig::mix`] computes.
pub fn mixed(x: &[i32], y: &[i32]) -> Vec<i32> {
    x.iter().zip(y).map(|(x, y)| x.wrapping_mul(3).wrapping_add(*y)).collect()
}

pub fn host(numbers: &[i32]) -> HostBuffer {
    HostBuffer::copy_of(&Vec::from_iter(numbers.iter().flat_map(|x| x.to_le_bytes()))).unwrap()
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Flag>) {
        self.0.store(true, SeqCst);
    }
}

impl Rig {
    pub fn new(settings: Settings) -> Rig {
        let world = Arc::<World>::default();
        let shared = world.clone();
        let reopen: Reopen = Box::new(move || {
            let (world, delay) = (shared.clone(), shared.delay());
            Box::pin(async move {
                delay.await;
                world.open()
            })
        });
        let cpu = Arc::new(Cpu::new(Some(1)));
        let device = Recovering::new(world.open().unwrap(), reopen, cpu, settings);
        let prepare = |prim, inputs: usize, outputs: usize| {
            let all = [Operand { dtype: DType::I32, count: LEN, constant: None }; 2];
            let (inputs, outputs) = (&all[..inputs], &all[..outputs]);
            device.prepare(&KernelSpec::new(&prim, inputs, outputs)).unwrap()
        };
        let add = |x, y| Term::Binary(BinaryOp::Add, x, y);
        let terms = vec![Term::Input(0), Term::Input(1), add(0, 0), add(2, 0), add(3, 1)];
        let views = vec![View::dense(&[LEN]); 2];
        let mix =
            prepare(Prim::Map(Map { shape: [LEN].into(), views, expr: Expr { terms } }), 2, 1);
        let picks = Gather { batch: 1, outer: 1, bounds: [LEN].into(), inner: 1, count: LEN };
        let gather = prepare(Prim::Gather(picks), 2, 1);
        let top = prepare(Prim::TopK { rows: 1, len: LEN, k: LEN }, 1, 2);
        Rig { world, device, mix, gather, top }
    }

    pub fn put(&self, numbers: &[i32]) -> Buffer {
        self.device.upload(&host(numbers)).unwrap()
    }

    fn run<const N: usize>(&self, kernel: &dyn Kernel, inputs: &[&Buffer]) -> Result<[Buffer; N]> {
        // SAFETY: the launch writes the outputs, and all operands have `LEN` elements.
        unsafe {
            let outputs =
                (0..N).map(|_| self.device.allocate(BYTES)).collect::<Result<Vec<_>>>()?;
            let from = Vec::from_iter(inputs.iter().map(|input| input.region()));
            kernel.launch(&from, &Vec::from_iter(outputs.iter().map(Buffer::region)))?;
            Ok(std::array::from_fn(|position| outputs[position].clone()))
        }
    }

    pub fn try_mix(&self, x: &Buffer, y: &Buffer) -> Result<Buffer> {
        self.run(&*self.mix, &[x, y]).map(|[z]| z)
    }

    pub fn mix(&self, x: &Buffer, y: &Buffer) -> Buffer {
        self.try_mix(x, y).unwrap()
    }

    pub fn gather(&self, table: &Buffer, indices: &Buffer) -> Buffer {
        self.run(&*self.gather, &[table, indices]).map(|[z]| z).unwrap()
    }

    /// The elements in falling order, and their positions.
    pub fn sort(&self, x: &Buffer) -> [Buffer; 2] {
        self.run(&*self.top, &[x]).unwrap()
    }

    /// Polls as an event loop would, and fails where one would hang.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, woken) = (pin!(work), Arc::new(Flag(AtomicBool::new(false))));
        let waker = Waker::from(woken.clone());
        loop {
            if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return result;
            }
            assert!(self.world.is_slow.load(SeqCst), "it waits though nothing is slow");
            self.world.deliver();
            assert!(woken.0.swap(false, SeqCst), "nothing woke it");
        }
    }

    pub fn get(&self, buffer: &Buffer) -> Result<Vec<i32>> {
        let Buffer::Device(buffer) = buffer else { panic!("host memory") };
        let bytes = self.wait(buffer.memory.download())?;
        Ok(bytes.bytes().as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)).collect())
    }

    /// `steps` updates of one vector, each with a new batch. Returns it, and what it should hold.
    pub fn train(&self, steps: i32) -> (Buffer, Vec<i32>) {
        (0..steps).fold((self.put(&numbers(0)), numbers(0)), |(weights, expected), step| {
            (self.mix(&weights, &self.put(&numbers(step))), mixed(&expected, &numbers(step)))
        })
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        std::iter::from_fn(|| self.device.reports().take()).map(|loss| loss.outcome).collect()
    }
}
