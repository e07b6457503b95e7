//! Layers that are made of others.

use tenrec_core::{Result, bail, ensure, err};

use crate::call::Call;
use crate::definition::{Definition, branching, layer};
use crate::tensor::Tensor;
use crate::wiring::Source;

pub(super) const LAYERS: &[Definition] = &[
    branching("Sequential Pipeline", "", sequential).parts("layers"),
    branching("Functional Model=Functional", "input_layers output_layers", functional)
        .parts("layers"),
    branching("InputLayer", "*", |cx| cx.inputs()),
    layer("TimeDistributed", "", time_distributed).parts("layer"),
    // Training keeps the kernel of the inner layer normalized.
    layer("SpectralNormalization", "power_iterations", |cx| inner(cx, &cx.inputs()?))
        .weights("!vector_u *")
        .parts("layer"),
];

fn sequential(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let mut layers = cx.layer.parts.iter().filter(|layer| layer.class != "InputLayer");
    layers.try_fold(masked_inputs(cx)?, |x, layer| layer.apply(cx.graph, &x, cx.is_training))
}

fn masked_inputs(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let inputs = cx.inputs()?.into_iter().enumerate();
    inputs.map(|(position, x)| Ok(x.masked(cx.mask_of(position, x)?))).collect()
}

fn functional(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let Some(wiring) = &cx.layer.wiring else { bail!("its layers are not connected") };
    let (inputs, mut results) = (masked_inputs(cx)?, vec![Vec::new(); wiring.steps.len()]);
    let (wanted, given) = (wiring.inputs.len(), inputs.len());
    ensure!(wanted == given, "it takes {wanted} inputs, but gets {given}");
    for ((_, source), x) in wiring.inputs.iter().zip(inputs) {
        let declared = cx.layer.parts[wiring.steps[source.step].layer].policy.compute;
        results[source.step] = vec![declared.map_or(x, |dtype| x.cast(dtype))];
    }
    for &index in &wiring.order {
        let step = &wiring.steps[index];
        let tensors = step.tensors.iter().map(|source| result(&results, source));
        let (tensors, layer) = (tensors.collect::<Result<Vec<_>>>()?, &cx.layer.parts[step.layer]);
        results[index] = layer.call(cx.graph, &step.arguments, &tensors, cx.is_training)?;
    }
    wiring.outputs.iter().map(|(_, source)| result(&results, source)).collect()
}

fn result<'a>(
    results: &[Vec<Tensor<'a>>],
    &Source { step, output }: &Source,
) -> Result<Tensor<'a>> {
    results[step].get(output).copied().ok_or_else(|| err!("a layer has no output {output}"))
}

fn inner<'a>(cx: Call<'a>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
    match cx.layer.part("layer")?.apply(cx.graph, inputs, cx.is_training)?[..] {
        [only] => Ok(only),
        _ => bail!(Unimplemented, "the layer in it has several outputs"),
    }
}

/// The steps become more of the batch.
fn time_distributed(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (inputs, mask) = (cx.inputs()?, cx.mask()?);
    let inner_mask = mask.filter(|mask| mask.rank() > 2).map(|mask| mask.merge_axes(0));
    let y = inner(cx, &Vec::from_iter(inputs.iter().map(|x| x.merge_axes(0).masked(inner_mask))))?;
    let steps = [inputs[0].size(0), inputs[0].size(1)];
    let mask = match cx.version().is_3() {
        true => mask.filter(|_| super::recurrent::passes_mask(cx)),
        false => y.mask().map(|own| own.regroup(0, 1, &steps)).or_else(|| {
            mask.map(|mask| mask.reduce("Any", &Vec::from_iter(2..mask.rank()), false))
        }),
    };
    Ok(y.regroup(0, 1, &steps).masked(mask))
}
