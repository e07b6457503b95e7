//! Intel's compiler for OpenCL C, through `ocloc`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tenrec_kernels::Limits;
use tenrec_shader::{Dialect, Source};

use crate::Statistics;

/// Gen9, which has the fewest registers to spare.
const DEVICE: &str = "kbl";

pub fn limits() -> Limits {
    crate::kernels::limits(Dialect::OpenCl, Default::default())
}

pub fn compile(source: &Source) -> Result<Statistics> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("kernel.cl"), &source.text)?;
    let output = Command::new("ocloc")
        .args(["compile", "-file", "kernel.cl", "-device", DEVICE, "-options", "-cl-std=CL1.2"])
        .current_dir(&folder)
        .env("IGC_ShaderDumpEnable", "1")
        .env("IGC_DumpToCustomDir", folder.path())
        .output()
        .context("cannot run ocloc")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));

    let mut listings = Vec::new();
    for entry in fs::read_dir(&folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let is_named = |width: &u32| name.contains(&format!("simd{width}_"));
        if let Some(width) =
            [8, 16, 32].into_iter().find(is_named).filter(|_| name.ends_with(".asm"))
        {
            listings.push((width, fs::read_to_string(folder.path().join(name))?));
        }
    }
    // It narrows a kernel rather than spill it, so the narrowest listing is the one that it kept.
    let (width, listing) = listings.into_iter().min().context("ocloc left no assembly")?;
    let figure =
        |name| listing.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    let instructions: u32 = figure("//.instCount").context("the assembly has no count")?;
    let spilled = figure("//.spill size").unwrap_or(0);
    let is_cramped =
        width == 8 && ["workgroup", "depthwise"].iter().any(|it| source.name.contains(it));
    Ok(Statistics {
        figures: format!("SIMD{width:<2} {instructions:>5} instructions"),
        fault: (spilled > 0).then_some("spills").or(is_cramped.then_some("drops to SIMD8")),
    })
}
