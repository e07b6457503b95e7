//! How an `XlaCallModule` calls its module's `main`.

use std::collections::BTreeSet;

use tenrec_core::{DType, Error, PartialShape, Result, ensure};
use tenrec_graph::Function;
use tenrec_graph::formula::{Builder, Wire};
use tenrec_ops::{AttrValue, Call, attrs};

use crate::bytecode::Module;
use crate::ops::Stacks;
use crate::outline::Outline;
use crate::sizes;
use crate::tensor::Tensor;
use crate::translator::Translator;

/// Before these, a module was not promised to stay readable.
const CONVENTIONS: std::ops::RangeInclusive<i64> = 4..=10;

pub enum Refusal {
    Lacking(BTreeSet<String>),
    Failure(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal::Failure(error)
    }
}

impl Refusal {
    /// A function like the module's, whose nodes make the compiler refuse it.
    pub fn stand_in(self, name: &str, call: &Call) -> Result<Function> {
        let builder = Builder::default();
        let arguments = Vec::from_iter(call.inputs.iter().map(|port| builder.argument(port.dtype)));
        match self {
            Refusal::Lacking(ops) => {
                ops.iter().for_each(|op| _ = builder.unchecked(op, &[], attrs! {}, &[]))
            }
            Refusal::Failure(error) => {
                let attrs = attrs! { "version" => 0, "module" => AttrValue::Unreadable(error) };
                builder.unchecked(call.op.name, &[], attrs, &[]);
            }
        }
        let effects = Vec::from_iter(arguments.len()..builder.next_id());
        let empty = |dtype| builder.constant(tenrec_core::Value::zeros(dtype, [0]));
        let results = Vec::from_iter(call.outputs.iter().map(|port| empty(port.dtype)));
        Ok(Function { effects, ..builder.function(name.into(), &arguments, &results)? })
    }
}

/// The function called `name`, and those of its branches and loops.
pub fn translate(name: &str, call: &Call) -> Result<Vec<Function>, Refusal> {
    check_convention(call)?;
    let module = Module::read(call.attrs.bytes("module")?)?;
    let once = |unused_stacks: BTreeSet<usize>| {
        let builder = Builder::sharing();
        let mut translator = Translator::new(name, call, &module, &builder);
        translator.stacks = Stacks::new(unused_stacks);
        let main = main(&mut translator);
        if !translator.lacking.is_empty() {
            return Err(Refusal::Lacking(translator.lacking));
        }
        translator.functions.push(Function { name: name.into(), ..main? });
        Ok((translator.functions, translator.stacks.unused()))
    };
    match once(BTreeSet::new())? {
        (functions, unused_stacks) if unused_stacks.is_empty() => Ok(functions),
        (_, unused_stacks) => Ok(once(unused_stacks)?.0),
    }
}

fn check_convention(call: &Call) -> Result<()> {
    let (version, first, last) =
        (call.attrs.int("version")?, CONVENTIONS.start(), CONVENTIONS.end());
    ensure!(
        CONVENTIONS.contains(&version) && call.attrs.strs("dim_args_spec")?.is_empty(),
        Unimplemented,
        "it has version {version} of the calling convention, and Tenrec knows {first} to {last}"
    );
    Ok(())
}

fn main(translator: &mut Translator<'_>) -> Result<Function> {
    let (call, module, builder) = (translator.call, translator.module, translator.builder);
    let main = module.function("main")?;
    let arguments = Vec::from_iter(call.inputs.iter().map(|port| builder.argument(port.dtype)));
    let (platforms, mut given) = (call.attrs.strs("platforms")?, arguments.iter().copied());
    let mut inputs = Vec::new();
    for (position, &value) in main.arguments.iter().enumerate() {
        let declared = module.type_of(value)?;
        let input = if position == 0 && platforms.len() > 1 {
            // The code for a CPU has the fewest calls of libraries that only one device has.
            let index = platforms.iter().position(|&name| name == "CPU").unwrap_or(0);
            sizes::scalar(builder, declared.dtype, index as i64)
        } else if declared.is_token {
            sizes::scalar(builder, DType::Bool, 0)
        } else {
            let Some(argument) = given.next().filter(|it| it.dtype == declared.dtype) else {
                return Err(mismatch("arguments", "Tin"));
            };
            // A wrong shape might else be broadcast without a word.
            let shape = PartialShape::from_iter(declared.dims.iter().copied());
            let check = builder.node("EnsureShape", &[argument], attrs! { "shape" => shape }).0;
            translator.effects.push(check);
            argument
        };
        inputs.push(Tensor::new(input, declared.dims));
    }
    given.next().map_or(Ok(()), |_| Err(mismatch("arguments", "Tin")))?;
    let mut results: Vec<Wire<'_>> = Vec::new();
    for (tensor, &value) in translator.run(main, inputs)?.iter().zip(&main.results) {
        let is_token = module.type_of(value).is_ok_and(|declared| declared.is_token);
        results.extend((!is_token).then(|| tensor.whole()));
    }
    builder.check()?;
    if !results.iter().map(|it| it.dtype).eq(call.outputs.iter().map(|port| port.dtype)) {
        return Err(mismatch("results", "Tout"));
    }
    let effects = std::mem::take(&mut translator.effects);
    translator.function(&Outline { arguments, results, effects, ..Outline::default() }, &[])
}

fn mismatch(what: &str, attr: &str) -> Error {
    tenrec_core::err!("the {what} of its function 'main' are not those of attr '{attr}'")
}
