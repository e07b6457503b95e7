//! Running the commands that stand in the manual's tables.

use std::env;
use std::path::Path;

use crate::fixtures::Folder;
use crate::pages::Page;

/// Saves a model that doubles the sum of its three inputs in a `Lambda`, with Keras 3 and Keras 2.
const WRITE_MODELS: &str = r#"python - <<END
import keras, numpy, tf_keras
for library, file in [(keras, "a.keras"), (tf_keras, "a.h5")]:
    layers = [library.layers.Dense(1, use_bias=False), library.layers.Lambda(lambda x: 2 * x)]
    model = library.Sequential([library.Input([3], 1), *layers])
    model.set_weights([numpy.ones([3, 1])])
    model.save(file)
END"#;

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
#[ignore = "needs Keras: see `.ci/full manual`"]
fn keras_models_with_code_run_once_exported() {
    let python = env::var("KERAS_PYTHON").expect("KERAS_PYTHON");
    let tools = format!("PATH={}:$PATH\n", Path::new(&python).parent().unwrap().display());
    let folder = Folder::new();
    folder.run(&format!("{tools}{WRITE_MODELS}"));
    for file in ["a.keras", "a.h5"] {
        let refusal = folder.run(&format!("! tenrec run {file} 2>&1"));
        let command = refusal.lines().last().unwrap();
        folder.run(&format!("{tools}rm -rf converted\n{command}"));
        let result = folder.run("tenrec run converted --input [[1,2,4]] --json");
        assert!(result.contains("[[14.0]]"), "{command}\n{result}");
    }
}
