//! SGD with momentum, Adam and AdamW, with Keras's formulas and defaults.

use std::collections::BTreeMap;

use tenrec_core::{DType, Result, Value, ensure};

use super::as_one_step;
use crate::{Op, Tape, Tensor, Variable};

/// The settings of gradient descent.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sgd {
    learning_rate: f64,
    momentum: f64,
    nesterov: bool,
}

impl Sgd {
    /// Without momentum.
    pub fn new(learning_rate: f64) -> Sgd {
        Sgd { learning_rate, momentum: 0.0, nesterov: false }
    }

    /// How much of the last step is carried into the next, from 0 to 1.
    pub fn momentum(self, momentum: f64) -> Sgd {
        Sgd { momentum, ..self }
    }

    /// Whether the momentum is Nesterov's.
    pub fn nesterov(self, nesterov: bool) -> Sgd {
        Sgd { nesterov, ..self }
    }

    /// Makes the optimizer for `variables`, whose names also name its state in checkpoints.
    pub fn build<'a>(
        self,
        variables: impl IntoIterator<Item = (impl Into<String>, &'a Variable)>,
    ) -> Result<Optimizer> {
        let momentum = self.momentum;
        ensure!(
            (0.0..=1.0).contains(&momentum),
            "the momentum must be from 0 to 1, not {momentum}"
        );
        Optimizer::new(Rule::Sgd(self), self.learning_rate, named(variables))
    }
}

/// The settings of Adam, or with a [weight decay](Self::weight_decay) of AdamW.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Adam {
    learning_rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl Adam {
    /// With betas of 0.9 and 0.999, an epsilon of 1e-7, and no weight decay.
    pub fn new(learning_rate: f64) -> Adam {
        Adam { learning_rate, betas: [0.9, 0.999], epsilon: 1e-7, weight_decay: 0.0 }
    }

    /// How slowly the averages of the gradient and of its square move.
    pub fn betas(self, first: f64, second: f64) -> Adam {
        Adam { betas: [first, second], ..self }
    }

    /// What is added to the root of the second average before dividing by it.
    pub fn epsilon(self, epsilon: f64) -> Adam {
        Adam { epsilon, ..self }
    }

    /// Makes it AdamW: each step first shrinks the weights by this times the learning rate.
    /// Keras's `AdamW` has 0.004.
    pub fn weight_decay(self, weight_decay: f64) -> Adam {
        Adam { weight_decay, ..self }
    }

    /// Makes the optimizer for `variables`, whose names also name its state in checkpoints.
    pub fn build<'a>(
        self,
        variables: impl IntoIterator<Item = (impl Into<String>, &'a Variable)>,
    ) -> Result<Optimizer> {
        for beta in self.betas {
            ensure!((0.0..1.0).contains(&beta), "a beta must be from 0 to below 1, not {beta}");
        }
        check_amount("epsilon", self.epsilon)?;
        check_amount("the weight decay", self.weight_decay)?;
        Optimizer::new(Rule::Adam(self), self.learning_rate, named(variables))
    }
}

fn check_amount(what: &str, amount: f64) -> Result<()> {
    ensure!(amount.is_finite() && amount >= 0.0, "{what} must be 0 or more, not {amount}");
    Ok(())
}

pub(super) fn named<'a>(
    variables: impl IntoIterator<Item = (impl Into<String>, &'a Variable)>,
) -> Vec<(String, Variable)> {
    variables.into_iter().map(|(name, variable)| (name.into(), variable.clone())).collect()
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Sgd(Sgd),
    Adam(Adam),
}

impl Rule {
    /// The names of what it keeps for each variable.
    fn slots(self) -> &'static [&'static str] {
        match self {
            Rule::Sgd(Sgd { momentum: 0.0, .. }) => &[],
            Rule::Sgd(_) => &["momentum"],
            Rule::Adam(_) => &["momentum", "velocity"],
        }
    }

    /// The numbers that [`update`](Self::update) needs in step number `step`, counted from 1.
    fn numbers(self, rate: f64, step: i64) -> Vec<f64> {
        match self {
            Rule::Sgd(sgd) => vec![rate, sgd.momentum],
            Rule::Adam(Adam { betas, epsilon, weight_decay, .. }) => {
                let [first, second] = betas.map(|beta| libm::pow(beta, step as f64));
                vec![first, second, rate, betas[0], betas[1], epsilon, weight_decay * rate]
            }
        }
    }

    fn update(self, weight: &Weight, gradient: &Tensor, numbers: &[Tensor]) -> Result<()> {
        let Weight { variable, slots, .. } = weight;
        let dtype = working_type(variable.dtype);
        if dtype == variable.dtype {
            return self.apply(variable, slots, gradient, numbers);
        }
        let wide = Variable::new(&variable.read()?.cast(dtype)?)?;
        self.apply(&wide, slots, &gradient.cast(dtype)?, numbers)?;
        variable.assign(&wide.read()?.cast(variable.dtype)?)
    }

    fn apply(
        self,
        variable: &Variable,
        slots: &[Variable],
        gradient: &Tensor,
        numbers: &[Tensor],
    ) -> Result<()> {
        let op = |name| Op::new(name).input(variable.handle());
        let descend = |rate, by| op("ResourceApplyGradientDescent").inputs([rate, by]);
        let slots = slots.iter().map(Variable::handle);
        let update = match self {
            Rule::Sgd(Sgd { momentum: 0.0, .. }) => descend(&numbers[0], gradient),
            Rule::Sgd(sgd) => op("ResourceApplyKerasMomentum")
                .attr("use_nesterov", sgd.nesterov)
                .inputs(slots.chain([&numbers[0], gradient, &numbers[1]])),
            Rule::Adam(adam) => {
                if adam.weight_decay > 0.0 {
                    let decay = op("ResourceApplyGradientDescent").input(&numbers[6]);
                    decay.owned_input(variable.read()?).run()?;
                }
                op("ResourceApplyAdam").inputs(slots.chain(&numbers[..6]).chain([gradient]))
            }
        };
        update.run().map(drop)
    }
}

/// The type in which an update is computed and its state kept. In bfloat16 a beta of 0.999 is 1,
/// and in float16 the square of a small gradient is 0.
fn working_type(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

#[derive(Debug)]
struct Weight {
    name: String,
    variable: Variable,
    shape: Vec<usize>,
    slots: Vec<Variable>,
}

/// Updates variables from their gradients. [`Sgd`] and [`Adam`] make one.
#[derive(Debug)]
pub struct Optimizer {
    rule: Rule,
    weights: Vec<Weight>,
    learning_rate: Variable,
    steps: Variable,
}

impl Optimizer {
    fn new(rule: Rule, rate: f64, variables: Vec<(String, Variable)>) -> Result<Optimizer> {
        ensure!(!variables.is_empty(), "an optimizer needs at least one variable");
        check_amount("the learning rate", rate)?;
        let mut weights: Vec<Weight> = Vec::new();
        for (name, variable) in variables {
            let content = variable.read()?;
            let (dtype, shape) = (content.dtype(), content.shape()?);
            ensure!(dtype.is_float(), "variable '{name}' is {dtype}, which cannot be trained");
            for other in &weights {
                ensure!(other.name != name, "two variables are called '{name}'");
                let is_same = other
                    .variable
                    .handle()
                    .handle
                    .peek()
                    .is_some_and(|handle| Some(handle) == variable.handle().handle.peek());
                ensure!(!is_same, "'{}' and '{name}' are the same variable", other.name);
            }
            let zeros = || Op::new("ZerosLike").input(&content).run_one();
            let slot = |_| match working_type(dtype) {
                wide if wide != dtype => Variable::new(&zeros()?.cast(wide)?),
                _ => Variable::new(&zeros()?),
            };
            let slots = rule.slots().iter().map(slot).collect::<Result<_>>()?;
            weights.push(Weight { name, variable, shape, slots });
        }
        let learning_rate = Variable::on_host(Value::scalar(rate)?)?;
        Ok(Optimizer {
            rule,
            weights,
            learning_rate,
            steps: Variable::on_host(Value::scalar(0i64)?)?,
        })
    }

    /// Takes one step: records `loss`, and [applies](Self::apply) its gradients. Returns the loss,
    /// which stays on its device until it is read.
    pub fn minimize(&mut self, loss: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let contexts = Vec::from_iter(self.variables().map(|it| it.handle.context.clone()));
        as_one_step(contexts, || {
            let mut tape = Tape::watching(self.variables());
            let loss = tape.record(loss)?;
            let gradients = tape.gradients(&loss, self.variables())?;
            drop(tape);
            self.apply(&gradients).map(|()| loss)
        })
    }

    /// Takes one step, with a gradient for each of the [variables](Self::variables). One whose
    /// gradient is `None` is left alone. If a gradient does not fit, nothing changes.
    pub fn apply(&mut self, gradients: &[Option<Tensor>]) -> Result<()> {
        let (wanted, given) = (self.weights.len(), gradients.len());
        ensure!(wanted == given, "there are {given} gradients for {wanted} variables");
        let pairs = self.weights.iter().zip(gradients);
        let pairs = Vec::from_iter(pairs.filter_map(|(weight, x)| Some((weight, x.as_ref()?))));
        ensure!(
            !pairs.is_empty(),
            "no variable has a gradient: was the loss computed from them while recording?"
        );
        for (Weight { name, variable, shape, .. }, gradient) in &pairs {
            let (ours, theirs) = ((variable.dtype, shape), (gradient.dtype(), &gradient.shape()?));
            ensure!(
                ours == theirs,
                "variable '{name}' is {}{shape:?}, but its gradient is {}{:?}",
                ours.0,
                theirs.0,
                theirs.1
            );
        }
        // An update runs in its variable's context, and only for want of one in its gradient's.
        let contexts = pairs.iter().flat_map(|(weight, gradient)| {
            let own = &weight.variable.handle.context;
            [own.clone(), own.clone().or_else(|| gradient.context.clone())]
        });
        as_one_step(contexts, || self.update(&pairs))
    }

    fn update(&self, pairs: &[(&Weight, &Tensor)]) -> Result<()> {
        let step = self.steps()?.saturating_add(1) as i64;
        let numbers = self.rule.numbers(self.learning_rate()?, step);
        let mut tensors: Vec<Tensor> = Vec::new();
        for (weight, gradient) in pairs {
            let dtype = working_type(gradient.dtype());
            if tensors.first().is_none_or(|first| first.dtype() != dtype) {
                // Sent to the device once for all variables.
                let place = |&number: &f64| {
                    let scalar = Tensor::from_value(Value::from_f64s(dtype, [], &[number])?);
                    Tensor { context: gradient.context.clone(), ..scalar }
                        .to_device(gradient.device())
                };
                tensors = numbers.iter().map(place).collect::<Result<_>>()?;
            }
            self.rule.update(weight, gradient, &tensors)?;
        }
        self.steps.assign(&Tensor::scalar(step)?)
    }

    /// The variables that it trains, in the order in which they were given.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.weights.iter().map(|weight| &weight.variable)
    }

    /// How many steps it has taken.
    pub fn steps(&self) -> Result<u64> {
        Ok(self.steps.read()?.to_scalar::<i64>()?.max(0) as u64)
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> Result<f64> {
        self.learning_rate.read()?.to_scalar()
    }

    /// Changes the learning rate, as a schedule does before each step.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        check_amount("the learning rate", rate)?;
        self.learning_rate.assign(&Tensor::scalar(rate)?)
    }

    /// All that changes as it trains, but for the variables themselves: `steps`, `learning_rate`,
    /// and for each variable `NAME/momentum` and `NAME/velocity` as far as they are used.
    pub fn state(&self) -> BTreeMap<String, Variable> {
        let own = [("steps", &self.steps), ("learning_rate", &self.learning_rate)];
        let mut state = BTreeMap::from_iter(named(own));
        for Weight { name, slots, .. } in &self.weights {
            let names = self.rule.slots().iter().map(|slot| format!("{name}/{slot}"));
            state.extend(names.zip(slots.iter().cloned()));
        }
        state
    }
}
