//! The public API, used as a program would.

use std::sync::{Arc, Mutex};

use ndarray::{Array1, Array2, array};
use tenrec::{Code, Context, CustomDevice, DType, Model, Op, Result, Tensor, Variable};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");

fn floats(tensor: Result<Tensor>) -> Vec<f32> {
    tensor.unwrap().to_vec().unwrap()
}

fn matrix() -> Tensor {
    Tensor::new([2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap()
}

#[test]
fn operators_broadcast_and_leave_their_operands_alone() {
    let (x, row) = (matrix(), Tensor::new([3], &[10f32, 20.0, 30.0]).unwrap());
    assert_eq!(floats(&x + &row), [11.0, 22.0, 33.0, 14.0, 25.0, 36.0]);
    assert_eq!(floats(x.clone() * 2.0), [2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
    assert_eq!(floats(60.0 / &row), [6.0, 3.0, 2.0]);
    assert_eq!(floats(-(&row - row.clone()).unwrap()), [0.0; 3]);
    assert_eq!(floats(Ok(x)), floats(Ok(matrix())));
}

#[test]
fn methods_reduce_and_rearrange() {
    let x = matrix();
    assert_eq!(floats(x.sum(&[-1])), [6.0, 15.0]);
    assert_eq!(x.mean(&[0, 1]).unwrap().to_scalar::<f32>().unwrap(), 3.5);
    assert_eq!(x.argmax(1).unwrap().to_vec::<i64>().unwrap(), [2, 2]);
    assert_eq!(floats(x.matmul(&x.transpose(&[1, 0]).unwrap())), [14.0, 32.0, 32.0, 77.0]);
    assert_eq!(x.reshape(&[-1, 2]).unwrap().shape().unwrap(), [3, 2]);
    let corner = x.slice(&[0, 1], &[2, 1]).unwrap();
    assert_eq!(floats(Tensor::concat(&[&corner, &corner], 1)), [2.0, 2.0, 5.0, 5.0]);
    assert_eq!(corner.cast(DType::U8).unwrap().to_vec::<u8>().unwrap(), [2, 5]);
}

#[test]
fn mistakes_are_errors_that_say_what_is_wrong() {
    fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
        result.unwrap_err().to_string()
    }
    let (x, ints) = (matrix(), Tensor::new([2], &[1, 2]).unwrap());
    assert_eq!(message(Tensor::new([2, 2], &[1f32])), "1 elements do not fill shape [2,2]");
    assert_eq!(message(x.to_vec::<f64>()), "expected float64, got float32[2,3]");
    assert_eq!(message(&ints * 0.5), "int32 cannot hold 0.5");
    assert!(message(&x + &ints).contains("must be float32, but is int32"));
    assert!(message(x.matmul(&x)).contains("[2,3]"));
    assert_eq!(message(Op::new("Neg").attr("axis", 1).input(&x).run()), "Neg has no attr 'axis'");
    assert_eq!(Op::new("Nope").run().unwrap_err().code(), Code::NotFound);
    assert_eq!(
        Tensor::zeros(DType::F32, [1 << 30, 1 << 30]).unwrap_err().code(),
        Code::ResourceExhausted
    );
}

#[test]
fn any_op_runs_by_name() {
    let words = Tensor::new([3], &["b", "a", "b"].map(String::from)).unwrap();
    let outputs = Op::new("Unique").attr("out_idx", DType::I64).input(&words).run().unwrap();
    assert_eq!(outputs[0].to_vec::<String>().unwrap(), ["b", "a"]);
    assert_eq!(outputs[1].to_vec::<i64>().unwrap(), [0, 1, 0]);
}

#[test]
fn variables_are_separate_and_earlier_reads_stay() {
    let [first, second] = [(); 2].map(|()| Variable::new(&matrix()).unwrap());
    let before = first.read();
    first.assign_add(&matrix()).unwrap();
    assert_eq!(
        [floats(before), floats(second.read())],
        [floats(Ok(matrix())), floats(Ok(matrix()))]
    );
    assert_eq!(floats(first.read()), floats(matrix() * 2.0));
}

#[test]
fn an_asynchronous_error_appears_when_the_result_is_read() {
    let context = Context::builder().asynchronous(true).threads(1).build().unwrap();
    let zeros = Tensor::zeros(DType::I32, [100_000]).unwrap().in_context(&context);
    let poisoned = (&zeros / &zeros).unwrap();
    assert_eq!(poisoned.to_vec::<i32>().unwrap_err().code(), Code::InvalidArgument);
    assert!(context.wait().is_err() && context.wait().is_ok());
    assert_eq!((&zeros + 1.0).unwrap().sum(&[0]).unwrap().to_scalar::<i32>().unwrap(), 100_000);
}

struct Logger(Arc<Mutex<Vec<String>>>);

impl CustomDevice for Logger {
    type Tensor = Tensor;

    fn copy_in(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.clone())
    }

    fn copy_out(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.clone())
    }

    fn describe(&self, tensor: &Tensor) -> Result<(DType, Vec<usize>)> {
        Ok((tensor.dtype(), tensor.shape()?))
    }

    fn execute(&self, op: Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.0.lock().unwrap().push(op.name().into());
        op.inputs(inputs.iter().copied()).run()
    }
}

#[test]
fn a_custom_device_takes_the_ops_on_its_tensors() {
    let name = "/job:localhost/replica:0/task:0/device:LOG:0";
    let (context, log) = (Context::builder().build().unwrap(), Arc::default());
    context.register_device(name, Logger(Arc::clone(&log))).unwrap();
    let x = matrix().in_context(&context).to_device(name).unwrap();
    let sums = (x + 1.0).unwrap().sum(&[0]).unwrap();
    assert_eq!((sums.device(), floats(Ok(sums.clone()))), (name, vec![7.0, 9.0, 11.0]));
    assert_eq!(*log.lock().unwrap(), ["AddV2", "Sum"]);
}

/// It keeps numbers multiplied by a factor of its own, and its only op is the identity.
struct Scaled(f32);

impl CustomDevice for Scaled {
    type Tensor = f32;

    fn copy_in(&self, tensor: &Tensor) -> Result<f32> {
        Ok(tensor.to_scalar::<f32>()? * self.0)
    }

    fn copy_out(&self, number: &f32) -> Result<Tensor> {
        Tensor::scalar(number / self.0)
    }

    fn describe(&self, _: &f32) -> Result<(DType, Vec<usize>)> {
        Ok((DType::F32, vec![]))
    }

    fn execute(&self, _: Op, inputs: &[&f32]) -> Result<Vec<f32>> {
        Ok(vec![*inputs[0]])
    }
}

#[test]
fn a_custom_device_does_not_take_the_tensors_of_another_for_its_own() -> Result<()> {
    let names = [0, 1].map(|n| format!("/job:localhost/replica:0/task:0/device:SCALED:{n}"));
    let context = Context::builder().build()?;
    context.register_device(&names[0], Scaled(2.0))?;
    context.register_device(&names[1], Scaled(8.0))?;
    let x = Tensor::scalar(3f32)?.in_context(&context).to_device(&names[0])?;
    let y = Op::new("Identity").input(&x).device(&names[1]).run()?.remove(0);
    assert_eq!((y.device(), y.to_scalar::<f32>()?), (&*names[1], 3.0));
    Ok(())
}

#[test]
fn arrays_convert_in_any_memory_order() {
    let array = array![[1, 2, 3], [4, 5, 6]];
    let tensor = Tensor::try_from(&array.t()).unwrap();
    assert_eq!(Array2::<i32>::try_from(&tensor).unwrap(), array.t());
    assert!(Array1::<i32>::try_from(&tensor).is_err());
}

/// A batch of images, each with a vertical bar in another column.
fn bars(columns: &[usize]) -> Tensor {
    let image =
        |&column: &usize| (0..64).map(move |at| if at % 8 == column { 255f32 } else { 0.0 });
    Tensor::new([columns.len(), 8, 8, 1], &Vec::from_iter(columns.iter().flat_map(image))).unwrap()
}

#[test]
fn a_model_gives_each_image_the_same_result_in_any_batch_and_on_any_thread() {
    let model = Model::load(DIGITS).unwrap();
    let scores = |columns: &[usize]| {
        floats(Ok(model.run([("image", &bars(columns))]).unwrap()["probabilities"].clone()))
    };
    let together = scores(&[2, 3, 4, 5]);
    let apart = std::thread::scope(|threads| {
        let runs = [2, 3, 4, 5].map(|column| threads.spawn(move || scores(&[column])));
        runs.map(|run| run.join().unwrap()).concat()
    });
    assert_eq!(together.len(), 40);
    assert!(together.iter().zip(&apart).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn a_signature_describes_and_checks_its_inputs() {
    let model =
        Context::builder().threads(1).build().unwrap().load_tagged(DIGITS, &["serve"]).unwrap();
    let signature = model.signature("serving_default").unwrap();
    assert_eq!(signature.inputs()[0].shape(), Some(&[None, Some(8), Some(8), Some(1)][..]));
    assert_eq!(signature.outputs()[0].to_string(), "probabilities: float32[?,10]");
    let error = signature.run([("image", &matrix())]).unwrap_err();
    assert_eq!(error.message(), "input 'image' must be float32[?,8,8,1], but is float32[2,3]");
    let inner = signature.fetch([("image", &bars(&[3]))], &["MaxPool2d"]).unwrap();
    assert_eq!(inner["MaxPool2d"].shape().unwrap(), [1, 4, 4, 32]);
}

#[test]
fn a_web_model_refuses_an_output_that_does_not_fit_its_narrower_type() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (dtype, fitting, too_large) in [
        ("DT_INT64", -2e9, 3e9),
        ("DT_UINT32", 2e9, 3e9),
        ("DT_UINT64", 2e9, 1e19),
        ("DT_DOUBLE", f64::INFINITY, 1e39),
    ] {
        let nodes = serde_json::json!([
            { "name": "x", "op": "Placeholder", "attr": { "dtype": { "type": "DT_DOUBLE" } } },
            { "name": "y", "op": "Cast", "input": ["x"], "attr": { "DstT": { "type": dtype } } },
        ]);
        let json = serde_json::json!({ "modelTopology": { "node": nodes }, "weightsManifest": [] });
        std::fs::write(folder.path().join("model.json"), json.to_string())?;
        let model = Model::load(folder.path().join("model.json"))?;
        let run = |x: f64| model.run([("x", &Tensor::new([1, 2], &[1.0, x])?)]);
        assert_eq!(run(fitting)?["y"].cast(DType::F64)?.to_vec::<f64>()?, [1.0, fitting]);
        assert!(run(too_large).unwrap_err().message().contains("output 'y' does not fit in"));
    }
    Ok(())
}
