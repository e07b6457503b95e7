//! Keeps the README and `docs/` true. `docs/extending.md` says how each kind of block is tested.

#![cfg(all(target_os = "linux", feature = "cluster", feature = "debug"))]
#![cfg(all(feature = "gpu", feature = "segment", feature = "serve"))]

mod commands;
mod fixtures;
mod links;
mod pages;
mod tables;

use pages::{Block, Page, read};

/// The files that samples may be excerpts of. A test runs each of them.
const TESTED: &[&str] = &[
    "crates/tenrec/tests/manual.rs",
    "crates/tenrec-capi/tests/c/observers.c",
    "crates/tenrec-cli/tests/cluster/manual.rs",
    "crates/tenrec-ops/src/families/nn/softmax.rs",
    "crates/tenrec-shader/src/lib.rs",
    "crates/tenrec/tests/xla/export.py",
    "examples/cluster/data_parallel.py",
    "node/test/manual.test.js",
    "python/tests/test_manual.py",
    "web/test/manual.test.js",
    "web/test/scenarios.js",
];
/// The files that include pages as doctests.
const DOCTESTS: &[&str] = &["crates/tenrec/src/lib.rs", "crates/tenrec/src/train/mod.rs"];
const SCRIPTS: &[&str] = &[".ci/run", ".ci/full", "xtask/src/check.rs"];
/// What the scripts' variables stand for.
const VARIABLES: &[(&str, &str)] = &[
    ("$python", "python"),
    ("$yardsticks", "../shared/acceptance"),
    ("$library", "target/release/libtensorflow.so"),
    ("$tenrec", "target/release/tenrec"),
    ("$release", "target/release"),
];

/// Without its layout, and without the marks that make it a doctest.
fn flattened(code: &str) -> String {
    Vec::from_iter(code.split_whitespace().filter(|word| *word != "//!")).join(" ")
}

fn is_excerpt(sample: &str, file: &str) -> bool {
    let whole = flattened(file);
    let mut pieces = sample.split("\n\n").flat_map(|piece| piece.split("\n...\n")).map(flattened);
    pieces.try_fold(&*whole, |rest, piece| Some(rest.split_once(&piece)?.1)).is_some()
}

fn words(line: &str) -> Vec<&str> {
    let command = line.split(" #").next().unwrap_or_default();
    command.split([' ', '"', '\'']).filter(|word| !word.is_empty()).collect()
}

fn is_in_script(command: &str, script: &str) -> bool {
    let mut wanted = words(command);
    // The scripts select every package at once, which covers any one.
    if let Some(at) = wanted.iter().position(|word| *word == "-p")
        && !script.contains(command)
    {
        wanted.splice(at..at + 2, ["--workspace"]);
    }
    let is_placeholder =
        |word: &str| word.starts_with("/path/to/") || word.chars().all(|c| c.is_ascii_uppercase());
    let fits = |run: &[&str]| wanted.iter().zip(run).all(|(a, b)| a == b || is_placeholder(a));
    let script = VARIABLES.iter().fold(script.into(), |text: String, (a, b)| text.replace(a, b));
    let mut lines = script.lines().filter(|line| !line.trim_start().starts_with(['#', '/']));
    lines.any(|line| words(line).windows(wanted.len()).any(fits))
}

fn is_tested(page: &Page, block: &Block) -> bool {
    let any =
        |paths: &[&str], test: &dyn Fn(&str) -> bool| paths.iter().any(|path| test(&read(path)));
    match &*block.kind {
        _ if commands::is_quick(block) => true,
        _ if block.output.is_some() => false,
        "sh slow" | "text diagram" => true,
        "sh" => block.commands().all(|line| any(SCRIPTS, &|script| is_in_script(line, script))),
        "rust" if any(DOCTESTS, &|file| file.contains(&format!("../{}\")]", page.path))) => true,
        "rust" | "c" | "js" | "python" => any(TESTED, &|file| is_excerpt(&block.text, file)),
        _ => false,
    }
}

#[test]
fn every_block_is_tested() {
    let mut untested = Vec::new();
    for page in pages::all() {
        let blocks = page.blocks.iter().filter(|block| !is_tested(&page, block));
        untested.extend(blocks.map(|block| format!("{}:\n{}", block.place, block.text)));
    }
    let untested = untested.join("\n");
    assert!(untested.is_empty(), "nothing tests these (see docs/extending.md):\n{untested}");
}

#[test]
fn a_sample_that_has_drifted_is_noticed() {
    let file = "a(1);\n    b(2);  // why\nc(3);\n";
    assert!(is_excerpt("a(1);\nb(2); // why\n", file) && is_excerpt("a(1);\n...\nc(3);\n", file));
    for sample in ["a(2);\n", "a(1);\nc(3);\n", "c(3);\n\na(1);\n"] {
        assert!(!is_excerpt(sample, file), "{sample}");
    }

    let script = "# cargo doc\ncargo bench --workspace -- gl\n\"$python\" x.py\n";
    assert!(is_in_script("cargo bench -p a -- DEVICE  # why", script));
    assert!(is_in_script("python x.py", script));
    for command in ["cargo doc", "cargo bench --workspace -- cpu", "python x.py --fast"] {
        assert!(!is_in_script(command, script), "{command}");
    }
}
