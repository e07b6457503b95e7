//! JAX programs, against the results that `record.py` got from TensorFlow.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tenrec::{Model, Op, Tape, Tensor, internal};
use tenrec_core::{Bytes, Code, DType, Error, Result, Value, Values};
use tenrec_formats::{Endpoint, SignatureDef};
use tenrec_graph::{Graph, Library, Node, Output};
use tenrec_runtime::{DeviceId, Engine, Options, Session};

/// The graph of each family of cases.
fn families() -> Vec<Graph> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/xla/recorded");
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let def = tenrec_proto::decode(fs::read(entry.unwrap().path()).unwrap().into()).unwrap();
        tenrec_formats::graph_from_def(def).unwrap().0
    };
    fs::read_dir(folder).unwrap().map(read).collect()
}

struct Case {
    name: String,
    /// The placeholders, and then the call.
    graph: Graph,
    inputs: Values,
    wanted: Values,
}

impl Case {
    fn all() -> Vec<Case> {
        let cases = |family: Graph| {
            let names = family.nodes().iter().filter_map(|node| node.name.strip_suffix("/call"));
            Vec::from_iter(names.map(|name| Case::of(&family, name)))
        };
        families().into_iter().flat_map(cases).collect()
    }

    fn named(name: &str) -> Case {
        Case::all().into_iter().find(|case| case.name == name).unwrap()
    }

    fn of(family: &Graph, name: &str) -> Case {
        let node = |name: String| family.find(&name).map(|id| &family.nodes()[id]);
        // A plan would fold an input that has a stamp.
        let value = |node: &Node| node.attrs.tensor("value").unwrap().clone().unstamped();
        let (mut graph, mut inputs) = (Graph::default(), Values::new());
        let mut call = node(format!("{name}/call")).unwrap().clone();
        for input in &mut call.inputs {
            let placeholder = &family.nodes()[input.node];
            inputs.push(value(node(format!("{}/value", placeholder.name)).unwrap()));
            input.node = graph.add(placeholder.clone()).unwrap();
        }
        graph.add(call).unwrap();
        let wanted = (0..).map_while(|at| node(format!("{name}/y{at}"))).map(value).collect();
        Case { name: name.into(), graph, inputs, wanted }
    }

    fn call(&self) -> &Node {
        &self.graph.nodes()[self.inputs.len()]
    }

    fn outputs(&self) -> Vec<Output> {
        (0..self.wanted.len()).map(|index| Output { node: self.inputs.len(), index }).collect()
    }

    fn session(&self, engine: &Arc<Engine>) -> Session {
        Session::new(engine.clone(), Arc::new(self.graph.clone()), Arc::default())
    }

    fn run(&self, engine: &Arc<Engine>, inputs: Values) -> Result<Values> {
        self.session(engine).run(&self.call().inputs, inputs, &self.outputs(), &[]).wait()
    }

    fn ops(&self, engine: &Arc<Engine>) -> Vec<String> {
        let endpoint = |tensor| Endpoint {
            name: String::new(),
            tensor,
            dtype: DType::F32,
            shape: Default::default(),
        };
        let inputs = self.call().inputs.iter().copied().map(endpoint).collect();
        let outputs = self.outputs().into_iter().map(endpoint).collect();
        self.session(engine)
            .survey(&SignatureDef { inputs, outputs })
            .unwrap()
            .ops
            .into_keys()
            .collect()
    }

    /// A line for each result that is not the recorded one.
    fn differences(&self, results: Result<Values>) -> Vec<String> {
        let results = match results {
            Ok(results) => results,
            Err(error) => return vec![format!("{}: {error}", self.name)],
        };
        let pairs = results.into_iter().zip(self.wanted.clone()).enumerate();
        let wrong = pairs.filter(|(_, (got, want))| !is_close(got, want));
        let shown = |value: &Value| format!("{value} {}", value.summary(24));
        let line = |(at, (got, want))| {
            format!("{}/y{at}: {} is not {}", self.name, shown(&got), shown(&want))
        };
        wrong.map(line).collect()
    }
}

fn is_close(got: &Value, want: &Value) -> bool {
    if !got.dtype().real().is_float() || got.to_string() != want.to_string() {
        return got == want;
    }
    let is_near = |a: f64, b: f64| {
        a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= 2e-5 * a.abs().min(b.abs()).max(1.0)
    };
    let mut pairs = got.to_complexes().unwrap().into_iter().zip(want.to_complexes().unwrap());
    pairs.all(|(got, want)| is_near(got.re, want.re) && is_near(got.im, want.im))
}

#[test]
fn results_are_tensorflow_s() {
    let optimizing = Engine::new(Options::default());
    for engine in [&optimizing, &optimizing.unoptimized()] {
        let check = |case: &Case| case.differences(case.run(engine, case.inputs.clone()));
        let wrong = Vec::from_iter(Case::all().iter().flat_map(check));
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

#[test]
fn the_cases_reach_every_op_that_only_modules_need() {
    let engine = Engine::new(Options::default());
    let cases = Case::all();
    assert!(cases.iter().all(|case| case.call().op == "XlaCallModule"));
    let ops = Vec::from_iter(cases.iter().flat_map(|case| case.ops(&engine)));
    let own = "TenrecGather TenrecScatter TenrecPad TenrecConv TenrecReduceWindow \
               TenrecSelectAndScatter TenrecShapeAssertion TenrecPivotedLu TenrecHouseholder \
               TenrecHouseholderProduct";
    for op in own.split(' ') {
        assert!(ops.iter().any(|found| found == op), "{op}");
    }
}

#[test]
fn a_module_runs_as_an_eager_op() {
    let (engine, case) = (Engine::new(Options::default()), Case::named("open_scan"));
    let op = tenrec_ops::find("XlaCallModule").unwrap();
    let results = engine.run_op(op, &case.call().attrs, case.inputs.clone(), DeviceId::CPU).wait();
    assert_eq!(case.differences(results), [""; 0]);
}

#[test]
fn norms_and_activations_are_one_kernel() {
    for (name, kernel) in [
        ("gelu", "map [2,3], 2 terms"),
        ("gelu_tanh", "map [2,3], 2 terms"),
        ("silu", "map [2,3], 2 terms"),
        ("softmax", "softmax [2,3]"),
        ("log_softmax", "softmax [2,3]"),
        ("layer_norm", "layer-norm [2,3]"),
        ("standardize", "layer-norm [2,3]"),
    ] {
        let (engine, case) = (Engine::new(Options::default()), Case::named(name));
        engine.profile().start();
        case.run(&engine, case.inputs.clone()).unwrap();
        let kernels = Vec::from_iter(engine.profile().stop().into_iter().map(|step| step.kernel));
        assert_eq!(kernels, [kernel], "{name}");
    }
}

#[test]
fn a_scan_keeps_only_the_last_step_if_no_other_is_read() {
    let engine = Engine::new(Options::default());
    let is_stacked = |name| Case::named(name).ops(&engine).contains(&"TensorListStack".into());
    assert!(!is_stacked("last_steps") && is_stacked("other_steps"));
}

#[test]
fn a_shape_that_the_export_rules_out_is_refused() {
    let engine = Engine::new(Options::default());
    for (shape, cause) in
        [([0, 3], "Expected value >= 1 for dimension variable 'b'"), ([2, 1], "[?,3]")]
    {
        let x = Value::zeros(DType::F32, shape).unwrap();
        let error = Case::named("silu").run(&engine, [x].into_iter().collect()).unwrap_err();
        assert!(
            error.code() == Code::InvalidArgument && error.message().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_saved_model_runs_and_has_its_gradient() -> Result<()> {
    let model = Model::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/xla/exported"))?;
    let (x, mut tape) = (Tensor::new([1, 2], &[3f32, 1.0])?, Tape::new());
    let odds = tape.record(|| model.run([("x", &x)]))?.remove("odds").unwrap();
    let second = Tensor::new([1, 2], &[0f32, 1.0])?;
    let loss = tape.record(|| Op::new("Mul").inputs([&odds, &second]).run())?.remove(0);
    let slopes = tape.gradients(&loss, model.trainable_variables()?.values())?.remove(0).unwrap();
    // The second of the odds is the sigmoid of the second product, which is 1.
    let (p, slope) = (0.7310586f32, 0.19661193f32);
    assert!(is_close(&internal::value(&odds)?, &Value::from_slice([1, 2], &[1.0 - p, p])?));
    let wanted = Value::from_slice([2, 2], &[0.0, 3.0 * slope, 0.0, slope])?;
    assert!(is_close(&internal::value(&slopes)?, &wanted));
    Ok(())
}

/// The error of loading a model whose one output is that of the case, with its module edited.
fn refusal(name: &str, edit: impl Fn(&[u8]) -> Vec<u8>) -> Error {
    let Case { mut graph, inputs, .. } = Case::named(name);
    let attrs = &mut graph.node_mut(inputs.len()).unwrap().attrs;
    attrs.set("module", Bytes::from(edit(attrs.bytes("module").unwrap())));
    let file = tempfile::Builder::new().suffix(".pb").tempfile().unwrap();
    let def = tenrec_formats::graph_to_def(&graph, &Library::default()).unwrap();
    fs::write(&file, tenrec_proto::Message::encode_to_vec(&def)).unwrap();
    Model::load(&file).unwrap_err()
}

/// The strings of a module are kept as they are, so one can be swapped for another as long.
fn replaced(module: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = module.windows(old.len()).position(|text| text == old.as_bytes()).unwrap();
    [&module[..at], new.as_bytes(), &module[at + old.len()..]].concat()
}

#[test]
fn all_that_is_lacking_is_named_at_load() {
    let error = refusal("solvers", |module| {
        let module = replaced(module, "lapack_spotrf_ffi", "lapack_sgehrd_ffi");
        replaced(&replaced(&module, "transpose_v1", "transpose_v9"), "select_v1", "infeed_v1")
    });
    let names =
        "stablehlo.custom_call @lapack_sgehrd_ffi, stablehlo.infeed, stablehlo.transpose_v9";
    assert!(error.message().ends_with(&format!("Tenrec lacks: {names}")), "{error}");
}

#[test]
fn a_newer_module_is_refused_at_load() {
    let error = refusal("silu", |module| replaced(module, "StableHLO_v1.", "StableHLO_v2."));
    let is_named = error.message().contains("it is in StableHLO 2.");
    assert!(error.code() == Code::Unimplemented && is_named, "{error}");
}

#[test]
fn a_module_that_is_cut_short_is_refused_at_load() {
    let whole = Case::named("composite").call().attrs.bytes("module").unwrap().len();
    for len in (0..whole).step_by(37) {
        let error = refusal("composite", |module| module[..len].into());
        assert_eq!(error.code(), Code::DataLoss, "{len}: {error}");
    }
}
