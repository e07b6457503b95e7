//! A context on a real driver that fails on cue, and a small program to run there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenrec::{
    Adam, Context, DeviceLoss, LossSubscription, Op, Padding, Result, Tensor, Variable, internal,
};
use tenrec_core::{Device, ensure};
use tenrec_cpu::Cpu;
use tenrec_gpu::{Adapter, Call, Driver, Fault, Faults, Gpu};
use tenrec_recovery::{Recovering, Reopen, Settings};
use tenrec_runtime::device::{Accelerators, Losses};
use tenrec_runtime::eager::{self, ContextOptions, DeviceSpec, PlacementPolicy};
use tenrec_runtime::{Engine, Options};

pub const CALLS: [Call; 5] = [Call::Allocate, Call::Write, Call::Compile, Call::Submit, Call::Read];
/// A real context takes long to open and to compile for, so only one reopening in this many
/// makes one. The others start afresh on the context before.
const REAL_REOPENING: usize = 16;

/// The hardware: it outlasts contexts.
pub struct Machine {
    pub adapter: Adapter,
    pub faults: Faults,
    pub is_unplugged: AtomicBool,
    /// With these, each new device may be doomed from the start, which interrupts replays.
    pub dice: Mutex<Option<fastrand::Rng>>,
    /// The call at which each device was lost.
    pub fatal_calls: Mutex<Vec<Call>>,
    /// Every buffer and shader of a device keeps its driver alive.
    drivers: Mutex<Vec<Weak<dyn Driver>>>,
    real: Mutex<Option<Arc<dyn Driver>>>,
    shaders: tempfile::TempDir,
}

impl Machine {
    pub fn new(adapter: Adapter) -> Arc<Machine> {
        let (faults, is_unplugged, dice, fatal_calls, drivers, real) = Default::default();
        let shaders = tempfile::tempdir().unwrap();
        Arc::new(Machine {
            adapter,
            faults,
            is_unplugged,
            dice,
            fatal_calls,
            drivers,
            real,
            shaders,
        })
    }

    fn open(&self) -> Result<Arc<dyn Device>> {
        ensure!(!self.is_unplugged.load(Relaxed), NotFound, "it is unplugged");
        let (mut drivers, mut real) = (self.drivers.lock(), self.real.lock());
        if drivers.len() % REAL_REOPENING == 0 {
            *real = Some(self.adapter.driver()?);
        }
        let driver = self.faults.wrap(real.clone().unwrap());
        drivers.push(Arc::downgrade(&driver));
        let settings =
            tenrec_gpu::Settings { cache: Some(self.shaders.path().into()), ..Default::default() };
        Ok(Arc::new(Gpu::new(driver, &settings)))
    }

    /// With one chance in `odds`, schedules a loss at one of the next few calls of some kind.
    pub fn tempt_fate(&self, odds: u8) {
        let Some(dice) = &mut *self.dice.lock() else { return };
        if dice.u8(..odds) == 0 {
            let fault = if dice.bool() { Fault::Loss } else { Fault::SilentLoss };
            self.faults.clear();
            self.faults.inject(dice.choice(CALLS), dice.u64(..3), fault);
        }
    }

    pub fn open_drivers(&self) -> usize {
        self.drivers.lock().iter().filter(|driver| driver.strong_count() > 0).count()
    }

    /// A context whose default device is this machine's.
    pub fn context(self: &Arc<Machine>, settings: Settings, options: ContextOptions) -> Context {
        let machine = self.clone();
        let reopen: Reopen = Box::new(move || {
            machine.fatal_calls.lock().extend(machine.faults.calls().last());
            machine.tempt_fate(2);
            Box::pin(std::future::ready(machine.open()))
        });
        let losses = Losses(settings.reports.clone());
        let full_name = "/job:localhost/replica:0/task:0/device:GPU:0".into();
        let settings = Settings { full_name, ..settings };
        let gpu = Recovering::new(self.open().unwrap(), reopen, Arc::new(Cpu::new(None)), settings);
        let engine = Engine::new(Options {
            accelerators: Accelerators { losses, ..Accelerators::from_iter([Arc::new(gpu) as _]) },
            default_device: DeviceSpec::parse("GPU:0").unwrap(),
            ..Options::default()
        });
        internal::context(eager::Context::new(engine, &options).unwrap())
    }
}

pub fn explicit_placement() -> ContextOptions {
    ContextOptions { policy: PlacementPolicy::Explicit, ..ContextOptions::default() }
}

/// The losses of a context, as its callback heard of them.
pub struct Log(Arc<Mutex<Vec<DeviceLoss>>>, #[expect(dead_code)] LossSubscription);

impl Log {
    pub fn of(context: &Context) -> Log {
        let losses = Arc::<Mutex<Vec<_>>>::default();
        Log(losses.clone(), context.on_device_lost(move |loss| losses.lock().push(loss.clone())))
    }

    pub fn take(&self) -> Vec<DeviceLoss> {
        std::mem::take(&mut self.0.lock())
    }
}

pub fn on_gpu(context: &Context, elements: &[f32]) -> Tensor {
    let tensor = Tensor::new([elements.len()], elements).unwrap();
    tensor.in_context(context).to_device("GPU:0").unwrap()
}

/// Gradient descent with two shaders. Returns the bits of what it read along the way, and then of
/// the weights, of a tensor from the start, and of one that depends on every step.
pub fn descend(
    context: &Context,
    len: usize,
    mut before_step: impl FnMut(usize),
) -> Result<Vec<u32>> {
    let batch = |step: usize| Vec::from_iter((0..len).map(|i| ((i + 3 * step) as f32).sin() + 1.5));
    let (weights, rate) = (Variable::new(&on_gpu(context, &batch(99)))?, on_gpu(context, &[0.01]));
    let rate = rate.reshape(&[])?;
    let early = (weights.read()? * on_gpu(context, &batch(7)))?;
    let (mut product, mut seen) = (early.clone(), Vec::new());
    for step in 0..12 {
        before_step(step);
        let gradient = (weights.read()? * on_gpu(context, &batch(step)))?;
        Op::new("ResourceApplyGradientDescent")
            .inputs([weights.handle(), &rate, &gradient])
            .run()?;
        product = (product * &gradient)?;
        if step % 4 == 3 {
            seen.extend(gradient.to_vec::<f32>()?);
        }
    }
    for tensor in [weights.read()?, early, product] {
        seen.extend(tensor.to_vec::<f32>()?);
    }
    Ok(seen.into_iter().map(f32::to_bits).collect())
}

/// Adam on a convolution, a product and a mean. Returns the bits of the weights and of its state.
pub fn train_network(context: &Context, mut before_step: impl FnMut()) -> Result<Vec<u32>> {
    let wave = |phase: isize, shape: &[isize]| {
        let elements = (0..shape.iter().product()).map(|i: isize| ((i + phase) as f32).sin());
        on_gpu(context, &Vec::from_iter(elements)).reshape(shape)
    };
    let filter = Variable::new(&wave(1, &[3, 3, 1, 2])?)?;
    let kernel = Variable::new(&wave(2, &[32, 3])?)?;
    let mut optimizer = Adam::new(0.01).build([("filter", &filter), ("kernel", &kernel)])?;
    for step in 0..4 {
        before_step();
        optimizer.minimize(|| {
            let features = wave(step, &[2, 4, 4, 1])?.conv2d(&filter.read()?, 1, Padding::Same)?;
            features.reshape(&[2, 32])?.matmul(&kernel.read()?)?.square()?.mean(&[0, 1])
        })?;
    }
    let (state, mut bits) = (optimizer.state(), Vec::new());
    let slots = state.iter().filter(|(name, _)| name.contains('/')).map(|(_, slot)| slot);
    for variable in optimizer.variables().chain(slots) {
        bits.extend(variable.read()?.to_vec::<f32>()?.into_iter().map(f32::to_bits));
    }
    Ok(bits)
}
