//! Recurrent layers. The products with the input are computed for all steps before the loop.

use tenrec_core::{Result, Shape, Value, bail, ensure, err};
use tenrec_ops::attrs;

use super::activation::zero_hidden;
use super::convolution::Window;
use super::dense::matmul;
use crate::Version;
use crate::call::Call;
use crate::definition::{Definition, branching};
use crate::layer::Layer;
use crate::scan::Scan;
use crate::tensor::Tensor;
use crate::weights::Weight;

const ARGUMENTS: &str = "inputs|sequences initial_state mask";
/// TensorFlow.js repeats the settings of the cell, such as `cells`, among those of its `RNN`.
const SETTINGS: &str = "return_sequences return_state go_backwards stateful time_major \
    zero_output_for_mask units|filters activation recurrent_activation use_bias=true reset_after \
    kernel_size strides=1 padding data_format dilation_rate=1 cells";

pub(super) const LAYERS: &[Definition] = &[
    branching("SimpleRNN GRU LSTM ConvLSTM1D=LSTM ConvLSTM2D=LSTM ConvLSTM3D=LSTM", SETTINGS, rnn)
        .arguments(ARGUMENTS)
        .weights("cell/kernel cell/recurrent_kernel cell/bias?use_bias")
        .parts("activation"),
    branching("RNN", SETTINGS, rnn).arguments(ARGUMENTS).parts("cell"),
    branching("SimpleRNNCell=SimpleRNN GRUCell=GRU LSTMCell=LSTM", SETTINGS, lone_cell)
        .arguments("inputs|sequence states")
        .weights("kernel recurrent_kernel bias?use_bias"),
    branching("StackedRNNCells", "", |_| bail!(Unimplemented, "it runs only inside an RNN"))
        .parts("cells"),
    branching("Bidirectional", "merge_mode", bidirectional)
        .arguments(ARGUMENTS)
        .parts("layer=forward_layer backward_layer"),
];

/// One step, as a streaming model takes it. Gives the output, and then the new states.
fn lone_cell(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let (cell, states) = (Cell::new(cx)?, cx.get("states").tensors()?);
    ensure!(states.len() == cell.state_count(), "it needs {} states", cell.state_count());
    let projected = cell.project(cx.input()?.expand(0))?.squeeze(&[0]);
    let weights = cell.step_weights().into_iter().map(|it| it.read(it.handle(cx.graph)));
    let next = cell.step(projected, &Vec::from_iter(weights), &states)?;
    Ok([&next[..1], &next].concat())
}

/// Keras 3.16 uses a mask in a recurrent layer, but does not hand it on.
pub(super) fn passes_mask(cx: Call<'_>) -> bool {
    !cx.version().since(16)
}

/// The sequence with its mask, and the initial states, which Keras 2 appends to the inputs.
fn inputs(cx: Call<'_>) -> Result<(Tensor<'_>, Vec<Tensor<'_>>)> {
    let mut states = cx.inputs()?;
    let sequence = states.remove(0).masked(cx.mask()?);
    Ok((sequence, if states.is_empty() { cx.get("initial_state").tensors()? } else { states }))
}

fn rnn(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let (x, states) = inputs(cx)?;
    run(cx, x, &states, cx.is("zero_output_for_mask"))
}

/// The output and, if the layer returns them, the last states.
fn run<'a>(
    cx: Call<'a>,
    x: Tensor<'a>,
    initial: &[Tensor<'a>],
    zeroes_masked: bool,
) -> Result<Vec<Tensor<'a>>> {
    let (is_channels_first, time) = (cx.is_channels_first()?, i64::from(!cx.is("time_major")));
    let swap = |x: Tensor<'a>, from, to| if is_channels_first { x.move_axis(from, to) } else { x };
    let in_order = |x: Tensor<'a>| match cx.is("go_backwards") {
        true => x.move_axis(time, 0).reverse(&[0]),
        false => x.move_axis(time, 0),
    };
    // Given initial states, Keras 3 overlooks a mask that the call does not name.
    let sees_mask = initial.is_empty() || !cx.version().is_3() || cx.is("mask");
    let mask = x.mask().filter(|_| sees_mask).map(in_order);
    let mut y = in_order(swap(x.cast(cx.dtype()), 2, -1));
    let cells = match cx.layer.part("cell") {
        Ok(stack) if stack.class == "StackedRNNCells" => &stack.parts[..],
        cell => std::slice::from_ref(cell.unwrap_or(cx.layer)),
    };
    let mut given = initial.iter().map(|&state| swap(state.cast(cx.dtype()), 1, -1));
    let (mut states, mut updates) = (Vec::new(), Vec::new());
    for (position, layer) in cells.iter().enumerate() {
        let cell = Cell::new(Call { layer, ..cx })?;
        let projected = cell.project(y)?;
        let (mut first, mut kept) = (Vec::new(), Vec::new());
        for _ in 0..cell.state_count() {
            let sizes = cell.state_sizes(projected)?;
            let variable = cx.is("stateful").then(|| state_variable(cx, &sizes)).transpose()?;
            let own = || variable.map_or_else(|| cx.graph.zeros(cx.dtype(), &sizes), |it| it.1);
            first.push(given.next().unwrap_or_else(own));
            kept.extend(variable);
        }
        let has_history = cx.is("return_sequences") || position + 1 < cells.len();
        let results = cell.scan(projected, mask, &first, has_history, zeroes_masked)?;
        updates.extend(
            kept.iter().zip(&results[1..]).map(|((at, _), &x)| at.op("AssignVariableOp", &[x])),
        );
        states.extend(results[1..].iter().map(|&state| swap(state, -1, 1)));
        y = results[0];
    }
    let count = states.len();
    ensure!(initial.is_empty() || initial.len() == count, "it needs {count} initial states");
    let y = match cx.is("return_sequences") {
        true => swap(y.move_axis(0, time), -1, 2)
            .after(&updates)
            .masked(x.mask().filter(|_| passes_mask(cx))),
        false => swap(y, -1, 1).after(&updates),
    };
    states.retain(|_| cx.is("return_state"));
    Ok([vec![y], states].concat())
}

/// The handle and the value of a state that lasts from run to run.
fn state_variable<'a>(cx: Call<'a>, sizes: &[Tensor<'a>]) -> Result<(Tensor<'a>, Tensor<'a>)> {
    let dims: Option<Vec<_>> = sizes.iter().map(|size| size.known_int()).collect();
    let dims = dims.ok_or_else(|| err!("it is stateful, so its batch must have a fixed size"))?;
    let zeros = Value::zeros(cx.dtype(), Shape::from_i64s(&dims)?)?;
    let handle = cx.graph.variable(&format!("{}/state", cx.layer.path), zeros, false);
    Ok((handle, handle.op_with("ReadVariableOp", &[], attrs! { "dtype" => cx.dtype() })))
}

struct Cell<'a> {
    cx: Call<'a>,
    /// What precedes the names of its weights.
    folder: &'static str,
    /// Only a convolutional cell has one.
    window: Option<Window>,
}

impl<'a> Cell<'a> {
    fn new(cx: Call<'a>) -> Result<Cell<'a>> {
        let Layer { class, variant, .. } = cx.layer;
        ensure!(matches!(*variant, "SimpleRNN" | "GRU" | "LSTM"), "a {class} is no recurrent cell");
        let rank = class.chars().find_map(|letter| letter.to_digit(10));
        let window = rank.map(|rank| Window::of(cx, rank as usize)).transpose()?;
        Ok(Cell { cx, folder: if class.ends_with("Cell") { "" } else { "cell/" }, window })
    }

    fn name(&self, weight: &str) -> String {
        format!("{}{weight}", self.folder)
    }

    /// Whether the product with the state has a bias too, which is the second row of the weight.
    fn resets_after(&self) -> bool {
        self.cx.variant() == "GRU" && self.cx.is("reset_after")
    }

    fn state_count(&self) -> usize {
        1 + usize::from(self.cx.variant() == "LSTM")
    }

    /// Those that [`step`](Self::step) takes.
    fn step_weights(&self) -> Vec<&'a Weight> {
        let names = &["recurrent_kernel", "bias"][..1 + usize::from(self.resets_after())];
        names.iter().filter_map(|name| self.cx.layer.weight(&self.name(name))).collect()
    }

    /// What each step of `x` adds to the gates.
    fn project(&self, x: Tensor<'a>) -> Result<Tensor<'a>> {
        let kernel = self.cx.weight(&self.name("kernel"))?;
        let steps = x.merge_axes(0);
        let y = self
            .window
            .as_ref()
            .map_or_else(|| matmul(steps, kernel), |it| it.convolve(steps, kernel));
        let bias = self.cx.optional(&self.name("bias"));
        let y = bias.map_or(y, |bias| y + if self.resets_after() { bias.pick(0, 0) } else { bias });
        Ok(y.regroup(0, 1, &[x.size(0), x.size(1)]))
    }

    fn state_sizes(&self, projected: Tensor<'a>) -> Result<Vec<Tensor<'a>>> {
        let sizes = (1..projected.rank() - 1).map(|axis| projected.size(axis));
        Ok(sizes.chain([self.cx.graph.int(self.cx.get("units").count()?)]).collect())
    }

    /// Gives the output, or with `has_history` that of each step, and then the last states.
    fn scan(
        &self,
        projected: Tensor<'a>,
        mask: Option<Tensor<'a>>,
        initial: &[Tensor<'a>],
        has_history: bool,
        zeroes_masked: bool,
    ) -> Result<Vec<Tensor<'a>>> {
        let weights = self.step_weights();
        let mask = mask.map(|mask| mask.expand_to(projected.rank(), -1));
        let sequences = &[&[projected], mask.as_slice()].concat();
        // Under a mask the output is not always the first state, so it is one more.
        let output = mask.map(|_| initial[0].map("ZerosLike"));
        let states = &[output.as_slice(), initial].concat();
        let scan = Scan { sequences, weights: &weights, states, has_history };
        let (history, mut last) = scan.run(&|items, weights, states| {
            let Some(&mask) = items.get(1) else { return self.step(items[0], weights, states) };
            let next = self.step(items[0], weights, &states[1..])?;
            let output = match zeroes_masked {
                true => zero_hidden(next[0], Some(mask)),
                false => mask.select(next[0], states[0]),
            };
            let kept = next.iter().zip(&states[1..]).map(|(&new, &old)| mask.select(new, old));
            Ok([output].into_iter().chain(kept).collect())
        })?;
        let output = if mask.is_some() { last.remove(0) } else { last[0] };
        Ok([vec![history.unwrap_or(output)], last].concat())
    }

    fn step<'b>(
        &self,
        x: Tensor<'b>,
        weights: &[Tensor<'b>],
        states: &[Tensor<'b>],
    ) -> Result<Vec<Tensor<'b>>> {
        let weight = |index: usize| weights.get(index).map(|weight| weight.cast(x.dtype()));
        let (cx, h) = (self.cx, states[0]);
        let kernel = weight(0).ok_or_else(|| err!("it has no recurrent kernel"))?;
        let activation = |x| cx.activate("activation", x);
        let gate = |x| cx.activate("recurrent_activation", x);
        let product = || match &self.window {
            Some(window) => Window::plain(window.strides.len(), true).convolve(h, kernel),
            None => matmul(h, kernel),
        };
        Ok(match cx.variant() {
            "LSTM" => {
                let [input, forget, candidate, output] = (product() + x).split();
                let c = gate(forget)? * states[1] + gate(input)? * activation(candidate)?;
                vec![gate(output)? * activation(c)?, c]
            }
            "GRU" => {
                let [update, reset, candidate] = x.split();
                let (update, recalled) = if self.resets_after() {
                    let y = product();
                    let [z, r, recalled] = weight(1).map_or(y, |bias| y + bias.pick(0, 1)).split();
                    (gate(update + z)?, gate(reset + r)? * recalled)
                } else {
                    let gates = 2 * cx.get("units").count()?;
                    let [z, r] = matmul(h, kernel.slice(1, 0, Some(gates))).split();
                    (gate(update + z)?, matmul(gate(reset + r)? * h, kernel.slice(1, gates, None)))
                };
                vec![update * h + (x.like(1.0) - update) * activation(candidate + recalled)?]
            }
            _ => vec![activation(product() + x)?],
        })
    }
}

fn bidirectional(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let (x, initial) = inputs(cx)?;
    let (for_forward, for_backward) = initial.split_at(initial.len() / 2);
    let [forward, backward] = ["layer", "backward_layer"].map(|role| cx.layer.part(role));
    let (forward, backward) = (Call { layer: forward?, ..cx }, Call { layer: backward?, ..cx });
    let is_sequence = forward.is("return_sequences");
    let zeroes_masked = is_sequence && cx.version() != Version::TensorFlowJs;
    let mut ahead = run(forward, x, for_forward, zeroes_masked)?;
    let mut back = run(backward, x, for_backward, zeroes_masked)?;
    let (a, b) = (ahead.remove(0), back.remove(0));
    let b = if is_sequence { b.reverse(&[i64::from(!forward.is("time_major"))]) } else { b };
    let mode = cx.get("merge_mode").given().map(|it| it.choice(&["concat", "sum", "mul", "ave"]));
    let merged = match mode.transpose()? {
        None => vec![a, b],
        Some(0) => vec![cx.graph.concat(&[a, b], -1)],
        Some(1) => vec![a + b],
        Some(2) => vec![a * b],
        Some(_) => vec![(a + b) / 2.0],
    };
    Ok(merged.into_iter().map(|y| y.masked(a.mask())).chain(ahead).chain(back).collect())
}
