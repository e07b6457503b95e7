//! Running the commands that stand in the manual's tables.

use std::env;
use std::path::Path;

use crate::fixtures::Folder;
use crate::pages::{Page, repository};

/// Saves one model, which doubles the sum of its three inputs, in each foreign format.
const WRITE_MODELS: &str = r#"python - <<END
import keras, numpy
model = keras.Sequential([keras.Input([3], 1), keras.layers.Dense(1, use_bias=False)])
model.set_weights([numpy.full([3, 1], 2)])
model.save("a.keras")
model.save("a.h5")
END
node -e 'const tf = require(process.env.TFJS), fs = require("fs");
const dense = { units: 1, inputShape: [3], useBias: false, weights: [tf.fill([3, 1], 2)] };
tf.sequential({ layers: [tf.layers.dense(dense)] }).save({ save({ weightData, weightSpecs, ...rest }) {
  const weightsManifest = [{ paths: ["a.bin"], weights: weightSpecs }];
  fs.writeFileSync("a.json", JSON.stringify({ ...rest, weightsManifest }));
  fs.writeFileSync("a.bin", Buffer.from(weightData));
} })'"#;

/// The last code in the row that starts with `first_cell`, before any remark.
fn command_in_row(page: &str, first_cell: &str) -> String {
    let prose = Page::open(page).prose;
    let row = prose.lines().find(|line| line.starts_with(&format!("| {first_cell} |")));
    let cell = row.expect(first_cell).rsplit(" | `").next().unwrap();
    cell.split('`').next().unwrap().replace("\\|", "|")
}

#[test]
#[ignore = "needs zsh and fish: see `.ci/full manual`"]
fn shells_load_their_completions() {
    let folder = Folder::new();
    for (shell, before, question, answer) in [
        ("bash", "true", "complete -p tenrec", "_tenrec"),
        ("zsh", "autoload compinit; compinit -D", "echo $_comps[tenrec]", "_tenrec"),
        ("fish", "true", r#"complete -C "tenrec run --lab""#, "--labels"),
    ] {
        let line = command_in_row("docs/command-line.md", shell);
        let said = folder.run(&format!("{shell} -c '{before}; {line}; {question}'"));
        assert!(said.contains(answer), "{line}: {said}");
    }
}

#[test]
#[ignore = "needs the converters, and the npm package's dependencies: see `.ci/full manual`"]
fn foreign_models_run_once_converted() {
    let tools_of = |python| {
        let python = env::var(python).expect(python);
        format!("PATH={}:$PATH\n", Path::new(&python).parent().unwrap().display())
    };
    let (keras, tensorflowjs) = (tools_of("KERAS_PYTHON"), tools_of("TENSORFLOWJS_PYTHON"));
    let folder = Folder::new();
    let tfjs = repository("web/node_modules/@tensorflow/tfjs");
    folder.run(&format!("{keras}export TFJS={}\n{WRITE_MODELS}", tfjs.display()));
    for (row, file, tools) in [
        ("`.keras`, `.h5`", "a.keras", &keras),
        ("`.keras`, `.h5`", "a.h5", &keras),
        ("TensorFlow.js layers model", "a.json", &tensorflowjs),
    ] {
        let command = command_in_row("docs/model-formats.md", row).replace("FILE", file);
        let refusal = folder.run(&format!("! tenrec run {file} 2>&1"));
        assert!(refusal.contains(&command), "{command}\n{refusal}");
        folder.run(&format!("{tools}rm -rf converted\n{command}"));
        let result = folder.run("tenrec run converted --input [[1,2,4]] --json");
        assert!(result.contains("[[14.0]]"), "{command}\n{result}");
    }
}
