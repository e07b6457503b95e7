//! Requests that only TensorFlow, or a broken client, would make.

use std::io::Write;

use prost::Message;
use tenrec_core::{Bytes, Code};

use super::*;
use crate::link;
use crate::messages::{self, *};
use crate::net::{self, *};

struct Caller {
    peer: Arc<Peer>,
    worker: Worker,
}

impl Caller {
    fn new() -> Caller {
        let worker = start(0, settings());
        Caller {
            peer: Peer::new("task", &worker.address().to_string(), &settings().route()),
            worker,
        }
    }

    fn call<M: Message + Default>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<M> {
        net::block_on(self.peer.call(method, request))
    }

    fn code(&self, method: &'static str, request: impl Message + 'static) -> Option<Code> {
        self.call::<()>(method, request).err().map(|error| error.code())
    }

    fn creation(&self, context_id: u64, view_id: u64) -> CreateContextRequest {
        let server_def = Some(server_def(std::slice::from_ref(&self.worker), "worker"));
        CreateContextRequest { server_def, context_id, view_id, ..Default::default() }
    }

    fn view_of(&self, context_id: u64) -> Result<u64> {
        Ok(self.call::<KeepAliveResponse>(KEEP_ALIVE, ContextId { context_id })?.view_id)
    }

    fn enqueue(&self, item: Bytes) -> Result<EnqueueResponse> {
        self.call(ENQUEUE, EnqueueRequest { context_id: 1, queue: vec![item] })
    }
}

fn inline(value: &Value) -> Input {
    Input { handle: None, tensor: Some(messages::tensor(value).unwrap().into()) }
}

#[test]
fn views_only_go_forward() {
    let caller = Caller::new();
    let update = |view_id| UpdateContextRequest { context_id: 1, view_id, ..Default::default() };
    assert_eq!(caller.code(CREATE_CONTEXT, caller.creation(1, 5)), None);
    assert_eq!(caller.code(CREATE_CONTEXT, caller.creation(1, 4)), Some(Code::InvalidArgument));
    assert_eq!(caller.code(UPDATE_CONTEXT, update(7)), Some(Code::InvalidArgument));
    assert_eq!(caller.code(UPDATE_CONTEXT, update(6)), None);
    assert_eq!(caller.code(CLOSE_CONTEXT, CloseContextRequest { context_id: 1, view_id: 5 }), None);
    assert_eq!(caller.view_of(1).unwrap(), 6);
    let evicting = CreateContextRequest { clear_existing_contexts: true, ..caller.creation(2, 0) };
    assert_eq!(caller.code(CREATE_CONTEXT, evicting), None);
    assert_eq!(caller.view_of(1).unwrap_err().code(), Code::Aborted);
}

#[test]
fn an_abandoned_context_expires() {
    let caller = Caller::new();
    assert_eq!(
        caller.code(
            CREATE_CONTEXT,
            CreateContextRequest { keep_alive_secs: 1, ..caller.creation(1, 0) }
        ),
        None
    );
    // Asking renews the lease, so each wait must be longer than that.
    let has_expired =
        |_| (std::thread::sleep(Duration::from_millis(1300)), caller.view_of(1)).1.is_err();
    assert!((0..20).any(has_expired));
}

#[test]
fn closing_a_context_stops_its_endless_loop() {
    let (flag, plain) = ([("go", DType::Bool)], |name: &str| tenrec_ops::FunctionRef {
        name: name.into(),
        attrs: attrs! {},
    });
    let attrs = attrs! { "T" => [DType::Bool], "cond" => plain("same"), "body" => plain("same") };
    let spin = vec![node("loop While go", "", attrs)];
    let defs = [
        function("same", &flag, vec![], &flag),
        function("spin", &flag, spin, &[("loop:output:0", DType::Bool)]),
    ];
    for is_piece in [false, true] {
        let caller = Caller::new();
        assert_eq!(caller.code(CREATE_CONTEXT, caller.creation(1, 0)), None);
        for def in defs.clone() {
            let register = RegisterFunctionOp { function: Some(def), ..Default::default() };
            caller.enqueue(Command::Register(register.into()).encoded().unwrap()).unwrap();
        }
        let inputs = vec![inline(&Value::from_bools([], &[true]).unwrap())];
        let (name, device) = ("spin".into(), W0.into());
        let spin = messages::Operation { id: NO_ID, name, device, inputs, ..Default::default() };
        let call = || match is_piece {
            true => {
                let operation = Some(spin.clone());
                let request =
                    RunComponentFunctionRequest { context_id: 1, operation, output_nums: vec![] };
                caller.call::<()>(RUN_COMPONENT, request)
            }
            false => caller.enqueue(Command::Run(spin.clone()).encoded()?).map(drop),
        };
        let holders = caller.worker.holders(1);
        let comes_to = |wanted: &dyn Fn(usize) -> bool| {
            (0..3000).any(|_| (std::thread::sleep(Duration::from_millis(10)), wanted(holders())).1)
        };
        let idle = holders();
        std::thread::scope(|scope| {
            let running = scope.spawn(call);
            let has_started = comes_to(&|count| count > idle);
            let close = CloseContextRequest { context_id: 1, view_id: 0 };
            assert_eq!((caller.code(CLOSE_CONTEXT, close), has_started), (None, true));
            assert_eq!(running.join().unwrap().unwrap_err().code(), Code::Aborted);
        });
        assert!(comes_to(&|count| count == 0), "the loop goes on");
    }
}

#[test]
fn the_health_service_answers() {
    let caller = Caller::new();
    let request = |service: &str| HealthCheckRequest { service: service.into() };
    assert_eq!(caller.call::<HealthCheckResponse>(HEALTH_CHECK, request("")).unwrap().status, 1);
    assert_eq!(caller.code(HEALTH_CHECK, request("other")), Some(Code::NotFound));
    assert_eq!(caller.code("/other/Method", ()), Some(Code::Unimplemented));
}

#[test]
fn damaged_requests_get_a_status_and_the_worker_goes_on() {
    let caller = Caller::new();
    assert_eq!(caller.code(CREATE_CONTEXT, caller.creation(1, 0)), None);
    let x = Value::vector(&[1f32, 2.0]).unwrap();
    let negate =
        link::run(NO_ID, "Neg", &attrs! {}, vec![inline(&x)], W0).unwrap().encoded().unwrap();
    let def = function(
        "f",
        &[("x", DType::F32)],
        vec![node("a Neg x", W0, attrs! {})],
        &[("a:y:0", DType::F32)],
    );
    let originals = [
        negate.clone(),
        Command::Register(RegisterFunctionOp { function: Some(def), ..Default::default() }.into())
            .encoded()
            .unwrap(),
        link::run(2, "f", &attrs! {}, vec![inline(&x)], W0).unwrap().encoded().unwrap(),
        Command::Store(SendTensorOp {
            op_id: 3,
            tensors: vec![messages::tensor(&x).unwrap()],
            device: W0.into(),
        })
        .encoded()
        .unwrap(),
    ];
    let (mut random, mut refusals) = (fastrand::Rng::with_seed(1), 0);
    for original in originals.iter().cycle().take(600) {
        let mut damaged = original.to_vec();
        damaged[random.usize(..original.len())] = random.u8(..);
        if let Err(error) = caller.enqueue(damaged.into()) {
            assert!(error.code() != Code::Internal && !is_loss(&error), "{error:?}");
            refusals += 1;
        }
    }
    assert!(refusals > 300, "{refusals}");
    std::net::TcpStream::connect(caller.worker.address()).unwrap().write_all(&[7; 999]).unwrap();
    let reply = caller.enqueue(negate).unwrap().replies.remove(0);
    assert_eq!(reply.tensors[0].to_value().unwrap(), Value::vector(&[-1f32, -2.0]).unwrap());
}

/// A context in which each of the worker's two CPUs runs one piece of a function.
struct Split {
    caller: Caller,
    devices: Vec<DeviceAttributes>,
}

impl Split {
    fn new() -> Split {
        let caller = Caller::new();
        let created = caller.call::<CreateContextResponse>(CREATE_CONTEXT, caller.creation(1, 0));
        Split { devices: created.unwrap().devices, caller }
    }

    /// A `_Send` or a `_Recv` of the tensor `name`.
    fn edge(&self, line: &str, name: &str, from: usize, dtype: DType) -> NodeDef {
        let attrs = attrs! {
            "T" => dtype,
            "tensor_type" => dtype,
            "tensor_name" => name,
            "send_device" => &*self.devices[from].name,
            "send_device_incarnation" => self.devices[from].incarnation as i64,
            "recv_device" => &*self.devices[1 - from].name,
        };
        node(line, "", attrs)
    }

    /// The first piece takes `x` and `flag`, and gives `result`.
    fn run(&self, [first, second]: [Vec<NodeDef>; 2], result: &str, flag: bool) -> f32 {
        let inputs = [("x", DType::F32), ("flag", DType::Bool)];
        for def in [
            function("f0", &inputs, first, &[(result, DType::F32)]),
            function("f1", &[], second, &[]),
        ] {
            let register = RegisterFunctionOp { function: Some(def), ..Default::default() };
            self.caller.enqueue(Command::Register(register.into()).encoded().unwrap()).unwrap();
        }
        let start = |at: usize, inputs| {
            let (name, device) = (format!("f{at}"), self.devices[at].name.clone());
            let operation =
                Some(messages::Operation { id: NO_ID, name, device, inputs, ..Default::default() });
            let request =
                RunComponentFunctionRequest { context_id: 1, operation, output_nums: vec![] };
            self.caller.peer.call::<Reply>(RUN_COMPONENT, request)
        };
        let inputs =
            [Value::scalar(3f32), Value::from_bools([], &[flag])].map(|x| inline(&x.unwrap()));
        let both = async { tokio::try_join!(start(0, inputs.into()), start(1, vec![])) };
        number(&net::block_on(both).unwrap().0.tensors[0].to_value().unwrap().into())
    }
}

#[test]
fn pieces_wait_for_each_other_and_pass_dead_tensors_on() {
    for (flag, wanted) in [(true, 9.0), (false, -3.0)] {
        let split = Split::new();
        let edge = |line, name, from| split.edge(line, name, from, DType::F32);
        let first = vec![
            edge("back _Recv", "back", 1),
            node("minus Neg x", "", attrs! {}),
            node("fork Switch minus:y:0 flag", "", attrs! {}),
            edge("out _Send fork:output_true:0", "out", 0),
            node("join Merge fork:output_false:0 back:tensor:0", "", attrs! { "N" => 2 }),
        ];
        let second = vec![
            edge("in _HostRecv", "out", 0),
            node("square Square in:tensor:0", "", attrs! {}),
            edge("out _HostSend square:y:0", "back", 1),
        ];
        assert_eq!(split.run([first, second], "join:output:0", flag), wanted);
    }
}

#[test]
fn a_loop_goes_round_through_two_pieces() {
    let split = Split::new();
    let (edge, plain) = (
        |line, name, from| split.edge(line, name, from, DType::F32),
        |line| node(line, "", attrs! {}),
    );
    let constant = |line| node(line, "", attrs! { "value" => Value::scalar(50f32).unwrap() });
    let (enter, merge) = (
        |line| node(line, "", attrs! { "frame_name" => "loop" }),
        |line| node(line, "", attrs! { "N" => 2 }),
    );
    // The second piece squares x while it is below 50, in a loop of its own that only keeps step.
    let first = vec![
        enter("in Enter x"),
        merge("y Merge in:output:0 next:output:0"),
        constant("limit Const ^y"),
        plain("go Less y:output:0 limit:output:0"),
        split.edge("tell _Send go:z:0", "go", 0, DType::Bool),
        plain("fork Switch y:output:0 go:z:0"),
        edge("out _Send fork:output_true:0", "out", 0),
        edge("back _Recv ^y", "back", 1),
        plain("next NextIteration back:tensor:0"),
        plain("end Exit fork:output_false:0"),
    ];
    let second = vec![
        constant("start Const"),
        enter("in Enter start:output:0"),
        merge("y Merge in:output:0 next:output:0"),
        split.edge("go _Recv ^y", "go", 0, DType::Bool),
        plain("fork Switch y:output:0 go:tensor:0"),
        plain("next NextIteration fork:output_true:0"),
        edge("out _Recv ^y", "out", 0),
        plain("square Square out:tensor:0"),
        edge("back _Send square:y:0", "back", 1),
    ];
    assert_eq!(split.run([first, second], "end:output:0", true), 81.0);
}

#[test]
fn a_tensor_of_an_earlier_process_is_not_waited_for() {
    let Split { caller, devices } = Split::new();
    let key = format!("{W0};{:016x};{W1};x;0:0", !devices[0].incarnation);
    let request = RecvTensorRequest { step_id: 1, key, request_id: 1 };
    assert_eq!(caller.code(RECV_TENSOR, request), Some(Code::Aborted));
}

#[test]
fn a_worker_splits_a_function_that_is_called_on_it() {
    let workers = [0, 1].map(|index| start(index, settings()));
    let peer =
        |at: usize| Peer::new("task", &workers[at].address().to_string(), &settings().route());
    let (peers, mut devices) = ([0, 1].map(peer), Vec::new());
    for peer in &peers {
        devices.extend(net::block_on(peer.call::<DeviceList>(GET_STATUS, ())).unwrap().devices);
    }
    for (peer, task_index) in peers.iter().zip(0..) {
        let server_def = Some(ServerDef { task_index, ..server_def(&workers, "worker") });
        let request =
            CreateContextRequest { server_def, devices: devices.clone(), ..Default::default() };
        net::block_on(peer.call::<()>(CREATE_CONTEXT, request)).unwrap();
    }
    let nodes = vec![node("a Neg x", "", attrs! {}), node("b Mul a:y:0 x", W1, attrs! {})];
    let function = Some(function("f", &[("x", DType::F32)], nodes, &[("b:z:0", DType::F32)]));
    let call = |x: f32| {
        link::run(NO_ID, "f", &attrs! {}, vec![inline(&Value::scalar(x).unwrap())], W0).unwrap()
    };
    let register = Command::Register(RegisterFunctionOp { function, ..Default::default() }.into());
    let queue = [register, call(2.0), call(3.0)].map(|command| command.encoded().unwrap()).into();
    let response =
        peers[0].call::<EnqueueResponse>(ENQUEUE, EnqueueRequest { context_id: 0, queue });
    let replies = net::block_on(response).unwrap().replies;
    assert_eq!(
        [1, 2].map(|at| number(&replies[at].tensors[0].to_value().unwrap().into())),
        [-4.0, -9.0]
    );
}

#[test]
fn an_isolated_worker_calls_no_other() {
    let workers = [0, 1].map(|index| start(index, settings()));
    let isolated = crate::IsolatedWorker::new(Options::default()).unwrap();
    let server_def = Some(server_def(&workers, "worker"));
    let create = CreateContextRequest { server_def, ..Default::default() };
    isolated.call(CREATE_CONTEXT, create.encode_to_vec().into()).unwrap();
    let attrs = attrs! {
        "tensor_type" => DType::F32,
        "tensor_name" => "x",
        "send_device" => W1,
        "send_device_incarnation" => 0,
        "recv_device" => W0,
    };
    let queue = vec![link::run(1, "_Recv", &attrs, vec![], W0).unwrap().encoded().unwrap()];
    let request = EnqueueRequest { context_id: 0, queue }.encode_to_vec();
    let error = isolated.call(ENQUEUE, request.into()).unwrap_err();
    assert!(error.message().ends_with("makes no connections"), "{error}");
}
