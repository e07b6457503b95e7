//! `cargo bench --bench serving -- TENREC [MODEL]`: a real server, and its load from the same machine.
//!
//! `TENREC` is a release build of the command. `MODEL` is an image model with one float input.

mod client;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use tenrec::{Context, Signature, Tensor};
use tenrec_core::{DType, Value};
use tenrec_ops::{Attrs, attrs};
use tenrec_proto::{GraphDef, Message, NodeDef};
use tenrec_serve::messages::PredictRequest;

use self::client::*;

const WARM_UP: Duration = Duration::from_millis(500);
const TIME: Duration = Duration::from_secs(1);
const CLIENTS: usize = 64;

/// A frozen graph of dense layers between these widths.
fn dense(widths: &[usize]) -> Vec<u8> {
    let node = |name: &str, op: &str, inputs: &[&str], attrs: Attrs| {
        let (input, attr) = (
            inputs.iter().map(|&it| it.into()).collect(),
            tenrec_formats::attrs_to_proto(&attrs).unwrap(),
        );
        NodeDef { name: name.into(), op: op.into(), input, attr, ..NodeDef::default() }
    };
    let mut nodes = vec![node("x0", "Placeholder", &[], attrs! { "dtype" => DType::F32 })];
    for (layer, pair) in widths.windows(2).enumerate() {
        let [x, w, product] = ["x", "w", "p"].map(|name| format!("{name}{layer}"));
        nodes.extend([
            node(&w, "Const", &[], attrs! { "dtype" => DType::F32, "value" => noise(pair) }),
            node(&product, "MatMul", &[&x, &w], attrs! { "T" => DType::F32 }),
            node(&format!("x{}", layer + 1), "Relu", &[&product], attrs! { "T" => DType::F32 }),
        ]);
    }
    GraphDef { node: nodes, library: None, versions: Some(tenrec_formats::VERSIONS) }
        .encode_to_vec()
}

fn noise(shape: &[usize]) -> Value {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers = (0..shape.iter().product()).map(|_| (random.f32() - 0.5) / 8.0);
    Value::from_slice(shape, &Vec::from_iter(numbers)).unwrap()
}

/// Clients that each send the next request when the last is answered, during `meanwhile`.
fn under_load<T: Send>(
    server: &Server,
    request: &PredictRequest,
    (clients, connections): (usize, usize),
    meanwhile: impl FnOnce(&[AtomicUsize; 2]) -> T,
) -> T {
    let (counts, is_over) = (Arc::<[AtomicUsize; 2]>::default(), Arc::<AtomicBool>::default());
    let (address, body) = (&server.grpc, framed(request));
    let load = async {
        let (mut all, mut tasks) = (Vec::new(), tokio::task::JoinSet::new());
        for _ in 0..connections {
            all.push(Grpc::connect(address).await);
        }
        for mut grpc in all.into_iter().cycle().take(clients) {
            let (body, counts, is_over) = (body.clone(), counts.clone(), is_over.clone());
            tasks.spawn(async move {
                while !is_over.load(Relaxed) {
                    let outcome = grpc.send(PREDICT, body.clone(), Some("30S")).await;
                    counts[usize::from(outcome.is_err())].fetch_add(1, Relaxed);
                }
            });
        }
        tasks.join_all().await;
    };
    let result = std::thread::scope(|scope| {
        scope.spawn(|| block_on(load));
        let result = meanwhile(&counts);
        is_over.store(true, Relaxed);
        result
    });
    assert_eq!(counts[1].load(Relaxed), 0, "requests failed");
    result
}

/// How fast `count` grows, per second.
fn rate(count: &AtomicUsize) -> f64 {
    std::thread::sleep(WARM_UP);
    let (start, before) = (Instant::now(), count.load(Relaxed));
    std::thread::sleep(TIME);
    (count.load(Relaxed) - before) as f64 / start.elapsed().as_secs_f64()
}

/// In MB, where Linux tells it.
fn resident(server: &Server) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.id()));
    let line = status
        .ok()
        .and_then(|it| it.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok());
    line.unwrap_or(f64::NAN) * 1024.0 / 1e6
}

struct Bench {
    tenrec: PathBuf,
    folder: tempfile::TempDir,
}

impl Bench {
    fn serve(&self, model: impl AsRef<Path>, flags: &[&str]) -> Server {
        let model = [model.as_ref().to_str().unwrap(), "--model_name=m"];
        Server::start(&self.tenrec, self.folder.path(), &[&model, flags].concat())
    }

    fn throughput(
        &self,
        model: &Path,
        flags: &[&str],
        request: &PredictRequest,
        load: (usize, usize),
    ) -> f64 {
        under_load(&self.serve(model, flags), request, load, |[answered, _]| rate(answered))
    }

    fn write(&self, name: &str, content: &[u8]) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn start_up(&self) {
        let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");
        let request = request("", "image", &noise(&[1, 8, 8, 1]));
        let once = |_| {
            let (start, server) = (Instant::now(), self.serve(model, &[]));
            block_on(async { Grpc::connect(&server.grpc).await.predict(&request).await }).unwrap();
            (start.elapsed(), resident(&server))
        };
        let mut runs = Vec::from_iter((0..9).map(once));
        runs.sort_by_key(|run| run.0);
        println!(
            "example model: first answer {:.1?} after the start, in {:.1} MB",
            runs[4].0, runs[4].1
        );
    }

    fn tiny(&self) {
        let (model, request) =
            (self.write("tiny.pb", &dense(&[4, 2])), request("", "x0", &noise(&[1, 4])));
        for connections in [4, CLIENTS] {
            let rate = self.throughput(&model, &[], &request, (CLIENTS, connections));
            println!(
                "tiny model, {CLIENTS} clients on {connections} connections: {rate:.0} requests/s"
            );
        }
    }

    fn batching(&self, widths: &[usize]) {
        let (model, request) =
            (self.write("dense.pb", &dense(widths)), request("", "x0", &noise(&[1, widths[0]])));
        self.write("waiting", b"max_batch_size { value: 32 } batch_timeout_micros { value: 1000 }");
        let flags = ["--enable_batching", "--batching_parameters_file=waiting"];
        for connections in [4, CLIENTS] {
            let load = (CLIENTS, connections);
            let [plain, eager, waiting] =
                [0, 1, 2].map(|n| self.throughput(&model, &flags[..n], &request, load));
            let (eager, waiting) = (eager / plain, waiting / plain);
            println!(
                "dense {widths:?} on {connections} connections: {plain:.0} requests/s; \
                 batched {eager:.2}x, and with 1 ms for 32 rows {waiting:.2}x"
            );
        }
    }

    fn swaps(&self) {
        let (model, request) = (dense(&[256, 512, 10]), request("", "x0", &noise(&[1, 256])));
        self.write("versions/0/graph.pb", &model);
        let server = self.serve("versions", &["--file_system_poll_wait_seconds=0.005"]);
        let swap = |version| {
            self.write(&format!("versions/{version}/graph.pb"), &model);
            server.logs("unloaded");
            resident(&server)
        };
        let (memory, count) = under_load(&server, &request, (8, 8), |[answered, _]| {
            (Vec::from_iter((1..=100).map(swap)), answered.load(Relaxed))
        });
        let memory = [9, 24, 49, 74, 99].map(|swaps| memory[swaps]);
        println!(
            "100 swaps: none of {count} requests failed; MB after 10, 25, 50, 75, 100: {memory:.1?}"
        );
    }

    /// Against the better of one caller on all cores, and one on each.
    fn large(&self, model: &Path) {
        let cores = std::thread::available_parallelism().unwrap().get();
        let [signature, serial] = [cores, 1].map(|threads| {
            let context = Context::builder().device("CPU:0").threads(threads).build().unwrap();
            context.load(model).unwrap().default_signature().unwrap()
        });
        let input = &signature.inputs()[0];
        let image =
            noise(&Vec::from_iter(input.shape().unwrap().iter().map(|dim| dim.unwrap_or(1))));
        let tensor = Tensor::new(&image.shape()[..], image.as_slice::<f32>().unwrap()).unwrap();
        let in_process = |signature: &Signature, callers: usize| {
            signature.run([(input.name(), &tensor)]).unwrap();
            let start = Instant::now();
            let run = || signature.run([(input.name(), &tensor)]).unwrap();
            let count =
                || std::iter::repeat_with(run).take_while(|_| start.elapsed() < TIME).count() + 1;
            let count: usize = std::thread::scope(|scope| {
                let threads = Vec::from_iter((0..callers).map(|_| scope.spawn(count)));
                threads.into_iter().map(|thread| thread.join().unwrap()).sum()
            });
            count as f64 / start.elapsed().as_secs_f64()
        };
        let (request, load) = (request("", input.name(), &image), (4 * cores, 4 * cores));
        // They take turns, since the machine's speed drifts.
        let turn = |_| {
            (
                in_process(&signature, 1).max(in_process(&serial, cores)),
                self.throughput(model, &[], &request, load),
            )
        };
        let mut turns =
            Vec::from_iter((0..3).map(turn).map(|(best, served)| (served / best, best)));
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        println!("MODEL: served share, and runs/s in process: {turns:.2?}");
    }
}

fn main() {
    let mut paths = std::env::args().skip(1).filter(|word| !word.starts_with("--"));
    // Cargo starts a benchmark in its crate's folder.
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let tenrec = root.join(paths.next().unwrap_or_else(|| "target/release/tenrec".into()));
    let bench = Bench { tenrec, folder: tempfile::tempdir().unwrap() };
    bench.start_up();
    bench.tiny();
    bench.batching(&[784, 512, 512, 10]);
    bench.batching(&[784, 1024, 1024, 10]);
    bench.swaps();
    paths.for_each(|model| bench.large(&root.join(model)));
}
