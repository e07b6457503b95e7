//! Workers that are killed, frozen, restarted and cut off.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::thread::{self, sleep};
use std::time::Duration;

use tenrec::{Cluster, Code, Context, DType, Op, Tensor, Variable};

use crate::rig::*;
use crate::training::{STEPS, noise, train};

const PATIENCE: Duration = Duration::from_secs(120);
/// One before the checkpoint and one after.
const FAULTY_STEPS: [usize; 2] = [STEPS / 4, STEPS / 4 * 3];

static UNDISTURBED: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let pair = Pair::start();
    let weights = train(&joined(&pair.cluster().time_limit(PATIENCE)), |_| {}).unwrap();
    let (first, second) = weights.split_at(weights.len() / 2);
    assert!(first == second && first.iter().all(|&bits| f32::from_bits(bits).is_finite()));
    weights
});

/// Trains with recovery. `fault` strikes twice, and what it returns undoes it a little later.
fn survives<Undo: FnOnce(&mut Pair) + Send>(fault: impl Fn(&mut Pair) -> Undo, outage: Duration) {
    let pair = std::sync::Mutex::new(Pair::start());
    let context = joined(&pair.lock().unwrap().cluster().recover(PATIENCE));
    let weights = thread::scope(|scope| {
        let strike = |step| {
            if FAULTY_STEPS.contains(&step) {
                let (undo, pair) = (fault(&mut pair.lock().unwrap()), &pair);
                scope.spawn(move || (sleep(outage), undo(&mut pair.lock().unwrap())));
            }
        };
        train(&context, strike)
    });
    assert_eq!(weights.unwrap(), *UNDISTURBED);
}

#[test]
fn training_survives_a_kill() {
    let kill = |pair: &mut Pair| {
        pair.workers[1].kill();
        |pair: &mut Pair| pair.restart(1)
    };
    survives(kill, Duration::from_millis(300));
}

#[test]
fn training_survives_restarts_of_all_workers() {
    let restart = |pair: &mut Pair| {
        (0..2).for_each(|index| pair.restart(index));
        |_: &mut Pair| {}
    };
    survives(restart, Duration::ZERO);
}

#[test]
fn training_survives_a_freeze() {
    let fault = |pair: &mut Pair| {
        freeze(pair.workers[1].process.id());
        |pair: &mut Pair| signal(pair.workers[1].process.id(), "CONT")
    };
    survives(fault, TIME_LIMIT + Duration::from_millis(500));
}

#[test]
fn training_survives_a_cut_link() {
    let cut = |pair: &mut Pair| {
        pair.relays[1].cut();
        |pair: &mut Pair| pair.relays[1].mend()
    };
    survives(cut, Duration::from_millis(300));
}

#[test]
fn training_follows_a_worker_to_another_address() {
    let mut pair = Pair::start();
    let context = joined(&pair.cluster().recover(PATIENCE));
    let weights = train(&context, |step| {
        if FAULTY_STEPS.contains(&step) {
            pair.workers[1] = Worker::start(1, &[]);
            context
                .update_cluster(&pair.cluster().task("worker", 1, &pair.workers[1].address))
                .unwrap();
        }
    });
    assert_eq!(weights.unwrap(), *UNDISTURBED);
}

#[test]
#[ignore = "needs Ray: see docs/clusters.md"]
fn training_survives_a_kill_under_ray() {
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/../../python");
    let mut host = Command::new(std::env::var("RAY_PYTHON").unwrap_or("python3".into()));
    host.args([&format!("{python}/tests/host.py"), "workers", TENREC]).env("PYTHONPATH", python);
    let mut host = host.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
    let spec: serde_json::Value = lines.find_map(|line| serde_json::from_str(&line).ok()).unwrap();
    let addresses = spec["worker"].as_array().unwrap().iter().map(|at| at.as_str().unwrap());
    let context = joined(&Cluster::new().job("worker", addresses).recover(PATIENCE));
    let weights = train(&context, |step| {
        if let Some(index) = FAULTY_STEPS.iter().position(|&faulty| faulty == step) {
            signal(spec["ids"][index].as_u64().unwrap() as u32, "KILL");
        }
    });
    drop(context);
    assert!(host.wait().unwrap().success());
    assert_eq!(weights.unwrap(), *UNDISTURBED);
}

#[test]
fn recovery_keeps_random_numbers_shared_variables_and_single_outputs() {
    let mut pair = Pair::start();
    let context = joined(&pair.cluster().recover(PATIENCE));
    let shared = || {
        let op = Op::new("VarHandleOp").attr("shared_name", "v").attr("dtype", DType::F32);
        op.attr("shape", tenrec::Attr::shape(&[])).device(&device(0)).run_in(&context).unwrap()
    };
    let five = scalar_on(&context, 0, 5.0).unwrap();
    Op::new("AssignVariableOp").inputs([&shared()[0], &five]).run().unwrap();
    let unpack = Op::new("Unpack").attr("num", 3).input(&Tensor::new([3], &[1, 2, 3]).unwrap());
    let last = unpack.device(&device(0)).run_in(&context).unwrap().remove(2);
    let random = noise(&context, 0).unwrap();
    let seen = (&random + 0.0).unwrap().to_vec::<f32>().unwrap();
    let (sender, losses) = std::sync::mpsc::channel();
    let _subscription = context.on_device_lost(move |loss| sender.send(loss.clone()).unwrap());
    pair.restart(0);
    assert_eq!(random.to_vec::<f32>().unwrap(), seen);
    assert_eq!(last.to_scalar::<i32>().unwrap(), 3);
    let read = Op::new("ReadVariableOp").attr("dtype", DType::F32).input(&shared()[0]);
    assert_eq!(read.run().unwrap()[0].to_scalar::<f32>().unwrap(), 5.0);
    let heard: Vec<_> = losses.try_iter().map(|loss| (loss.device, loss.outcome)).collect();
    assert_eq!(heard, [(task(0), tenrec::LossOutcome::Reopened)]);
}

#[test]
fn what_cannot_be_recovered_is_an_error() {
    let mut pair = Pair::start();
    let context = joined(&pair.cluster().recover(Duration::from_secs(1)));
    let table =
        Op::new("HashTableV2").attr("key_dtype", DType::I64).attr("value_dtype", DType::I64);
    let _table = table.device(&device(0)).run_in(&context).unwrap();
    let (random, orphan) = (noise(&context, 0).unwrap(), scalar_on(&context, 1, 1.0).unwrap());
    context.wait().unwrap();
    pair.restart(0);
    assert_fails(random.to_vec::<f32>(), Code::DataLoss, 0);
    pair.workers[1].kill();
    let error = orphan.to_vec::<f32>().unwrap_err();
    assert!(matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded), "{error:?}");
}

#[test]
fn without_recovery_a_kill_is_an_error_and_an_update_goes_on() {
    let mut pair = Pair::start();
    let context = joined(&pair.cluster());
    let [kept, lost] =
        [0, 1].map(|at| Variable::new(&scalar_on(&context, at, 2.0).unwrap()).unwrap());
    // Or the kill may come first, and leave a variable that was never made.
    context.wait().unwrap();
    let kill = |step| {
        if step == FAULTY_STEPS[0] {
            pair.workers[1].kill();
        }
    };
    assert_fails(train(&context, kill), Code::Unavailable, 1);
    assert!(context.is_alive(&task(0)).unwrap() && !context.is_alive(&task(1)).unwrap());
    _ = context.wait();

    pair.restart(1);
    assert_fails(lost.read().and_then(|x| x.to_vec::<f32>()), Code::Aborted, 1);
    context.update_cluster(&pair.cluster()).unwrap();
    assert_fails(lost.read(), Code::FailedPrecondition, 1);
    let moved = kept.read().unwrap().to_device(&device(1)).unwrap();
    assert_eq!(moved.to_scalar::<f32>().unwrap(), 2.0);

    context.join(&pair.cluster()).unwrap();
    assert_fails(kept.read(), Code::FailedPrecondition, 0);
    assert_works(&context, 0);
}

#[test]
fn without_recovery_a_freeze_and_a_cut_reach_the_time_limit() {
    let pair = Pair::start();
    let context = joined(&pair.cluster());
    let held = [0, 1].map(|index| scalar_on(&context, index, 1.0).unwrap());
    context.wait().unwrap();
    freeze(pair.workers[0].process.id());
    pair.relays[1].cut();
    for (index, double) in held.each_ref().map(|x| (x + x).unwrap()).iter().enumerate() {
        assert_fails(double.to_vec::<f32>(), Code::DeadlineExceeded, index);
    }
    signal(pair.workers[0].process.id(), "CONT");
    pair.relays[1].mend();
    assert_eq!(held.map(|x| x.to_scalar::<f32>().unwrap()), [1.0; 2]);
}

#[test]
fn a_dead_address_is_an_error() {
    let (context, mute) =
        (Context::builder().build().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cluster = Cluster::new().job("worker", [mute.local_addr().unwrap().to_string()]);
    let cluster = cluster.time_limit(Duration::from_millis(300));
    assert_fails(context.join(&cluster), Code::DeadlineExceeded, 0);
    drop(mute);
    let error = context.join(&cluster).unwrap_err();
    assert!(matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded), "{error:?}");
    assert!(context.devices().iter().all(|name| name.starts_with("/job:localhost")));
}
