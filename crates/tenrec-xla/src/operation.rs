//! One op while it is translated.

use tenrec_core::{DType, Result};
use tenrec_graph::formula::{Builder, Wire};

use crate::bytecode::{Attribute, Op, Region, TensorType, damaged};
use crate::spelling::Speller;
use crate::tensor::Tensor;
use crate::translator::Translator;
use crate::{ops, sizes};

pub type Results<'a> = Result<Vec<Tensor<'a>>>;

pub struct Operation<'t, 'a> {
    pub translator: &'t mut Translator<'a>,
    pub op: &'a Op<'a>,
    pub inputs: Vec<Tensor<'a>>,
}

impl<'a> Operation<'_, 'a> {
    pub fn builder(&self) -> &'a Builder {
        self.translator.builder
    }

    pub fn input(&self, position: usize) -> Result<Tensor<'a>> {
        self.inputs.get(position).cloned().ok_or_else(|| damaged("an operand is missing"))
    }

    /// The first `N` inputs.
    pub fn wholes<const N: usize>(&self) -> Result<[Wire<'a>; N]> {
        self.input(N - 1)?;
        Ok(std::array::from_fn(|position| self.inputs[position].whole()))
    }

    /// An input that holds sizes, as int32.
    pub fn size_input(&self, position: usize) -> Result<Wire<'a>> {
        Ok(sizes::cast(self.input(position)?.whole(), DType::I32))
    }

    pub fn attribute(&self, name: &str) -> Result<Attribute<'a, 'a>> {
        ops::attribute(self.translator.module, self.op, name)
    }

    pub fn int(&self, name: &str) -> Result<i64> {
        self.attribute(name)?.int()
    }

    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.attribute(name)?.ints()
    }

    /// An attribute's numbers, as an int32 vector.
    pub fn list(&self, name: &str) -> Result<Wire<'a>> {
        Ok(sizes::list(self.builder(), self.ints(name)?))
    }

    pub fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        Ok(distinct_axes(&[self.int(name)?], rank)?[0])
    }

    pub fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        distinct_axes(&self.ints(name)?, rank)
    }

    pub fn region(&self, position: usize) -> Result<&'a Region<'a>> {
        self.op.regions.get(position).ok_or_else(|| damaged("a region is missing"))
    }

    pub fn speller(&self, region: &'a Region<'a>) -> Speller<'a> {
        Speller { module: self.translator.module, region }
    }

    pub fn result_type(&self, position: usize) -> Result<TensorType> {
        let result = self.op.results.get(position).ok_or_else(|| damaged("a result is missing"))?;
        self.translator.module.type_of(*result)
    }

    /// The shape of the first result: as it is declared, or else as that input says.
    pub fn result_shape(&self, input: usize) -> Result<Wire<'a>> {
        match self.result_type(0)?.dims.iter().copied().collect::<Option<Vec<_>>>() {
            Some(sizes) => Ok(sizes::list(self.builder(), sizes)),
            None => self.size_input(input),
        }
    }

    /// These as its results, in the types that it declares.
    pub fn give(&self, results: impl IntoIterator<Item = Wire<'a>>) -> Results<'a> {
        let typed = |(position, result): (usize, Wire<'a>)| {
            let TensorType { dtype, dims, .. } = self.result_type(position)?;
            Ok(Tensor::new(result.cast(dtype), dims))
        };
        results.into_iter().enumerate().map(typed).collect()
    }

    /// The one result, which is `core` broadcast to `shape`.
    pub fn give_spread(
        &self,
        core: Wire<'a>,
        is_core_scalar: bool,
        shape: Wire<'a>,
    ) -> Results<'a> {
        let result = Tensor::new(core, self.result_type(0)?.dims);
        let spread = (result.rank() > 0).then_some(shape);
        Ok(vec![Tensor { is_core_scalar, spread, ..result }])
    }
}

pub fn distinct_axes(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axis = |(at, &number): (usize, &i64)| {
        usize::try_from(number).ok().filter(|&axis| axis < rank && !numbers[..at].contains(&number))
    };
    let axes = numbers.iter().enumerate().map(axis).collect::<Option<_>>();
    axes.ok_or_else(|| damaged(format_args!("{numbers:?} are not distinct axes among {rank}")))
}

/// The same, if they are all the axes.
pub fn permutation(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    let order = distinct_axes(numbers, rank)?;
    (order.len() == rank).then_some(order).ok_or_else(|| damaged("an axis is left out"))
}
