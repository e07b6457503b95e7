//! Computing a loop's [projections](Projection) before its first step.

use std::sync::Arc;

use smallvec::smallvec;
use tenrec_core::{DType, Result, Value, Values, ensure, err};
use tenrec_graph::compile::{self, Projection, Weights};
use tenrec_ops::{Attrs, FunctionRef, Variable, attrs};

use super::block::Block;
use super::{Scope, Site};

/// With more rows, a step's own product already reuses the weights well.
const MAX_ROWS: usize = 8;
/// Bounds the memory of a projected sequence, and the waste in a loop that ends early.
const MAX_ELEMENTS: usize = 1 << 22;

/// A loop's body that takes one more list for each projection.
pub(super) struct Projected {
    pub body: Block,
    /// Each with the ops that stack its list, multiply that, and unstack the product.
    projections: Vec<(Projection, [Arc<Site>; 3])>,
}

impl Projected {
    /// `None` if the loop has no projection.
    pub fn compile(functions: [&FunctionRef; 2], scope: Scope<'_>) -> Result<Option<Projected>> {
        let library = scope.space.linked_for(&functions[1].name);
        let Some((body, projections)) = compile::projected_body(functions, &library, &scope)?
        else {
            return Ok(None);
        };
        let with_sites = |projection: Projection| {
            let site = |op: &str, attrs: Attrs| {
                let op = tenrec_ops::find(op).ok_or_else(|| err!(Internal, "there is no {op}"))?;
                Site::new(projection.label.clone(), op.bind(&attrs)?)
            };
            let list = attrs! { "element_dtype" => DType::F32 };
            let product = attrs! { "T" => DType::F32, "adj_y" => projection.transposed };
            let sites = [
                site("TensorListStack", list.clone())?,
                site("BatchMatMulV2", product)?,
                site("TensorListFromTensor", list.with("shape_type", DType::I32))?,
            ];
            Ok((projection, sites))
        };
        let projections = projections.into_iter().map(with_sites).collect::<Result<_>>()?;
        Ok(Some(Projected { body: Block::link(body, None)?, projections }))
    }

    /// The further arguments of the body. An error only means that the plain body is the one to
    /// run, which reports what is wrong, if anything is.
    pub async fn lists(&self, scope: Scope<'_>, values: &[Option<Value>]) -> Result<Values> {
        let carried = |position: usize| values[position].clone().ok_or_else(|| err!("it is dead"));
        let any_shape = Value::scalar(-1)?;
        let mut lists = Values::new();
        for (projection, [stack, multiply, unstack]) in &self.projections {
            let weights = match &projection.weights {
                Weights::Carried(position) => carried(*position)?,
                Weights::Constant(value) => value.clone(),
            };
            let weights = match weights.dtype() {
                DType::Resource => Variable::of(&weights)?.read()?,
                _ => weights,
            };
            let sequence = run(stack, scope, carried(projection.list)?, &any_shape).await?;
            ensure!(pays(&sequence, &weights, projection.transposed), "it would not pay");
            let products = run(multiply, scope, sequence, &weights).await?;
            lists.push(run(unstack, scope, products, &any_shape).await?);
        }
        Ok(lists)
    }
}

fn pays(sequence: &Value, weights: &Value, transposed: bool) -> bool {
    let (&[steps, rows, _], &[down, across]) = (&sequence.shape()[..], &weights.shape()[..]) else {
        return false;
    };
    let columns = if transposed { down } else { across };
    steps > 1 && rows <= MAX_ROWS && (steps * rows).saturating_mul(columns) <= MAX_ELEMENTS
}

async fn run(site: &Arc<Site>, scope: Scope<'_>, first: Value, second: &Value) -> Result<Value> {
    let inputs: Values = smallvec![first, second.clone()];
    site.check(&inputs)?;
    Ok(Site::run(site, scope, inputs).get().await?.remove(0))
}
