//! Workers and clients in one process. Those with faults are among the command line's tests.

mod functions;
mod protocol;
mod queue;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use tenrec_core::{DType, Result, Value};
use tenrec_formats::{attrs_to_proto, function_from_def};
use tenrec_ops::{Attrs, attrs};
use tenrec_proto::{ArgDef, FunctionDef, NodeDef, OpDef};
use tenrec_runtime::eager::{Context, ContextOptions, Handle, Handles, Operation};
use tenrec_runtime::{Engine, Options};

use crate::messages::{ClusterDef, JobDef, ServerDef};
use crate::{Admission, Client, JoinRequest, Settings, Worker, WorkerOptions};

const HERE: &str = "/job:localhost/replica:0/task:0/device:CPU:0";
const W0: &str = "/job:worker/replica:0/task:0/device:CPU:0";
const W1: &str = "/job:worker/replica:0/task:1/device:CPU:0";

fn settings() -> Settings {
    Settings { time_limit: Duration::from_secs(60), recovery: None, tls: None }
}

fn options(index: i32, settings: Settings) -> WorkerOptions {
    let (job, address, (admission, limits)) =
        ("worker".into(), "127.0.0.1:0".into(), Default::default());
    let engine = Options { threads: Some(1), cpus: 2, ..Options::default() };
    WorkerOptions { job, index, address, admission, engine, settings, limits }
}

fn start(index: i32, settings: Settings) -> Worker {
    Worker::start(options(index, settings)).unwrap()
}

#[test]
fn a_peer_that_is_not_admitted_gets_no_answer() {
    let admission = Admission::of([]);
    let worker = Worker::start(WorkerOptions { admission, ..options(0, settings()) }).unwrap();
    // A server that served it would send its settings first.
    let mut socket = std::net::TcpStream::connect(worker.address()).unwrap();
    assert_eq!(std::io::Read::read(&mut socket, &mut [0]).unwrap(), 0);
}

fn server_def(workers: &[Worker], job: &str) -> ServerDef {
    let tasks = (0..).zip(workers.iter().map(|worker| worker.address().to_string())).collect();
    let cluster = Some(ClusterDef { job: vec![JobDef { name: "worker".into(), tasks }] });
    ServerDef { cluster, job_name: job.into(), ..ServerDef::default() }
}

fn join(server: ServerDef, settings: Settings) -> Result<Context> {
    let engine = Engine::new(Options { threads: Some(1), ..Options::default() });
    let context = Context::new(engine, &ContextOptions::default())?;
    let joining = JoinRequest { server, lease: 0, patience: None, evicts_others: false };
    Client::join(&context, &joining, settings).map(|()| context)
}

/// The context comes last, and so is dropped first.
fn pair() -> ([Worker; 2], Context) {
    let workers = [0, 1].map(|index| start(index, settings()));
    let context = join(server_def(&workers, "localhost"), settings()).unwrap();
    (workers, context)
}

fn run(
    context: &Context,
    name: &str,
    attrs: Attrs,
    inputs: &[&Handle],
    on: &str,
) -> Result<Handles> {
    let inputs = inputs.iter().copied().cloned();
    let mut operation = Operation::complete(context.clone(), context.callee(name)?, attrs, inputs);
    operation.set_device(on)?;
    operation.execute(usize::MAX)
}

fn scalar(number: f32) -> Handle {
    Value::scalar(number).unwrap().into()
}

fn number(handle: &Handle) -> f32 {
    handle.to_host().unwrap().as_slice().unwrap()[0]
}

fn variable(context: &Context, initial: f32, on: &str) -> Handle {
    let shape = tenrec_core::PartialShape::scalar();
    let attrs = attrs! { "dtype" => DType::F32, "shape" => shape, "shared_name" => tenrec_ops::Variable::ANONYMOUS };
    let handle = run(context, "VarHandleOp", attrs, &[], on).unwrap().remove(0);
    run(context, "AssignVariableOp", attrs! {}, &[&handle, &scalar(initial)], "").unwrap();
    handle
}

/// `line` is a name, an op and the inputs. All types are float32 unless `attrs` say otherwise.
fn node(line: &str, device: &str, mut attrs: Attrs) -> NodeDef {
    let mut words = line.split(' ').map(String::from);
    let (name, op) = (words.next().unwrap(), words.next().unwrap());
    ["T", "dtype"].into_iter().for_each(|name| attrs.set_default(name, DType::F32));
    NodeDef {
        name,
        op,
        input: words.collect(),
        device: device.into(),
        attr: attrs_to_proto(&attrs).unwrap(),
    }
}

fn function(
    name: &str,
    inputs: &[(&str, DType)],
    node_def: Vec<NodeDef>,
    results: &[(&str, DType)],
) -> FunctionDef {
    let arg = |name: &str, dtype: DType| ArgDef {
        name: name.into(),
        r#type: dtype as i32,
        ..ArgDef::default()
    };
    let outputs = || results.iter().enumerate().map(|(at, result)| (format!("out{at}"), result));
    let signature = OpDef {
        name: name.into(),
        input_arg: inputs.iter().map(|&(name, dtype)| arg(name, dtype)).collect(),
        output_arg: outputs().map(|(name, result)| arg(&name, result.1)).collect(),
        ..OpDef::default()
    };
    let ret = outputs().map(|(name, result)| (name, result.0.into())).collect();
    FunctionDef { signature: Some(signature), node_def, ret, ..FunctionDef::default() }
}

fn add(context: &Context, def: FunctionDef) {
    context
        .add_function(Arc::new(function_from_def(def, &context.engine().library()).unwrap()))
        .unwrap();
}
