//! A way to get a video frame's or a canvas's pixels again, should the GPU lose them.

use std::sync::Arc;

use tenrec_core::HostBuffer;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "{ restore(): Uint8Array | undefined; release(): void }")]
    pub type Backup;

    #[wasm_bindgen(method)]
    fn restore(this: &Backup) -> Option<Vec<u8>>;

    #[wasm_bindgen(method)]
    fn release(this: &Backup);
}

struct Owned(Backup);

impl Owned {
    fn bytes(&self) -> Option<HostBuffer> {
        HostBuffer::copy_of(&self.0.restore()?).ok()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl Backup {
    pub(super) fn for_journal(self) -> tenrec_recovery::Backup {
        let owned = Owned(self);
        Arc::new(move || owned.bytes())
    }
}
