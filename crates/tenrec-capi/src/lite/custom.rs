//! Running a custom op of the program's. Each use of one has a context with only its own tensors.

use std::ptr;

use parking_lot::Mutex;
use tenrec_core::{Shape, Values};
use tenrec_formats::tflite::CustomOp;
use tenrec_ops::Callback;

use super::arrays::{Array, TfLiteIntArray};
use super::operator::TfLiteOperator;
use super::tensor::{TfLiteTensor, shape_of};
use super::{Reporter, TfLiteStatus, status};
use crate::prelude::*;

/// What only delegates and microcontrollers use is null.
#[repr(C)]
pub struct TfLiteContext {
    tensors_size: usize,
    execution_plan: usize,
    tensors: *mut TfLiteTensor,
    kernel: *mut Kernel,
    resize_tensor:
        unsafe extern "C" fn(*mut Self, *mut TfLiteTensor, *mut TfLiteIntArray) -> TfLiteStatus,
    report_error: unsafe extern "C" fn(*mut Self, *const c_char),
    add_tensors: unsafe extern "C" fn(*mut Self, c_int, *mut c_int) -> TfLiteStatus,
    delegation: [usize; 2],
    recommended_threads: c_int,
    external_context: extern "C" fn(*mut Self, c_int) -> *mut c_void,
    unused: [usize; 9],
    tensor: unsafe extern "C" fn(*const Self, c_int) -> *mut TfLiteTensor,
    rest: [usize; 6],
}

#[repr(C)]
pub struct TfLiteNode {
    pub(super) inputs: *mut TfLiteIntArray,
    pub(super) outputs: *mut TfLiteIntArray,
    intermediates: *mut TfLiteIntArray,
    temporaries: *mut TfLiteIntArray,
    pub(super) user_data: *mut c_void,
    builtin_data: *mut c_void,
    pub(super) options: *const c_void,
    pub(super) options_size: c_int,
    rest: [usize; 2],
}

struct Kernel {
    operator: TfLiteOperator,
    context: TfLiteContext,
    node: TfLiteNode,
    /// The inputs that are there, the outputs, and then any that the op adds.
    tensors: Vec<TfLiteTensor>,
    output_count: usize,
    options: Vec<u8>,
    /// The shapes of the inputs for which it was prepared.
    prepared: Option<Vec<Shape>>,
    reporter: Reporter,
}

/// The op gets pointers into its kernel, which is therefore only ever reached through one.
struct Owner(*mut Kernel);

// SAFETY: TensorFlow Lite lets any one thread at a time use an interpreter, and so its ops.
unsafe impl Send for Owner {}

/// The handle through which a graph calls `operator`.
pub(super) unsafe fn callback(
    operator: TfLiteOperator,
    op: &CustomOp<'_>,
    reporter: Reporter,
) -> Result<Value> {
    let declared = op.inputs.iter().flatten().chain(&op.outputs);
    let tensors = declared.map(|it| TfLiteTensor::declared(it)).collect::<Result<Vec<_>>>()?;
    let mut indices = 0..;
    let inputs =
        Vec::from_iter(op.inputs.iter().map(|it| it.and_then(|_| indices.next()).unwrap_or(-1)));
    let outputs = Vec::from_iter(indices.take(op.outputs.len()));
    let options = op.options.to_vec();
    let node = TfLiteNode {
        inputs: Array::of(&inputs)?,
        outputs: Array::of(&outputs)?,
        intermediates: Array::of(&[])?,
        temporaries: Array::of(&[])?,
        user_data: ptr::null_mut(),
        builtin_data: ptr::null_mut(),
        options: options.as_ptr().cast(),
        options_size: options.len() as c_int,
        rest: [0; 2],
    };
    let context = TfLiteContext {
        tensors_size: 0,
        execution_plan: 0,
        tensors: ptr::null_mut(),
        kernel: ptr::null_mut(),
        resize_tensor,
        report_error,
        add_tensors,
        delegation: [0; 2],
        recommended_threads: 1,
        external_context,
        unused: [0; 9],
        tensor,
        rest: [0; 6],
    };
    let (output_count, prepared) = (outputs.len(), None);
    let kernel = create(Kernel {
        operator,
        context,
        node,
        tensors,
        output_count,
        options,
        prepared,
        reporter,
    });
    (*kernel).context.kernel = kernel;
    (*kernel).show_tensors();
    (*kernel).node.user_data =
        (*kernel).operator.init(&raw mut (*kernel).context, &(*kernel).options);
    let (owner, place) = (Mutex::new(Owner(kernel)), format!("custom op '{}'", op.name));
    Ok(Callback::handle(move |inputs| {
        owner.lock().run(inputs).map_err(|error| error.within(&place))
    }))
}

impl Kernel {
    fn show_tensors(&mut self) {
        (self.context.tensors, self.context.tensors_size) =
            (self.tensors.as_mut_ptr(), self.tensors.len());
    }
}

impl Owner {
    unsafe fn run(&self, inputs: &[Value]) -> Result<Values> {
        let Owner(kernel) = *self;
        let (context, node) = (&raw mut (*kernel).context, &raw mut (*kernel).node);
        let at = |index: usize| &mut *(*context).tensors.add(index);
        for (index, input) in
            inputs.iter().enumerate().filter(|(index, _)| !at(*index).is_constant())
        {
            at(index).write(input)?;
        }
        let shapes = Some(Vec::from_iter(inputs.iter().map(|input| input.shape().clone())));
        let outputs = inputs.len()..inputs.len() + (*kernel).output_count;
        if (*kernel).prepared != shapes {
            (*kernel).prepared = None;
            (*kernel).operator.prepare(context, node)?;
            outputs.clone().try_for_each(|index| at(index).allocate())?;
            (*kernel).prepared = shapes;
        }
        (*kernel).operator.invoke(context, node)?;
        outputs.map(|index| at(index).read()).collect()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Owner(kernel) = *self;
        // SAFETY: this is the kernel's only owner, and the node's arrays came from `malloc`.
        unsafe {
            let TfLiteNode { inputs, outputs, intermediates, temporaries, user_data, .. } =
                (*kernel).node;
            (*kernel).operator.free(&raw mut (*kernel).context, user_data);
            [inputs, outputs, intermediates, temporaries]
                .into_iter()
                .for_each(|it| Array::free(it));
            delete(kernel);
        }
    }
}

pub(super) unsafe extern "C" fn tensor(
    context: *const TfLiteContext,
    index: c_int,
) -> *mut TfLiteTensor {
    let context = context.as_ref().filter(|it| (index as usize) < it.tensors_size);
    context.map_or(ptr::null_mut(), |it| it.tensors.add(index as usize))
}

/// It takes `dims` over.
pub(super) unsafe extern "C" fn resize_tensor(
    _: *mut TfLiteContext,
    tensor: *mut TfLiteTensor,
    dims: *mut TfLiteIntArray,
) -> TfLiteStatus {
    status(|| {
        let (tensor, shape) = (arg_mut(tensor, "the tensor")?, shape_of(Array::items(dims)));
        if dims != tensor.dims {
            Array::free(dims);
        }
        tensor.reshape(&shape?).and_then(|()| tensor.allocate())
    })
}

/// Rust cannot yet define a variadic function, so the format is reported without its arguments.
pub(super) unsafe extern "C" fn report_error(context: *mut TfLiteContext, format: *const c_char) {
    if let (Some(context), Ok(format)) = (context.as_ref(), text(format, "the message")) {
        (*context.kernel).reporter.report(format);
    }
}

unsafe extern "C" fn add_tensors(
    context: *mut TfLiteContext,
    count: c_int,
    first: *mut c_int,
) -> TfLiteStatus {
    status(|| {
        let kernel = &mut *arg(context, "the context")?.kernel;
        first.as_mut().into_iter().for_each(|first| *first = kernel.tensors.len() as c_int);
        kernel.tensors.extend((0..count).map(|_| TfLiteTensor::blank("")));
        kernel.show_tensors();
        Ok(())
    })
}

extern "C" fn external_context(_: *mut TfLiteContext, _kind: c_int) -> *mut c_void {
    ptr::null_mut()
}
