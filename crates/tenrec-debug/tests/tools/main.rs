//! The tools, on a small model and a device that can be made to fail.

mod faulty;
mod leftovers;
mod numerics;
mod order;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use faulty::Faulty;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tenrec_core::prim::{Epilogue, Prim, Term, UnaryOp};
use tenrec_core::{Code, DType, Device, Recovery, Result, Value};
use tenrec_debug::diff::{self, Comparison, Outputs, Tolerance};
use tenrec_debug::{Settings, Tools, with_step_stats};
use tenrec_graph::{Graph, Node, Output};
use tenrec_ops::{Attrs, attrs};
use tenrec_recovery::Recovering;
use tenrec_runtime::observe::{Event, Interest, Label, Observer};
use tenrec_runtime::{DeviceId, Engine, Options, Session};

const HOSTILE: &str = "../</script><img src=x>";

fn add(graph: &mut Graph, name: &str, op: &str, attrs: Attrs, inputs: &[&str]) {
    let inputs = inputs.iter().map(|input| graph.find_output(input).unwrap()).collect();
    graph.add(Node { name: name.into(), op: op.into(), inputs, attrs, ..Node::default() }).unwrap();
}

/// `x` goes through a dense layer, a logarithm, a tanh and a negation.
fn model() -> Graph {
    let mut graph = Graph::default();
    let mut add =
        |name: &str, op: &str, attrs, inputs: &[&str]| add(&mut graph, name, op, attrs, inputs);
    let constant = |value: Value| attrs! { "dtype" => DType::F32, "value" => value };
    add("x", "Placeholder", attrs! { "dtype" => DType::F32 }, &[]);
    add("w", "Const", constant(Value::from_slice([2, 2], &[1f32, 0.0, 0.0, 2.0]).unwrap()), &[]);
    add("b", "Const", constant(Value::vector(&[1f32, 1.0]).unwrap()), &[]);
    for (name, op, inputs) in [
        ("product", "MatMul", &["x", "w"][..]),
        ("biased", "BiasAdd", &["product", "b"]),
        ("log", "Log", &["biased"]),
        ("squashed", "Tanh", &["log"]),
        (HOSTILE, "Neg", &["squashed"]),
    ] {
        add(name, op, attrs! { "T" => DType::F32 }, inputs);
    }
    graph
}

fn start(graph: &Graph, device: Option<Arc<dyn Device>>) -> Session {
    let id = DeviceId(usize::from(device.is_some()));
    let engine =
        Engine::new(Options { accelerators: device.into_iter().collect(), ..Options::default() });
    Session::new(engine, graph.clone().into(), Arc::default()).on(id)
}

/// Feeds the first node and fetches the last.
fn run(session: &Session, x: [f32; 2]) -> Result<Outputs> {
    let [feed, fetch] =
        [0, session.graph().nodes().len() - 1].map(|node| Output { node, index: 0 });
    let x = Value::from_slice([1, 2], &x)?;
    let y = session.run(&[feed], [x].into_iter().collect(), &[fetch], &[]).wait()?.remove(0);
    Ok(BTreeMap::from([("y".into(), y)]))
}

fn debug(settings: &Settings, x: [f32; 2]) -> Result<Outputs> {
    let session = start(&model(), None);
    Tools::start(settings, Vec::new)?.during(session.engine(), || run(&session, x))
}

fn compare(graph: &Graph, fault: fn(&Prim) -> bool) -> Comparison {
    let side = |device, attach: &mut dyn FnMut(&Engine)| {
        let session = start(graph, device);
        attach(session.engine());
        run(&session, [1.0, 2.0])
    };
    let subject = |attach: &mut dyn FnMut(&Engine)| side(Some(Arc::new(Faulty(fault))), attach);
    diff::compare(&subject, &|attach| side(None, attach), Tolerance::default()).unwrap()
}

#[test]
fn a_hidden_infinity_is_described_unless_its_node_is_exempt() {
    let settings = Settings { check_numerics: true, ..Settings::default() };
    assert_eq!(debug(&settings, [1.0, 2.0]), debug(&Settings::default(), [1.0, 2.0]));
    assert_eq!(
        debug(&settings, [-1.0, 0.0]).unwrap_err().message(),
        "node 'log' (Log) on CPU:0 made numbers that are not finite\n  \
         output 0: float32[1,2], 1 -Inf, the rest all 0\n  \
         input 0 'biased': float32[1,2], from 0 to 1"
    );
    debug(&Settings { unchecked: Some("^log$".into()), ..settings }, [-1.0, 0.0]).unwrap();
}

#[test]
fn a_diff_finds_a_planted_fault_and_reproduces_it() {
    let tanh = |prim: &Prim| {
        let is_tanh = |term: &Term| matches!(term, Term::Unary(UnaryOp::Tanh, _));
        matches!(prim, Prim::Map(map) if map.expr.terms.iter().any(is_tanh))
    };
    let fused =
        |prim: &Prim| matches!(prim, Prim::MatMul(it) if it.epilogue != Epilogue::default());
    assert!(compare(&model(), |_| false).difference.is_none());
    for (fault, node, kernel, size) in
        [(tanh as fn(&Prim) -> bool, "squashed", 0, 2), (fused, "log", 3, 6)]
    {
        let (comparison, folder) = (compare(&model(), fault), tempfile::tempdir().unwrap());
        let difference = comparison.difference.as_ref().unwrap();
        assert_eq!((&*difference.node.name, difference.fused.len()), (node, kernel));
        assert!(difference.mismatch.starts_with("1 of the 2 elements"), "{difference:?}");

        let reproducer = comparison.save_reproducer(folder.path()).unwrap();
        assert_eq!(reproducer.feeds, [("input_0".into(), folder.path().join("input_0.npy"))]);
        let small = tenrec_formats::load(&reproducer.model, None).unwrap().graph;
        assert_eq!(small.nodes().len(), size);
        assert_eq!(&*compare(&small, fault).difference.unwrap().node.name, node);
    }
}

fn files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn a_report_times_several_runs_of_work_without_effects() {
    let folder = tempfile::tempdir().unwrap();
    let report_of = |graph: &Graph| {
        let (report, title) =
            (folder.path().join("r.html"), folder.path().join("net").display().to_string());
        let settings = Settings {
            report: Some(report.clone()),
            watch: Some("^log$".into()),
            title,
            ..Settings::default()
        };
        let (session, tools) = (start(graph, None), Tools::start(&settings, Vec::new).unwrap());
        tools.during_repeatable(session.engine(), || run(&session, [1.0, 2.0])).unwrap();
        assert_eq!(tools.watched()[0].executions, 1);
        report_data(&report)
    };
    let mut graph = model();
    let data = report_of(&graph);
    assert!(data["runs"].as_u64() > Some(1) && data["title"] == "net", "{data}");
    assert!(data["nodes"].as_array().unwrap().iter().all(|node| node["executions"] == 1));

    let types = attrs! { "T" => DType::F32, "U" => vec![DType::F32] };
    add(&mut graph, "shown", "Print", types, &["log", "log"]);
    assert_eq!(report_of(&graph)["runs"], 1);
}

fn report_data(report: &Path) -> Json {
    let page = fs::read_to_string(report).unwrap();
    assert!(!page.contains("<img"));
    let data = page.split_once("application/json\">").unwrap().1.split_once("</").unwrap().0;
    serde_json::from_str(data).unwrap()
}

#[test]
fn names_are_neither_paths_nor_markup_and_a_failed_run_leaves_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let (watch_folder, report) = (Some(folder.path().join("out")), folder.path().join("r.html"));
    let mut settings =
        Settings { watch_folder, report: Some(report.clone()), ..Settings::default() };
    settings.watch = Some("img".into());
    debug(&settings, [1.0, 2.0]).unwrap();
    assert_eq!(files(folder.path()), ["out", "r.html"]);
    assert_eq!(files(&folder.path().join("out")), ["..___script__img src=x_.npy"]);
    let data = || report_data(&report);
    assert_eq!(data()["nodes"][7]["name"], HOSTILE);

    settings.check_numerics = true;
    let error = debug(&settings, [-2.0, 0.0]).unwrap_err();
    let data = data();
    let first_bad = &data["nodes"][data["firstBad"].as_u64().unwrap() as usize];
    assert_eq!((&first_bad["name"], &data["failure"]), (&"log".into(), &error.message().into()));
    assert_eq!(first_bad["outputs"][0]["numbers"]["nan"], 1);
}

#[test]
fn a_dump_replaces_only_its_own_kind() {
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings { dump: Some(folder.path().into()), ..Settings::default() };
    for _ in 0..2 {
        debug(&settings, [-2.0, 0.0]).unwrap();
        assert_eq!(files(folder.path()).len(), 6);
    }
    let traces =
        fs::read(folder.path().join("tfdbg_events.tenrec.graph_execution_traces")).unwrap();
    // float32, rank 2, size 2, no infinities, one NaN, and one zero.
    let health = [1f64, 2.0, 2.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0].map(f64::to_le_bytes).concat();
    assert_eq!(traces.windows(health.len()).filter(|bytes| *bytes == health).count(), 3);

    fs::write(folder.path().join("tfdbg_events.1.host.metadata"), "").unwrap();
    assert_eq!(debug(&settings, [1.0, 2.0]).unwrap_err().code(), Code::AlreadyExists);
}

#[test]
fn step_statistics_list_each_node_of_a_fused_kernel() {
    let session = start(&model(), Some(Arc::new(Faulty(|_| false))));
    let (_, stats) = with_step_stats(session.engine(), || run(&session, [1.0, 2.0]).unwrap());
    let [device] = &stats.dev_stats[..] else { panic!("{stats:?}") };
    let names = Vec::from_iter(device.node_stats.iter().map(|node| &node.node_name));
    assert_eq!(names, ["product", "biased", "log", "squashed", HOSTILE]);
    assert!(device.device.ends_with("GPU:0"));
}

/// Hears of every node, and pulls the plug after one whose value then exists only on the device.
struct Saboteur(Recovering, Mutex<Vec<String>>);

impl Observer for Saboteur {
    fn interest(&self, node: &Label) -> Interest {
        if node.op == "MatMul" { Interest::Values } else { Interest::Completion }
    }

    fn observe(&self, event: &Event<'_>) -> Result<()> {
        self.1.lock().push(event.node.label.name.to_string());
        assert!(event.node.label.op != "Tanh" || self.0.lose("a test"));
        Ok(())
    }
}

#[test]
fn a_replay_is_traced_but_not_reported_again() {
    let open = || Arc::new(Faulty(|_| false)) as Arc<dyn Device>;
    let reopen = Box::new(move || Box::pin(std::future::ready(Ok(open()))) as _);
    let cpu = Arc::new(tenrec_cpu::Cpu::new(Some(1)));
    let device = Recovering::new(open(), reopen, cpu, Default::default());
    let session = start(&model(), Some(Arc::new(device.clone())));
    let saboteur = Arc::new(Saboteur(device, Mutex::default()));
    let _attached = session.observe(saboteur.clone());

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let tools =
        Tools::start(&Settings { trace: Some(path.clone()), ..Settings::default() }, Vec::new);
    let got = tools.unwrap().during(session.engine(), || run(&session, [1.0, 2.0])).unwrap();
    assert!((got["y"].to_f64s().unwrap()[1] + 5f64.ln().tanh()).abs() < 1e-6);
    assert_eq!(
        *saboteur.1.lock(),
        ["x", "w", "b", "product", "biased", "log", "squashed", HOSTILE]
    );

    let trace: Json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let count = |category: &str| events.iter().filter(|event| event["cat"] == category).count();
    assert_eq!(["node", "kernel", "compile", "recovery"].map(count), [8, 2, 3, 1]);
}
