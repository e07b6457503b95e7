//! Compiles kernels with the compilers of GPU makers, which need no GPU, and prints what they say.
//!
//! `compilers intel|amd [TEXT..]` takes every kernel, or those with one of the texts in their label.
//! It fails if a kernel spills its registers, or if a tiled or depthwise product drops to Intel's
//! narrowest width. `.ci/full gpu_compilers` sets it up.

mod amd;
mod intel;
mod kernels;

use anyhow::{Result, bail, ensure};
use tenrec_shader::Source;

/// What a compiler made of a kernel.
struct Statistics {
    figures: String,
    fault: Option<&'static str>,
}

type Compiler = Box<dyn Fn(&Source) -> Result<Statistics>>;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (limits, compiler): (_, Compiler) = match arguments.next().as_deref() {
        Some("intel") => (intel::limits(), Box::new(intel::compile)),
        Some("amd") => {
            let radv = amd::Radv::open()?;
            (amd::limits(), Box::new(move |source| radv.compile(source)))
        }
        _ => bail!("usage: compilers intel|amd [TEXT..]"),
    };
    let (texts, mut faults) = (Vec::from_iter(arguments), Vec::new());
    let mut kernels = kernels::all(&limits);
    kernels.retain(|(label, _)| texts.is_empty() || texts.iter().any(|text| label.contains(text)));
    ensure!(!kernels.is_empty(), "no kernel has such a label");
    for (label, source) in &kernels {
        let Statistics { figures, fault } =
            compiler(source).map_err(|error| error.context(label.clone()))?;
        println!("{label:<72} {figures}");
        faults.extend(fault.map(|fault| format!("{label} {fault}")));
    }
    ensure!(faults.is_empty(), "of {} kernels:\n{}", kernels.len(), faults.join("\n"));
    println!("{} kernels, and none spills", kernels.len());
    Ok(())
}
