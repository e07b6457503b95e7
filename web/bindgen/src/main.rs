//! Usage: `tenrec-web-bindgen MODULE.wasm FOLDER`
//!
//! Writes the bindings, and the module [rewritten](rewrite) as `tenrec.wasm`. Under
//! `TENREC_WASM_NAMES` that keeps its functions' names, for a profiler.

mod rewrite;
mod survey;

use std::error::Error;
use std::fs;
use std::path::Path;

use wasm_bindgen_cli_support::Bindgen;

use crate::rewrite::rewrite;
use crate::survey::Survey;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, module, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("expected a .wasm file and an output folder".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name("tenrec").web(true)?.typescript(true);
    bindgen.omit_default_module_path(true).remove_producers_section(true).generate(folder)?;

    let folder = Path::new(folder);
    let bound = fs::read(folder.join("tenrec_bg.wasm"))?;
    let keeps_names = std::env::var_os("TENREC_WASM_NAMES").is_some();
    Ok(fs::write(folder.join("tenrec.wasm"), rewrite(&bound, &Survey::of(&bound)?, keeps_names)?)?)
}
