//! Checks that cover every function in the header.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::rig::{Rig, repository, silent};

pub struct Function {
    pub name: String,
    /// Each with its type and its name.
    parameters: Vec<String>,
}

/// Reads `NAME(PARAMETERS)` from the start of `text`.
fn parse(text: &str) -> Function {
    let (name, rest) = text.split_once('(').unwrap();
    let (mut parameters, mut depth) = (vec![String::new()], 0);
    for c in rest.chars() {
        depth += i32::from(c == '(') - i32::from(c == ')');
        match c {
            _ if depth < 0 => break,
            ',' if depth == 0 => parameters.push(String::new()),
            _ => parameters.last_mut().unwrap().push(c),
        }
    }
    let parameters = parameters.iter().map(|p| p.trim().to_owned());
    Function {
        name: name.into(),
        parameters: parameters.filter(|p| !["", "void", "..."].contains(&&**p)).collect(),
    }
}

pub fn functions() -> Vec<Function> {
    let headers = ["include/tensorflow/c/c_api.h", "include/tensorflow/lite/c/c_api.h"];
    headers.into_iter().flat_map(declared_in).collect()
}

fn declared_in(header: &str) -> Vec<Function> {
    let header = fs::read_to_string(repository(header)).unwrap();
    let lines = header.split_once("extern \"C\" {").unwrap().1.lines();
    let code =
        lines.filter(|line| !line.starts_with(['/', '#', '}'])).collect::<Vec<_>>().join(" ");
    let name_start =
        |prototype: &str| Some(prototype[..prototype.find('(')?].rfind([' ', '*'])? + 1);
    code.split(';')
        .filter_map(|prototype| Some(parse(&prototype[name_start(prototype)?..])))
        .collect()
}

fn exported(path: &Path) -> Vec<Function> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| exported(&entry.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let items = source.split("#[unsafe(no_mangle)]").skip(1);
    items.map(|item| parse(item.split_once(" fn ").unwrap().1)).collect()
}

/// A quick check of names and arities. `scripts/c-header --check` compares everything.
#[test]
fn the_header_declares_what_the_library_exports() {
    let outline = |all: Vec<Function>| {
        BTreeSet::from_iter(all.into_iter().map(|f| (f.name, f.parameters.len())))
    };
    let declared = outline(functions());
    let exported = outline(exported(&repository("crates/tenrec-capi/src")));
    let differences = Vec::from_iter(declared.symmetric_difference(&exported));
    assert!(
        declared.len() > 100 && differences.is_empty(),
        "run scripts/c-header: {differences:?}"
    );
}

/// A null pointer, an empty struct or `number`, whichever suits `parameter`.
fn absurd(parameter: &str, number: &str, status: &str) -> String {
    let kind = parameter.rsplit_once(' ').unwrap().0;
    match kind {
        "struct TF_Status" => status.into(),
        _ if parameter.contains('*') || kind.starts_with("TenrecLite") => "NULL".into(),
        _ if kind.starts_with("struct") => format!("({kind}){{0}}"),
        _ => format!("({kind}){number}"),
    }
}

#[test]
fn every_function_survives_null_and_absurd_arguments() {
    let may_succeed = [
        "TF_DeleteDeprecatedSession",
        "TF_DeleteSession",
        "TF_FunctionImportFunctionDef",
        "TF_GetAllRegisteredKernels",
        "TF_DeleteStatus",
    ];
    let mut source = String::from(
        "#include \"support.h\"\n#include \"tensorflow/lite/c/c_api.h\"\nCASE(all) {\n",
    );
    for Function { name, parameters } in functions() {
        // From here on come those of TensorFlow Lite, which report to standard error.
        if name == "TfLiteVersion" {
            source += "EXPECT(freopen(\"/dev/null\", \"w\", stderr));\n";
        }
        let call = |number, status| {
            let arguments = Vec::from_iter(parameters.iter().map(|p| absurd(p, number, status)));
            format!("{name}({})", arguments.join(", "))
        };
        let reports = parameters.last().is_some_and(|p| p.starts_with("struct TF_Status"));
        for number in ["0", "-1", "INT32_MAX"] {
            source += &format!("{};\n", call(number, "NULL"));
            if reports && !may_succeed.contains(&&*name) {
                let call = call(number, "st");
                source +=
                    &format!("TF_SetStatus(st, TF_OK, NULL);\nEXPECT(({call}, TF_GetCode(st)));\n");
            }
        }
    }
    let rig = Rig::new();
    let program = rig.compile(&rig.write("all.c", &(source + "}\n")), &["-ltensorflow"]);
    silent(rig.command(&program).arg("all"));
}
