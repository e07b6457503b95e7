//! What a worker refuses, and how it ends.

use tenrec::{Cluster, Code, Context, Op, Result, Tensor};

use crate::rig::*;

fn on_worker(context: &Context, op: &str, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let outputs = Op::new(op).inputs(inputs.iter().copied()).device(&device(0)).run_in(context)?;
    context.wait().map(|()| outputs)
}

#[test]
fn files_are_closed_unless_a_folder_is_opened() {
    let scratch = tempfile::tempdir().unwrap();
    let (open, beside) = (scratch.path().join("open"), scratch.path().join("beside"));
    std::fs::create_dir(&open).unwrap();
    let text = |text: &str| Tensor::scalar(text.to_owned()).unwrap();
    let write = |context: &Context, path: &std::path::Path| {
        on_worker(context, "WriteFile", &[&text(path.to_str().unwrap()), &text("hello")])
    };
    let closed = Worker::start(0, &[]);
    assert_fails(write(&closed.client(), &open.join("file")), Code::PermissionDenied, 0);

    let worker = Worker::start(0, &["--allow-files", open.to_str().unwrap()]);
    let context = worker.client();
    assert_fails(write(&context, &beside), Code::PermissionDenied, 0);
    write(&context, &open.join("file")).unwrap();
    let read = on_worker(&context, "ReadFile", &[&text("file")]).unwrap();
    assert_eq!(read[0].to_scalar::<String>().unwrap(), "hello");
    assert!(!beside.exists());
}

#[test]
fn memory_messages_and_contexts_are_capped() {
    let worker = Worker::start(0, &["--max-memory=10M", "--max-message=1M", "--max-contexts=1"]);
    let context = worker.client();
    let (size, one) = (Tensor::new([1], &[1 << 20]).unwrap(), Tensor::scalar(1f32).unwrap());
    let four_megabytes = || on_worker(&context, "Fill", &[&size, &one]);
    let held = [four_megabytes().unwrap(), four_megabytes().unwrap()];
    assert_fails(four_megabytes(), Code::ResourceExhausted, 0);
    drop(held);
    four_megabytes().unwrap();

    let large = Tensor::zeros(tenrec::DType::F32, [1 << 19]).unwrap();
    assert_fails(on_worker(&context, "Neg", &[&large]), Code::ResourceExhausted, 0);
    assert_works(&context, 0);

    let (second, cluster) =
        (Context::builder().build().unwrap(), Cluster::new().job("worker", [&worker.address]));
    assert_fails(second.join(&cluster), Code::ResourceExhausted, 0);
    drop(context);
    second.join(&cluster).unwrap();
}

#[test]
fn small_tensors_count_wherever_they_are_held() {
    let worker = Worker::start(0, &["--max-memory=10M"]);
    let context = worker.client();
    // Rows of an odd length are not aligned, so the list copies them.
    let rows = Tensor::new([2], &[1024, 1023]).unwrap();
    let any_shape = Tensor::scalar(-1).unwrap();
    let list_of_four_megabytes = || {
        let whole = on_worker(&context, "Fill", &[&rows, &Tensor::scalar(1f32)?])?;
        on_worker(&context, "TensorListFromTensor", &[&whole[0], &any_shape])
    };
    let held = list_of_four_megabytes().unwrap();
    assert_fails(list_of_four_megabytes(), Code::ResourceExhausted, 0);
    drop(held);
    list_of_four_megabytes().unwrap();
}

#[test]
fn strings_count_while_they_are_made() {
    let worker = Worker::start(0, &["--max-memory=10M"]);
    let context = worker.client();
    let texts = |shape: [usize; 2]| Tensor::new(shape, &vec!["x".repeat(1000); 400]).unwrap();
    let error = on_worker(&context, "Add", &[&texts([400, 1]), &texts([1, 400])]).unwrap_err();
    // It is one more string that does not fit, and not the 320 MB of all.
    assert!(error.message().contains("cannot allocate 2000 bytes"), "{error:?}");
    assert_works(&context, 0);
}

#[test]
fn a_failed_copy_leaves_nothing_on_its_source() {
    let mut workers = [Worker::start(0, &["--max-memory=10M"]), Worker::start(1, &[])];
    let context = joined(&Cluster::new().job("worker", workers.iter().map(|w| &w.address)));
    let (size, one) = (Tensor::new([1], &[1 << 20]).unwrap(), Tensor::scalar(1f32).unwrap());
    workers[1].kill();
    for _ in 0..6 {
        let four_megabytes = on_worker(&context, "Fill", &[&size, &one]).unwrap().remove(0);
        let copy = four_megabytes.to_device(&device(1)).and_then(|copy| copy.to_vec::<f32>());
        assert_fails(copy, Code::Unavailable, 1);
        _ = context.wait();
    }
}

#[test]
fn sigterm_ends_a_worker_cleanly() {
    let mut worker = Worker::start(0, &[]);
    let context = worker.client();
    assert_works(&context, 0);
    signal(worker.process.id(), "TERM");
    assert!(worker.process.wait().unwrap().success());
    assert_eq!(worker.log.iter().last().unwrap()["message"], "stopped");
    assert_fails(scalar_on(&context, 0, 1.0).and_then(|x| x.to_vec::<f32>()), Code::Unavailable, 0);
}

#[test]
#[ignore = "takes long: see docs/clusters.md"]
fn memory_is_flat_over_100_000_ops() {
    let worker = Worker::start(0, &[]);
    let resident_kilobytes = || -> usize {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", worker.process.id())).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let context = worker.client();
    let mut total = Tensor::zeros(tenrec::DType::F32, [256])
        .unwrap()
        .in_context(&context)
        .to_device(&device(0))
        .unwrap();
    let mut run = |ops: usize| {
        // Each also uploads its constant, and releases two tensors.
        (0..ops).for_each(|_| total = (&total + 1.0).unwrap());
        (total.to_vec::<f32>().unwrap()[0], resident_kilobytes())
    };
    let ((_, warm), (count, after)) = (run(20_000), run(100_000));
    println!("{warm} kB after warming up, {after} kB after 100,000 more ops");
    assert!(count == 120_000.0 && after < warm + 2048, "{count} ops, from {warm} kB to {after} kB");
}
