//! The Node-API addon behind the npm package in `node/`, whose `src/addon.ts` declares its exports.
//!
//! Each thread that loads it has its own tensors. The engine and its threads are the process's.
//!
//! This crate is internal. Its interface may change in any release; use the npm package.

mod background;
mod models;
mod tensors;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use napi::bindgen_prelude::{JsObjectValue, Object};
use napi::{Env, bindgen_prelude, sys};
use slab::Slab;
use tenrec_core::{Precision, RecyclingAllocator, Result};
use tenrec_js::{Op, Table};
use tenrec_runtime::eager::Context;
use tenrec_runtime::{Engine, Options};

#[global_allocator]
static ALLOCATOR: RecyclingAllocator = RecyclingAllocator::empty();

static CONTEXT: LazyLock<Result<Context>> = LazyLock::new(|| {
    let options = Options { precision: Precision::from_env()?, ..Options::default() };
    Context::new(Engine::new(options.with_gpus(Default::default())?), &Default::default())
});

struct Addon {
    context: Context,
    tensors: Table,
    ops: RefCell<Slab<Op>>,
}

fn thrown(error: tenrec_core::Error) -> napi::Error {
    napi::Error::from_reason(error.message())
}

fn export(env: Env, mut exports: Object<'_>) -> napi::Result<()> {
    let context = CONTEXT.clone().map_err(thrown)?;
    let addon = Rc::new(Addon { context, tensors: Table::default(), ops: RefCell::default() });

    /// Exports methods of [`Addon`], which take the arguments at these positions.
    macro_rules! methods {
        ($($name:ident: $method:ident($($at:literal),*),)*) => {$(
            let (name, this) = (stringify!($name), addon.clone());
            let function = env.create_function_from_closure::<(), _, _>(name, move |_call| {
                this.$method($(_call.get($at)?),*).map_err(thrown)
            })?;
            exports.set_named_property(name, function)?;
        )*};
    }
    methods! {
        write: write(0, 1, 2),
        writeStrings: write_strings(0, 1),
        read: read(0, 1),
        stringBytes: string_bytes(0),
        stringLengths: string_lengths(0),
        release: release(0),
        isOnHost: is_on_host(0),
        isOnGpu: is_on_gpu(),
        trim: trim(),
        prepare: prepare(0, 1),
        forget: forget(0),
        run: run(0, 1, 2),
        runAsync: run_async(0, 1, 2),
        adopt: adopt(0),
        free: free(0),
        describeSavedModel: describe_saved_model(0),
        loadSavedModel: load_saved_model(0, 1),
        part: part(0, 1, 2),
        traced: traced(0),
        openModel: open_model(0, 1, 2),
        signature: signature(0),
        runModel: run_model(0, 1),
        runModelAsync: run_model_async(0, 1),
    }
    Ok(())
}

unsafe fn on_load(env: sys::napi_env, exports: sys::napi_value) -> napi::Result<sys::napi_value> {
    // The engine's threads outlive a worker that was the only one to load their code.
    bindgen_prelude::retain_current_module_for_unload_safety();
    export(Env::from_raw(env), Object::from_raw(env, exports)).map(|()| exports)
}

napi::ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn register() {
        bindgen_prelude::register_module_export_hook(on_load);
    }
}
