//! Devices that Tenrec opens itself.

use tenrec::{Code, Context, ContextBuilder, DType, Op, Tensor, Variable};
use tenrec_gpu::testing::each_driver;

use crate::{assert_close, counted, digits, floats};

fn builders() -> impl Iterator<Item = ContextBuilder> {
    each_driver().into_iter().map(|adapter| Context::builder().device(adapter.info.api.name()))
}

pub fn contexts() -> impl Iterator<Item = Context> {
    builders().map(|builder| builder.build().unwrap())
}

pub fn vector<T: tenrec::Element>(context: &Context, elements: &[T]) -> Tensor {
    Tensor::new([elements.len()], elements).unwrap().in_context(context)
}

fn is_on_gpu(tensor: &Tensor) -> bool {
    tensor.device().contains("GPU:")
}

#[test]
fn a_chain_of_eager_ops_is_submitted_in_growing_batches_and_uploads_each_input_once() {
    for context in contexts() {
        let [warm, x] = [(); 2].map(|()| vector(&context, &[1f32, 2.0]));
        // A shader's first use is a check, which would be counted.
        floats(&(&warm + &warm).unwrap());
        let (sum, counts) =
            counted(&context, || (0..100).fold(x.clone(), |sum, _| (&sum + &x).unwrap()));
        assert_eq!(
            (counts.launches, counts.submissions, counts.uploads, counts.reads),
            (100, 2, 1, 0)
        );
        let (sum, counts) = counted(&context, || floats(&sum));
        assert_eq!((sum, counts.submissions, counts.reads), (vec![101.0, 202.0], 1, 1));
    }
}

#[test]
fn a_tensor_is_on_the_gpu_only_if_that_is_where_it_was_computed() {
    for context in contexts() {
        let (single, double) = (vector(&context, &[4f32]), vector(&context, &[4f64]));
        floats(&single.sqrt().unwrap());
        let (root, counts) = counted(&context, || single.sqrt().unwrap());
        assert!(is_on_gpu(&root) && counts.launches == 1);
        let (other, counts) = counted(&context, || double.sqrt().unwrap());
        assert!(!is_on_gpu(&other) && (counts.launches, counts.uploads) == (0, 0));

        let on_cpu = |op: &str| Op::new(op).device("CPU:0").input(&root).run().unwrap().remove(0);
        let (results, counts) = counted(&context, || ["Neg", "Identity"].map(on_cpu));
        assert!(!results.iter().any(is_on_gpu) && (counts.launches, counts.reads) == (0, 1));
        assert_eq!(floats(&results[0]), [-2.0]);
    }
}

#[test]
fn a_strict_context_refuses_what_its_gpu_lacks() {
    for builder in builders() {
        let context = builder.strict_device(true).build().unwrap();
        assert_eq!(vector(&context, &[4f64]).sqrt().unwrap_err().code(), Code::Unimplemented);
        assert_eq!(floats(&vector(&context, &[4f32]).sqrt().unwrap()), [2.0]);
    }
}

#[test]
fn a_variable_stays_on_the_gpu() {
    for context in contexts() {
        let step = vector(&context, &[1f32, 2.0]);
        let [warm, variable] = [(); 2].map(|()| Variable::new(&step).unwrap());
        warm.assign_add(&step).unwrap();
        let (_, counts) =
            counted(&context, || (0..5).for_each(|_| variable.assign_add(&step).unwrap()));
        assert_eq!((counts.launches, counts.uploads, counts.reads), (5, 0, 0));
        assert_eq!(floats(&variable.read().unwrap()), [6.0, 12.0]);
    }
}

#[test]
fn a_model_matches_the_cpu_and_uploads_its_weights_once() {
    let images = |batch: usize| {
        let pixels = Vec::from_iter((0..64 * batch).map(|at| (at * 37 % 256) as f32));
        Tensor::new([batch, 8, 8, 1], &pixels).unwrap()
    };
    let run = |model: &tenrec::Model, batch| {
        floats(&model.run([("image", &images(batch))]).unwrap()["probabilities"])
    };
    let reference = digits(&Context::builder().device("CPU:0").build().unwrap());
    for builder in builders() {
        let context = builder.strict_device(true).build().unwrap();
        let (warm, model) = (digits(&context), digits(&context));
        (1..=2).for_each(|batch| drop(run(&warm, batch)));
        let [first, second, again] = [1, 2, 2].map(|batch| {
            let (probabilities, counts) = counted(&context, || run(&model, batch));
            assert_close(&probabilities, &run(&reference, batch), 1e-4);
            counts
        });
        assert!(
            first.uploaded_bytes > 8192 && second.uploaded_bytes < 1024,
            "{first:?} {second:?}"
        );
        assert_eq!((again.uploads, again.submissions, again.reads, again.compiles), (1, 1, 1, 0));
    }
}

#[test]
fn an_index_out_of_range_fails_what_depends_on_it_and_nothing_else() {
    for context in contexts() {
        let table = vector(&context, &[1f32, 2.0, 3.0]);
        let gather =
            |index: i32| Op::new("Gather").inputs([&table, &vector(&context, &[index; 100])]).run();
        let total = |index| gather(index)?[0].sum(&[0])?.to_scalar::<f32>();
        assert_eq!(total(3).unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(total(2), Ok(300.0));
        let few = Op::new("Gather").inputs([&table, &vector(&context, &[0, 3])]).run();
        assert_eq!(few.unwrap_err().code(), Code::InvalidArgument, "the host knows small indices");

        let variable = Variable::new(&table).unwrap();
        let inputs = [variable.handle(), &vector(&context, &[0, 1, 3]), &table];
        let scattered = Op::new("ResourceScatterAdd").inputs(inputs).run();
        assert_eq!(scattered.unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(floats(&variable.read().unwrap()), [1.0, 2.0, 3.0]);
    }
}

#[test]
fn the_memory_cap_is_an_error_that_leaves_the_device_usable() {
    for builder in builders() {
        let context = builder.gpu_memory(1 << 20).build().unwrap();
        let zeros = |count: usize| Tensor::zeros(DType::F32, [count]).unwrap().in_context(&context);
        let error = zeros(200_000).exp().unwrap_err();
        assert!(
            error.code() == Code::ResourceExhausted && error.message().contains("800000"),
            "{error}"
        );
        assert_eq!(floats(&zeros(100_000).exp().unwrap())[99_999], 1.0);
    }
}

/// Past the 128 MiB of a binding, the 65,535 workgroups of an axis, and 65,535 turns of a loop.
#[test]
fn a_tensor_just_past_the_usual_limits_is_computed_in_full() {
    const COUNT: usize = (32 << 20) + 5;
    for builder in builders() {
        let context = builder.strict_device(true).build().unwrap();
        let mut zeros = vec![0i32; COUNT];
        (zeros[0], zeros[COUNT - 1]) = (10, 100);
        let ones = (&vector(&context, &zeros) + &vector(&context, &[1])).unwrap();
        assert_eq!(ones.sum(&[0]).unwrap().to_scalar(), Ok(COUNT as i32 + 110));
    }
}

#[test]
fn a_name_that_fits_no_device_is_explained() {
    for name in ["GPU:99", "no such card", "CPU:7"] {
        let error = Context::builder().device(name).build().unwrap_err();
        assert!(
            error.message().contains("no device matches") && error.message().contains(name),
            "{error}"
        );
    }
}
