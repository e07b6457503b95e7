//! The browser's GPU as a device that survives its loss.

mod backup;
mod share;
mod webgl;
mod webgpu;

use std::any::Any;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use parking_lot::Mutex;
use tenrec_core::{Device, Recovery, Result, err};
use tenrec_cpu::Cpu;
use tenrec_gpu::{Driver, Gpu};
use tenrec_recovery::{Budget, Recovering, Reopen, Settings};
use wasm_bindgen::prelude::*;
pub(crate) use webgl::from_event_loop;

use crate::runtime::Runtime;
use crate::tasks::Resolvers;

#[wasm_bindgen]
extern "C" {
    /// A `WebGl` or a `WebGpu` of `web/src/gpu`.
    #[wasm_bindgen(typescript_type = "object")]
    #[derive(Clone)]
    pub type Context;

    #[wasm_bindgen(method, getter)]
    fn api(this: &Context) -> String;

    /// Gives the first context, and one after each loss.
    #[wasm_bindgen(typescript_type = "object")]
    pub type Opener;

    #[wasm_bindgen(method, getter, js_name = journalBytes)]
    fn journal_bytes(this: &Opener) -> f64;

    #[wasm_bindgen(method)]
    fn reopen(this: &Opener);

    /// Nothing while a context is on its way. It throws if none will come.
    #[wasm_bindgen(method, catch)]
    fn opened(this: &Opener) -> Result<Option<Context>, JsValue>;
}

fn device_on(context: Context) -> Result<Arc<dyn Device>> {
    let driver: Arc<dyn Driver> = match &*context.api() {
        "webgl2" => Arc::new(webgl::driver(context.unchecked_into())?),
        _ => Arc::new(webgpu::WebGpuDriver::new(context.unchecked_into())),
    };
    // Each new context keeps to what the losses of the earlier ones have taught.
    static SETTINGS: LazyLock<tenrec_gpu::Settings> = LazyLock::new(Default::default);
    Ok(Arc::new(Gpu::new(driver, &SETTINGS)))
}

fn poll_opened(opener: &Opener) -> Poll<Result<Arc<dyn Device>>> {
    match opener.opened() {
        Ok(context) => context.map_or(Poll::Pending, |context| Poll::Ready(device_on(context))),
        Err(_) => Poll::Ready(Err(err!(Unavailable, "the browser gives no new context"))),
    }
}

/// The device, which leaves in `loss` the reason of the first loss that finds it empty.
pub(crate) fn open(opener: Opener, loss: Arc<Mutex<Option<String>>>) -> Result<Recovering> {
    let Poll::Ready(first) = poll_opened(&opener) else { return Err(err!("no context is open")) };
    let budget = Budget { bytes: opener.journal_bytes() as usize, ..Budget::default() };
    let (opener, settings) = (Arc::new(opener), Settings { budget, ..Settings::default() });
    let reopen: Reopen = Box::new(move || {
        opener.reopen();
        let opener = opener.clone();
        Box::pin(poll_fn(move |_| poll_opened(&opener)))
    });
    let device = Recovering::new(first?, reopen, Arc::new(Cpu::new(Some(1))), settings);
    device.reports().subscribe(move |report| _ = loss.lock().get_or_insert(report.reason.clone()));
    Ok(device)
}

/// Lends out the device in use, with its driver if that is a `D`.
fn with_driver<D: Driver, T>(
    device: &Recovering,
    work: impl FnOnce(&Gpu, &D) -> Result<T>,
) -> Result<T> {
    let inner = device.inner_device();
    let gpu = (&*inner as &dyn Any).downcast_ref::<Gpu>();
    let both = gpu.and_then(|gpu| Some((gpu, gpu.driver_as()?)));
    let (gpu, driver) = both.ok_or_else(|| err!(Unavailable, "the GPU was lost"))?;
    work(gpu, driver)
}

#[wasm_bindgen]
impl Runtime {
    #[wasm_bindgen(js_name = isOnGpu)]
    pub fn is_on_gpu(&self) -> bool {
        self.gpu.as_ref().is_some_and(|gpu| !gpu.is_on_cpu())
    }

    /// Carries on whatever waits. JavaScript calls it whenever the GPU may have news.
    pub fn poll(&self) {
        from_event_loop(|| {
            self.gpu.iter().for_each(|gpu| _ = self.tasks.attempt(pin!(gpu.recover())));
            self.tasks.poll();
        });
    }

    /// Why the GPU was lost, if a recovery has finished since the last call. Losses that
    /// interrupted it count as the same one.
    #[wasm_bindgen(js_name = takeLoss)]
    pub fn take_loss(&self) -> Option<String> {
        self.gpu.as_ref()?.reports().deliver();
        self.loss.lock().take()
    }

    /// Reads back every tensor that only the GPU has.
    pub fn checkpoint(&self, to: Resolvers) -> Result<(), JsError> {
        let gpu = self.recovering()?.clone();
        self.tasks.promise(to, async move {
            gpu.checkpoint().await;
            Ok(vec![])
        });
        Ok(())
    }

    /// Continues on `context`, and resolves once the tensors are there.
    #[wasm_bindgen(js_name = handOver)]
    pub fn hand_over(&self, context: Context, to: Resolvers) -> Result<(), JsError> {
        let gpu = self.recovering()?.clone();
        gpu.hand_over(device_on(context)?)?;
        self.tasks.promise(to, async move {
            gpu.recover().await;
            Ok(vec![])
        });
        Ok(())
    }

    #[wasm_bindgen(js_name = bytesOnGpu)]
    pub fn bytes_on_gpu(&self) -> Result<f64, JsError> {
        let inner = self.recovering()?.inner_device();
        Ok((&*inner as &dyn Any).downcast_ref().map_or(0, Gpu::memory_in_use) as f64)
    }

    #[wasm_bindgen(js_name = bytesInJournal)]
    pub fn bytes_in_journal(&self) -> Result<usize, JsError> {
        Ok(self.recovering()?.usage().journal_bytes)
    }

    /// Submits the work so far.
    pub fn flush(&self) -> Result<(), JsError> {
        Ok(self.recovering()?.flush()?)
    }

    /// Does `work` for a caller that cannot wait. What WebGPU cannot read through a canvas, the CPU
    /// computes from the journal. That leaves pending only what comes from the page's own buffers.
    pub(crate) fn hurry<T>(&self, mut work: Pin<&mut dyn Future<Output = T>>) -> Poll<T> {
        let Some(gpu) = &self.gpu else { return self.tasks.attempt(work) };
        let attempt = || match self.tasks.attempt(work.as_mut()) {
            // It may need the result of an op that waits.
            Poll::Pending => {
                self.tasks.poll();
                self.tasks.attempt(work)
            }
            ready => ready,
        };
        webgpu::in_a_hurry(|| gpu.hurry(attempt))
    }

    fn recovering(&self) -> Result<&Recovering> {
        self.gpu.as_ref().ok_or_else(|| err!(FailedPrecondition, "work started on wasm"))
    }
}
