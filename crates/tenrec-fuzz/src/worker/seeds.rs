//! Conversations that a worker accepts. All are about context 0, which a request names by default.

use tenrec_cluster::IsolatedWorker;
use tenrec_cluster::messages::*;
use tenrec_core::{DType, Result, Value, err};
use tenrec_formats::attrs_to_proto;
use tenrec_ops::{Attrs, attrs};
use tenrec_proto::{ArgDef, FunctionDef, Message, NodeDef, OpDef, TensorProto};

const CPU_0: &str = "/job:worker/replica:0/task:0/device:CPU:0";
const CPU_1: &str = "/job:worker/replica:0/task:0/device:CPU:1";
const PEER: &str = "/job:worker/replica:0/task:1/device:CPU:0";

/// The file of one call.
type File = Result<Vec<u8>>;

pub(crate) fn seeds() -> Result<Vec<crate::Input>> {
    let seed = |calls: Vec<File>| -> Result<crate::Input> {
        let files = [create()].into_iter().chain(calls).collect::<Result<Vec<_>>>()?;
        Ok(crate::Input { choices: vec![0], ..crate::Input::new("calls", files) })
    };
    [lifetime(), ops()?, functions()?, exchange()?].into_iter().map(seed).collect()
}

fn call(method: &str, request: impl Message) -> File {
    let is_it = |path: &&str| path.rsplit('/').next() == Some(method);
    let number = IsolatedWorker::METHODS.iter().position(is_it);
    let number = number.ok_or_else(|| err!("there is no method {method}"))?;
    Ok([vec![number as u8], request.encode_to_vec()].concat())
}

fn server_def() -> Option<ServerDef> {
    let tasks = [(0, "127.0.0.1:1".into()), (1, "127.0.0.1:2".into())].into();
    let cluster = Some(ClusterDef { job: vec![JobDef { name: "worker".into(), tasks }] });
    let tasks = [(1, TaskDeviceFilters { device_filters: vec!["/job:worker".into()] })].into();
    let jobs = vec![JobDeviceFilters { name: "worker".into(), tasks }];
    let cluster_device_filters = Some(ClusterDeviceFilters { jobs });
    let job_name = "worker".into();
    Some(ServerDef { cluster, job_name, cluster_device_filters, ..Default::default() })
}

fn devices() -> Vec<DeviceAttributes> {
    vec![DeviceAttributes { name: PEER.into(), incarnation: 1, ..Default::default() }]
}

fn create() -> File {
    let (server_def, devices, keep_alive_secs) = (server_def(), devices(), 600);
    let request =
        CreateContextRequest { server_def, devices, keep_alive_secs, ..Default::default() };
    call("CreateContext", request)
}

fn enqueue(command: Command) -> File {
    let queue = vec![QueueItem { command: Some(command) }.encode_to_vec().into()];
    call("StreamingEnqueue", EnqueueRequest { context_id: 0, queue })
}

fn operation(id: i64, name: &str, attrs: Attrs, inputs: Vec<Input>) -> Result<Operation> {
    let (name, attrs, device) = (name.into(), attrs_to_proto(&attrs)?, CPU_0.into());
    Ok(Operation { id, name, attrs, device, inputs, ..Default::default() })
}

fn run(id: i64, name: &str, attrs: Attrs, inputs: Vec<Input>) -> File {
    enqueue(Command::Run(operation(id, name, attrs, inputs)?))
}

fn matrix() -> Result<TensorProto> {
    TensorProto::from_value(&Value::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0])?)
}

fn inline() -> Result<Input> {
    Ok(Input { handle: None, tensor: Some(matrix()?.into()) })
}

fn handle(op_id: i64) -> RemoteTensorHandle {
    RemoteTensorHandle { op_id, output_num: 0, device: CPU_0.into(), dtype: DType::F32 as i32 }
}

fn stored(op_id: i64) -> Input {
    Input { handle: Some(handle(op_id)), tensor: None }
}

fn lifetime() -> Vec<File> {
    let (context_id, view_id) = (0, 1);
    let (server_def, devices) = (server_def(), devices());
    vec![
        call("GetStatus", ()),
        call("Check", HealthCheckRequest { service: "tensorflow.WorkerService".into() }),
        call("UpdateContext", UpdateContextRequest { server_def, devices, context_id, view_id }),
        call("KeepAlive", ContextId { context_id }),
        call("WaitQueueDone", ContextId { context_id }),
        call("CloseContext", CloseContextRequest { context_id, view_id }),
    ]
}

fn ops() -> Result<Vec<File>> {
    let store = SendTensorOp { op_id: 1, tensors: vec![matrix()?], device: CPU_0.into() };
    let shape = tenrec_core::PartialShape::unknown();
    let variable = attrs! { "dtype" => DType::F32, "shape" => shape, "shared_name" => "v" };
    Ok(vec![
        enqueue(Command::Store(store)),
        run(2, "MatMul", attrs! { "transpose_a" => true }, vec![stored(1), inline()?]),
        run(3, "VarHandleOp", variable, vec![]),
        run(4, "AssignVariableOp", attrs! {}, vec![stored(3), stored(2)]),
        run(NO_ID, "ReadVariableOp", attrs! { "dtype" => DType::F32 }, vec![stored(3)]),
        enqueue(Command::Release(handle(1))),
        enqueue(Command::Sync(())),
    ])
}

fn functions() -> Result<Vec<File>> {
    let arg = |name: &str| {
        vec![ArgDef { name: name.into(), r#type: DType::F32 as i32, ..Default::default() }]
    };
    let (input_arg, output_arg) = (arg("x"), arg("y"));
    let signature = Some(OpDef { name: "f".into(), input_arg, output_arg, ..Default::default() });
    let node_def = vec![NodeDef {
        name: "a".into(),
        op: "Neg".into(),
        input: vec!["x".into()],
        device: CPU_0.into(),
        attr: attrs_to_proto(&attrs! { "T" => DType::F32 })?,
    }];
    let ret = [("y".into(), "a:y:0".into())].into();
    let function = Some(FunctionDef { signature, node_def, ret, ..Default::default() });
    let piece = Operation { func_step_id: 7, ..operation(2, "f", attrs! {}, vec![stored(1)])? };
    let (operation, output_nums) = (Some(piece), vec![0]);
    let piece = RunComponentFunctionRequest { context_id: 0, operation, output_nums };
    Ok(vec![
        enqueue(Command::Register(RegisterFunctionOp { function, ..Default::default() }.into())),
        run(1, "f", attrs! {}, vec![inline()?]),
        call("RunComponentFunction", piece),
        enqueue(Command::CleanUp(CleanupFunctionOp { step_id: 7 })),
        enqueue(Command::Remove(RemoveFunctionOp { name: "f".into() })),
    ])
}

fn exchange() -> Result<Vec<File>> {
    let edge = |name: &str, to: &str| {
        attrs! {
            "tensor_name" => name,
            "send_device" => CPU_0,
            "send_device_incarnation" => 0,
            "recv_device" => to,
        }
    };
    let key = format!("{CPU_0};{:016x};{PEER};b;0:0", 0);
    Ok(vec![
        run(1, "_Send", edge("a", CPU_1).with("T", DType::F32), vec![inline()?]),
        run(2, "_Recv", edge("a", CPU_1).with("tensor_type", DType::F32), vec![]),
        run(3, "_Send", edge("b", PEER).with("T", DType::F32), vec![stored(2)]),
        call("RecvTensor", RecvTensorRequest { step_id: 0, key, request_id: 1 }),
    ])
}
