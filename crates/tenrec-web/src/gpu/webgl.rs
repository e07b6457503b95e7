//! What the GL driver needs of a browser.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use tenrec_core::{Result, bail};
use tenrec_gpu::gl::{GlDriver, Picture, Platform, Restore, glow};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// See `web/src/gpu/webgl.ts`.
    #[derive(Clone)]
    pub type WebGl;

    #[wasm_bindgen(method, getter)]
    fn gl(this: &WebGl) -> JsValue;

    #[wasm_bindgen(method, getter, js_name = isShared)]
    fn belongs_to_page(this: &WebGl) -> bool;

    #[wasm_bindgen(method, getter, js_name = isSoftware)]
    fn is_software(this: &WebGl) -> bool;

    #[wasm_bindgen(method, js_name = loss)]
    fn loss_reason(this: &WebGl) -> Option<String>;

    #[wasm_bindgen(method, js_name = pollLater)]
    fn poll_later(this: &WebGl);

    #[wasm_bindgen(method, js_name = saveBindings)]
    fn save(this: &WebGl, units: u32) -> JsValue;

    #[wasm_bindgen(method, js_name = restoreBindings)]
    fn restore(this: &WebGl, bindings: JsValue);

    #[wasm_bindgen(method, js_name = saveColorMasks)]
    fn save_masks(this: &WebGl) -> JsValue;

    #[wasm_bindgen(method, js_name = restoreColorMasks)]
    fn restore_masks(this: &WebGl, masks: JsValue);
}

static MAY_WAIT: AtomicBool = AtomicBool::new(false);

/// Does `work` for a caller that can wait. For all others, such as `dataSync`, WebGL blocks.
pub(crate) fn from_event_loop<T>(work: impl FnOnce() -> T) -> T {
    MAY_WAIT.store(true, Relaxed);
    let result = work();
    MAY_WAIT.store(false, Relaxed);
    result
}

// SAFETY: there is only one thread.
#[cfg(not(target_feature = "atomics"))]
unsafe impl Send for WebGl {}

impl Platform for WebGl {
    fn loss(&self) -> Option<String> {
        self.loss_reason()
    }

    fn is_shared(&self) -> bool {
        self.belongs_to_page()
    }

    fn has_event_loop(&self) -> bool {
        MAY_WAIT.load(Relaxed)
    }

    fn wake_later(&self, _: &Waker) -> bool {
        self.poll_later();
        self.has_event_loop()
    }

    fn save_color_masks(&self) -> Option<Restore> {
        let (context, masks) = (self.clone(), self.save_masks());
        Some(Box::new(move |_| context.restore_masks(masks)))
    }

    unsafe fn save_bindings(&self, _: &glow::Context, units: u32) -> Restore {
        let (context, bindings) = (self.clone(), self.save(units));
        Box::new(move |_| context.restore(bindings))
    }
}

pub(super) fn driver(context: WebGl) -> Result<GlDriver> {
    // glow would panic.
    if let Some(reason) = context.loss() {
        bail!(Unavailable, "{reason}");
    }
    let gl = glow::Context::from_webgl2_context(context.gl().unchecked_into());
    let is_software = context.is_software();
    // SAFETY: `gl` was made of that very context, and WebGL has no notion of a current one.
    let mut driver = unsafe { GlDriver::new(gl, Box::new(context)) }?;
    driver.info_mut().limits.is_processor = is_software;
    Ok(driver)
}

/// Lends a texture of the page's to the driver.
pub(super) fn with_picture(
    driver: &GlDriver,
    (texture, width, height, channels): (JsValue, u32, u32, &[u32]),
    work: impl FnOnce(Picture<'_>) -> Result<()>,
) -> Result<()> {
    // SAFETY: it only gives the texture a name. The driver checks whose it is.
    let texture =
        driver.with_gl(|gl| Ok(unsafe { gl.register_external_texture(texture.into()) }))?;
    let result = work(Picture { texture, width, height, channels });
    result.and(driver.with_gl(|gl| Ok(gl.unregister_external_texture(texture))).map(drop))
}
