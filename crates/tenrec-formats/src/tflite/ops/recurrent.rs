//! The fused recurrent layers. They compute in float32 whatever their types, and round their
//! quantized states after each step.

use super::prelude::*;

/// What a cell is given in a step besides its input.
struct Context<'c, 'a> {
    /// The first is the cell's output.
    states: &'c [Wire<'a>],
    weights: &'c [Option<Wire<'a>>],
}

type Step<'s> = Box<dyn for<'c, 'a> Fn(Wire<'a>, Context<'c, 'a>) -> Vec<Wire<'a>> + 's>;

struct Cell<'a> {
    /// The input meets these two for all steps at once, before the loop.
    input_weights: Wire<'a>,
    input_bias: Option<Wire<'a>>,
    /// The inputs of the operator that hold the states.
    states: Vec<usize>,
    weights: Vec<Option<Wire<'a>>>,
    /// From the projected input to the next states.
    step: Step<'a>,
}

fn plus<'a>(x: Wire<'a>, addend: Option<Wire<'a>>) -> Wire<'a> {
    addend.map_or(x, |addend| x + addend)
}

impl<'a> Cell<'a> {
    /// Its inputs from `first` on are the weights, the recurrent weights, the bias and the state.
    fn plain(op: &Operation<'a>, first: usize, activation: Activation) -> Result<Cell<'a>> {
        Ok(Cell {
            input_weights: op.real_weights(first)?,
            input_bias: Some(op.real_weights(first + 2)?),
            states: vec![first + 3],
            weights: vec![Some(op.real_weights(first + 1)?)],
            step: Box::new(move |x, Context { states, weights }| {
                vec![activation.apply(plus(x, weights[0].map(|weights| states[0].dense(weights))))]
            }),
        })
    }

    /// Its inputs from `first` on are four weights, four recurrent weights, three peepholes, four
    /// biases, and the projection with its bias. The gates are input, forget, cell and output.
    /// Without an input gate, that is the complement of the forget gate.
    fn lstm(
        op: &Operation<'a>,
        first: usize,
        states: usize,
        norms: Option<usize>,
    ) -> Result<Cell<'a>> {
        let optional = |input| op.optional(input, Operation::real_weights);
        let gates = usize::from(!op.has(first))..4;
        let joined = |start: usize| -> Result<Wire<'a>> {
            let parts = gates.clone().map(|gate| op.real_weights(start + gate));
            Ok(op.builder.concat(&parts.collect::<Result<Vec<_>>>()?, 0))
        };
        let norms = norms.filter(|&norms| op.has(norms + 1));
        let mut weights =
            vec![Some(joined(first + 4)?), optional(first + 15)?, optional(first + 16)?];
        for (gate, peephole) in [Some(8), Some(9), None, Some(10)].into_iter().enumerate() {
            weights.push(peephole.map_or(Ok(None), |peephole| optional(first + peephole))?);
            // Normalization comes before the bias.
            weights.push(norms.map_or(Ok(None), |norms| optional(norms + gate))?);
            weights.push(norms.map_or(Ok(None), |_| optional(first + 11 + gate))?);
        }
        let limit = |field| -> Result<Activation> {
            let limit = f64::from(op.options.scalar::<f32>(field)?);
            Ok(if limit > 0.0 { Activation::Clamp(-limit, limit) } else { Activation::NONE })
        };
        let intermediate = |at: usize| {
            Quantizer::of(&op.scope.subgraph.tensors[*op.operator.intermediates.get(at)?])
        };
        let lstm = Lstm {
            intermediates: std::array::from_fn(intermediate),
            first_gate: gates.start,
            activation: op.activation(0)?,
            cell_limit: limit(1)?,
            projection_limit: limit(2)?,
        };
        Ok(Cell {
            input_weights: joined(first)?,
            input_bias: norms.is_none().then(|| joined(first + 11)).transpose()?,
            states: vec![states, states + 1],
            weights,
            step: Box::new(move |x, context| lstm.step(x, context)),
        })
    }

    fn project(&self, input: Wire<'a>) -> Wire<'a> {
        plus(input.dense(self.input_weights), self.input_bias)
    }

    fn initial_states(&self, op: &Operation<'a>) -> Result<Vec<Wire<'a>>> {
        self.states.iter().map(|&state| op.real(state)).collect()
    }

    fn keep(&self, op: &Operation<'a>, states: &[Wire<'a>]) -> Result<()> {
        self.states.iter().zip(states).try_for_each(|(&input, &state)| op.update(input, state))
    }

    fn run_once(&self, op: &Operation<'a>) -> Result<()> {
        let context = Context { states: &self.initial_states(op)?, weights: &self.weights };
        let states = (self.step)(self.project(op.real(0)?), context);
        self.keep(op, &states).and(op.set_real(0, states[0]))
    }

    /// The outputs for a whole sequence, in the layout and the order of the input.
    fn run(&self, op: &Operation<'a>, is_time_major: bool, is_backward: bool) -> Result<Wire<'a>> {
        let builder = op.builder;
        let swapped = |x: Wire<'a>| if is_time_major { x } else { x.transpose(&[1, 0, 2]) };
        let turned =
            |x: Wire<'a>| if is_backward { x.binary("ReverseV2", builder.ints(&[0])) } else { x };
        let (sequence, states) =
            (self.project(turned(swapped(op.real(0)?))), self.initial_states(op)?);
        let item = attrs! { "element_dtype" => DType::F32 };
        let list = builder.op("EmptyTensorList", &[builder.int(-1), builder.int(-1)], item.clone());
        let weights = Vec::from_iter(self.weights.iter().flatten().copied());
        let carried = [&[builder.int(0), sequence, list], &states[..], &weights].concat();

        let (condition, body) = (Builder::default(), Builder::default());
        let arguments = Vec::from_iter(carried.iter().map(|wire| condition.argument(wire.dtype)));
        let goes_on = arguments[0].binary("Less", arguments[1].dim(0));
        let condition = condition.function("has_steps".into(), &arguments, &[goes_on])?;
        let arguments = Vec::from_iter(carried.iter().map(|wire| body.argument(wire.dtype)));
        let body = body.function("step".into(), &arguments, &self.advance(op, &arguments)?)?;

        let [condition, body] = [condition, body].map(|it| op.scope.translator.define(it));
        let attrs = attrs! { "cond" => condition, "body" => body };
        let (_, results) = builder.node("StatelessWhile", &carried, attrs);
        builder.check()?;
        self.keep(op, &results[3..])?;
        Ok(swapped(turned(results[2].op("TensorListStack", &[states[0].unary("Shape")], item))))
    }

    /// One turn of the loop, which carries the time, the sequence, the list of outputs, the states
    /// and the weights.
    fn advance<'b>(&self, op: &Operation<'a>, carried: &[Wire<'b>]) -> Result<Vec<Wire<'b>>> {
        let (time, sequence, list) = (carried[0], carried[1], carried[2]);
        let (states, given) = carried[3..].split_at(self.states.len());
        let mut rest = given.iter().copied();
        let weights = Vec::from_iter(self.weights.iter().map(|it| it.and_then(|_| rest.next())));
        let mut states =
            (self.step)(sequence.gather(time, 0, 0), Context { states, weights: &weights });
        for (state, &input) in states.iter_mut().zip(&self.states) {
            if let Some(quantizer) = Quantizer::of(op.input(input)?) {
                *state = quantizer.snap(*state);
            }
        }
        let list = list.binary("TensorListPushBack", states[0]);
        Ok([&[time + 1.0, sequence, list], &states[..], given].concat())
    }
}

#[derive(Clone, Copy)]
struct Lstm<'t> {
    /// For each gate's sum before it is normalized, and for what is projected.
    intermediates: [Option<Quantizer<'t>>; 5],
    first_gate: usize,
    activation: Activation,
    cell_limit: Activation,
    projection_limit: Activation,
}

impl Lstm<'_> {
    fn step<'a>(self, x: Wire<'a>, Context { states, weights }: Context<'_, 'a>) -> Vec<Wire<'a>> {
        let (recurrent, projection, projection_bias) = (weights[0], weights[1], weights[2]);
        let sums = plus(x, recurrent.map(|weights| states[0].dense(weights)));
        let attrs = attrs! { "num_split" => 4 - self.first_gate };
        let sums: [_; 4] = x.builder.outputs("Split", &[x.builder.int(-1), sums], attrs);
        let snapped = |at: usize, x| self.intermediates[at].map_or(x, |it| it.snap(x));
        let gate = |gate: usize, cell: Wire<'a>| {
            let [peephole, norm, bias] = [3, 4, 5].map(|at| weights[at + 3 * gate]);
            let sum = plus(sums[gate - self.first_gate], peephole.map(|weights| weights * cell));
            plus(norm.map_or(sum, |norm| normalized(snapped(gate, sum)) * norm), bias)
        };
        let forget = gate(1, states[1]).unary("Sigmoid");
        let admit = match self.first_gate {
            0 => gate(0, states[1]).unary("Sigmoid"),
            _ => forget.unary("Neg") + 1.0,
        };
        let candidate = self.activation.apply(gate(2, states[1]));
        let cell = self.cell_limit.apply(forget * states[1] + admit * candidate);
        let output = gate(3, cell).unary("Sigmoid") * self.activation.apply(cell);
        let project = |weights| {
            self.projection_limit.apply(plus(snapped(4, output).dense(weights), projection_bias))
        };
        vec![projection.map_or(output, project), cell]
    }
}

fn normalized(x: Wire<'_>) -> Wire<'_> {
    let centred = x - x.reduce_rows("Mean");
    centred * ((centred * centred).reduce_rows("Mean") + 1e-8).unary("Rsqrt")
}

pub(super) fn rnn(op: &Operation<'_>) -> Result<()> {
    Cell::plain(op, 1, op.activation(0)?)?.run_once(op)
}

pub(super) fn sequence_rnn(op: &Operation<'_>) -> Result<()> {
    op.set_real(0, Cell::plain(op, 1, op.activation(1)?)?.run(op, op.options.flag(0)?, false)?)
}

pub(super) fn bidirectional_rnn(op: &Operation<'_>) -> Result<()> {
    let cells = [Cell::plain(op, 1, op.activation(1)?)?, Cell::plain(op, 5, op.activation(1)?)?];
    both_ways(op, cells, op.options.flag(0)?, op.options.flag(2)?, 9)
}

pub(super) fn lstm(op: &Operation<'_>) -> Result<()> {
    if !op.options.flag(3)? {
        return Cell::lstm(op, 1, 18, Some(20))?.run_once(op);
    }
    // The basic kernel has one matrix for everything, and its states are inputs and outputs.
    let joined = op.builder.concat(&[op.real(0)?, op.real(1)?], -1);
    let sums = joined.dense(op.real_weights(2)?) + op.real_weights(3)?;
    let [admit, candidate, forget, emit] =
        op.builder.outputs("Split", &[op.builder.int(-1), sums], attrs! { "num_split" => 4 });
    let cell =
        admit.unary("Sigmoid") * candidate.unary("Tanh") + forget.unary("Sigmoid") * op.real(4)?;
    op.set_all(
        &[emit.unary("Sigmoid") * cell.unary("Tanh"), cell, joined, sums],
        Operation::set_real,
    )
}

pub(super) fn sequence_lstm(op: &Operation<'_>) -> Result<()> {
    ensure!(!op.options.flag(5)?, Unimplemented, "Tenrec lacks diagonal recurrent weights");
    op.set_real(0, Cell::lstm(op, 1, 18, Some(20))?.run(op, op.options.flag(3)?, false)?)
}

pub(super) fn bidirectional_lstm(op: &Operation<'_>) -> Result<()> {
    let cells = [Cell::lstm(op, 1, 35, None)?, Cell::lstm(op, 18, 37, None)?];
    both_ways(op, cells, op.options.scalar_or(4, 1u8)? != 0, op.options.flag(3)?, 39)
}

fn both_ways<'a>(
    op: &Operation<'a>,
    [forward, backward]: [Cell<'a>; 2],
    is_time_major: bool,
    merges: bool,
    auxiliary: usize,
) -> Result<()> {
    let has_auxiliary = op.input(auxiliary).is_ok_and(|input| !input.shape.contains(&0));
    ensure!(!has_auxiliary, Unimplemented, "Tenrec lacks its auxiliary input");
    let outputs = [forward.run(op, is_time_major, false)?, backward.run(op, is_time_major, true)?];
    match merges {
        true => op.set_real(0, op.builder.concat(&outputs, -1)),
        false => op.set_all(&outputs, Operation::set_real),
    }
}

/// Each filter remembers its last responses, and weighs them by their age.
pub(super) fn svdf(op: &Operation<'_>) -> Result<()> {
    let (builder, by_age) = (op.builder, op.real_weights(2)?);
    let responses = op.real(0)?.dense(op.real_weights(1)?).expand(-1);
    let any = builder.ints(&[-1]);
    let memory = op.real(4)?.reshape_to(builder.concat(&[any, by_age.unary("Shape")], 0));
    let memory = builder.concat(&[memory.slice(1, i32::MAX), responses], -1);
    op.update(4, memory.reshape_to(op.real(4)?.unary("Shape")))?;
    let rank = op.options.int(0)?;
    let units = builder.concat(&[memory.unary("Shape").slice(0, 1), builder.ints(&[-1, rank])], 0);
    let sums = (memory * by_age).reduce_rows("Sum").reshape_to(units).reduce_rows("Sum").at(0);
    op.set_activated(0, plus(sums, op.optional(3, Operation::real_weights)?), op.activation(1)?)
}
