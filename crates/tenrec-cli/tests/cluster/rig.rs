//! Starting workers, and clients for them.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::Value as Json;
use tenrec::{Cluster, Code, Context, Result, Tensor};

use crate::relay::Relay;

pub const TENREC: &str = env!("CARGO_BIN_EXE_tenrec");
/// Short enough to wait for, and long enough for a busy machine to answer in.
pub const TIME_LIMIT: Duration = Duration::from_secs(3);

pub fn task(index: usize) -> String {
    format!("/job:worker/replica:0/task:{index}")
}

pub fn device(index: usize) -> String {
    format!("{}/device:CPU:0", task(index))
}

pub fn signal(process: u32, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

/// Returns once every thread has stopped. On a busy machine some outlast the signal.
pub fn freeze(process: u32) {
    signal(process, "STOP");
    let runs = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") T "))
    };
    let threads = format!("/proc/{process}/task");
    while std::fs::read_dir(&threads).is_ok_and(|threads| threads.flatten().any(runs)) {
        std::thread::yield_now();
    }
}

pub struct Worker {
    pub process: Child,
    pub address: String,
    pub log: Receiver<Json>,
}

impl Worker {
    pub fn start(index: usize, flags: &[&str]) -> Worker {
        Worker::start_with(index, flags, ("TENREC_BACKENDS", "none"))
    }

    pub fn start_with(index: usize, flags: &[&str], (name, value): (&str, &str)) -> Worker {
        let mut command = Command::new(TENREC);
        command.args(["worker", "--json", "--threads=1", "--listen=127.0.0.1:0"]).args(flags);
        command.env("TF_CONFIG", format!(r#"{{"task": {{"type": "worker", "index": {index}}}}}"#));
        let mut process = command.env(name, value).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, log)) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), channel());
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                _ = sender.send(serde_json::from_str(&line).unwrap_or(Json::String(line)));
            }
        });
        // A GPU's driver may print something first.
        let mut printed = log.iter().inspect(|line: &Json| println!("{line}"));
        let first = printed.find(Json::is_object).expect("the worker has ended");
        assert_eq!(first["message"], "serving", "{first}");
        Worker { process, address: first["address"].as_str().unwrap().into(), log }
    }

    pub fn kill(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }

    pub fn client(&self) -> Context {
        joined(&Cluster::new().job("worker", [&self.address]))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn joined(cluster: &Cluster) -> Context {
    let context = Context::builder().threads(1).build().unwrap();
    context.join(cluster).unwrap();
    context
}

/// Two workers, each behind a relay that keeps its address.
pub struct Pair {
    pub workers: [Worker; 2],
    pub relays: [Relay; 2],
}

impl Pair {
    pub fn start() -> Pair {
        let workers = [0, 1].map(|index| Worker::start(index, &[]));
        Pair { relays: workers.each_ref().map(|worker| Relay::to(&worker.address)), workers }
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::new()
            .job("worker", self.relays.iter().map(|relay| &relay.address))
            .time_limit(TIME_LIMIT)
    }

    pub fn restart(&mut self, index: usize) {
        self.workers[index].kill();
        self.workers[index] = Worker::start(index, &[]);
        self.relays[index].aim_at(&self.workers[index].address);
    }
}

pub fn scalar_on(context: &Context, index: usize, value: f32) -> Result<Tensor> {
    Tensor::scalar(value)?.in_context(context).to_device(&device(index))
}

#[track_caller]
pub fn assert_works(context: &Context, index: usize) {
    let x = scalar_on(context, index, 3.0).unwrap();
    let square = (&x * &x).unwrap();
    assert_eq!((square.to_scalar::<f32>().unwrap(), square.device()), (9.0, &*device(index)));
}

/// The error must have the code, and name the task.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, code: Code, index: usize) {
    let error = outcome.err().expect("it should have failed");
    assert!(error.code() == code && error.message().contains(&task(index)), "{error:?}");
}
