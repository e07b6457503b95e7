//! `Einsum`: sums of products over labelled axes, as at most one matrix product.

use std::collections::BTreeMap;

use tenrec_core::prim::{Epilogue, MatMul};

use crate::prelude::*;

pub(super) const OPS: &[Op] =
    &[Op::new("Einsum", "inputs: N*T -> output: T", "equation: string; N: int >= 1; T: type")
        .infer(output_shape)
        .lower_one(einsum)
        .gradient(|cx| derive(cx, &gradient))];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Letter(char),
    /// One of the axes that an ellipsis stands for, counted from the last.
    Batch(usize),
}

type Sizes = BTreeMap<Label, Dim>;

/// The letters of one tensor, and how many of them come before its ellipsis if it has one.
struct Subscript {
    letters: Vec<Label>,
    ellipsis: Option<usize>,
}

impl Subscript {
    fn parse(text: &str) -> Result<Subscript> {
        let letters = |text: &str| -> Vec<Label> {
            text.chars().filter(|letter| !letter.is_whitespace()).map(Label::Letter).collect()
        };
        let parsed = Subscript {
            letters: letters(&text.replacen("...", "", 1)),
            ellipsis: text.find("...").map(|at| letters(&text[..at]).len()),
        };
        let has_dots = parsed.letters.contains(&Label::Letter('.'));
        ensure!(!has_dots, "'{text}' may have letters and one ellipsis, but no other dots");
        Ok(parsed)
    }

    /// The label of each axis, if the ellipsis stands for `batch_rank` of them.
    fn labels(&self, batch_rank: usize) -> Vec<Label> {
        let mut labels = self.letters.clone();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (0..batch_rank).rev().map(Label::Batch));
        }
        labels
    }
}

/// An equation applied to shapes. The labels of a tensor whose rank is unknown are `None`.
struct Labelling {
    inputs: Vec<Option<Vec<Label>>>,
    output: Option<Vec<Label>>,
    sizes: Sizes,
}

/// TensorFlow.js tells these errors apart by their opening words.
fn label_axes(equation: &str, shapes: &[PartialShape]) -> Result<Labelling> {
    let [operands, result] = equation.split("->").collect::<Vec<_>>()[..] else {
        bail!("Expecting exactly one '->' in the equation '{equation}'")
    };
    let (operands, given): (Vec<&str>, _) = (operands.split(',').collect(), shapes.len());
    ensure!(operands.len() <= 2, "Expecting 1 or 2 inputs in the equation '{equation}'");
    let wanted = operands.len();
    ensure!(wanted == given, "Expected {wanted} inputs but got: {given}, for '{equation}'");
    let (mut inputs, mut sizes) = (Vec::new(), Sizes::new());
    let mut batch = PartialShape::scalar();
    for (text, shape) in operands.into_iter().zip(shapes) {
        let subscript = Subscript::parse(text)?;
        for &letter in &subscript.letters {
            sizes.entry(letter).or_default();
        }
        let Some(dims) = shape.dims() else {
            batch = if subscript.ellipsis.is_some() { PartialShape::unknown() } else { batch };
            inputs.push(None);
            continue;
        };
        let labels = subscript.labels(dims.len().saturating_sub(subscript.letters.len()));
        ensure!(labels.len() == dims.len(), "'{text}' does not fit an input of shape {shape}");
        let mut batch_dims = Vec::new();
        for (axis, (&label, &dim)) in labels.iter().zip(dims).enumerate() {
            if let Label::Letter(letter) = label {
                if let (Some(size), Some(dim)) = (sizes[&label], dim) {
                    ensure!(
                        size == dim,
                        "'{letter}' needs dimension {size} at axis {axis} of input shaped {shape}"
                    );
                }
                sizes.insert(label, sizes[&label].or(dim));
            } else {
                batch_dims.push(dim);
            }
        }
        batch = batch.broadcast(&batch_dims.into_iter().collect())?;
        inputs.push(Some(labels));
    }
    let subscript = Subscript::parse(result)?;
    let is_bound = subscript.letters.iter().all(|letter| sizes.contains_key(letter));
    ensure!(is_bound, "the result of '{equation}' has a letter that no operand has");
    let keeps_batch = subscript.ellipsis.is_some();
    ensure!(keeps_batch || batch.rank() <= Some(0), "the result of '{equation}' needs '...'");
    let batch_dims = batch.dims().unwrap_or_default().iter().rev().copied();
    sizes.extend((0..).map(Label::Batch).zip(batch_dims));
    let batch_rank = if keeps_batch { batch.rank() } else { Some(0) };
    Ok(Labelling { inputs, output: batch_rank.map(|rank| subscript.labels(rank)), sizes })
}

fn output_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let dtype = cx.dtype(0);
    ensure!(!dtype.is_opaque() && dtype != DType::Bool, "expected numbers, got {dtype}");
    let shapes: Vec<_> = cx.inputs.iter().map(|input| input.shape.clone()).collect();
    let Labelling { output, sizes, .. } = label_axes(cx.attrs.str("equation")?, &shapes)?;
    Ok(output.iter().map(|labels| labels.iter().map(|label| sizes[label]).collect()).collect())
}

/// A value seen through labels. Axes of size 1 have none, which makes them broadcast, and the axes
/// that repeat a label are one axis along their diagonal.
struct Operand {
    value: Val,
    axes: Vec<LabelledAxis>,
}

#[derive(Clone, Copy)]
struct LabelledAxis {
    label: Label,
    size: usize,
    stride: isize,
}

impl Operand {
    fn new(cx: &Lower<'_>, value: Val, labels: &[Label]) -> Operand {
        Operand::with_shape(value, &cx.shape(value), labels)
    }

    fn with_shape(value: Val, shape: &[usize], labels: &[Label]) -> Operand {
        let mut axes = Vec::<LabelledAxis>::new();
        for ((&label, &size), stride) in labels.iter().zip(shape).zip(View::dense(shape).strides) {
            match axes.iter_mut().find(|axis| axis.label == label) {
                Some(axis) => axis.stride += stride,
                None if size == 1 => {}
                None => axes.push(LabelledAxis { label, size, stride }),
            }
        }
        Operand { value, axes }
    }

    fn axis(&self, label: Label) -> Option<&LabelledAxis> {
        self.axes.iter().find(|axis| axis.label == label)
    }

    fn has(&self, label: Label) -> bool {
        self.axis(label).is_some()
    }

    fn labels(&self) -> Vec<Label> {
        self.axes.iter().map(|axis| axis.label).collect()
    }

    /// The size of each of `labels`, which is 1 for those that it lacks.
    fn shape(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|&label| self.axis(label).map_or(1, |axis| axis.size)).collect()
    }

    fn view(&self, labels: &[Label]) -> View {
        let stride = |&label: &Label| self.axis(label).map_or(0, |axis| axis.stride);
        View { offset: 0, strides: labels.iter().map(stride).collect() }
    }

    /// A dense array with one axis for each of `labels`.
    fn arranged(&self, cx: &mut Lower<'_>, labels: &[Label]) -> Result<Val> {
        cx.strided(self.value, self.view(labels), self.shape(labels))
    }

    /// Sums over the axes that are not `needed`.
    fn keeping(self, cx: &mut Lower<'_>, needed: &[Label]) -> Result<Operand> {
        let labels = self.labels();
        let summed: Vec<_> =
            (0..labels.len()).filter(|&at| !needed.contains(&labels[at])).collect();
        if summed.is_empty() {
            return Ok(self);
        }
        let dense = self.arranged(cx, &labels)?;
        let sum = cx.reduce(ReduceOp::Sum, dense, &summed)?;
        Ok(Operand::new(cx, sum, &labels))
    }

    /// The one stride that walks all of `labels`, if there is one.
    fn stride(&self, labels: &[Label]) -> Option<isize> {
        let mut view = [self.view(labels)];
        let collapsed = View::collapse(&self.shape(labels), &mut view);
        (collapsed.rank() <= 1).then(|| view[0].strides.first().copied().unwrap_or(1))
    }

    /// The operand as a batch of matrices: in place if rows or columns are dense, else as a copy.
    fn matrices(&self, cx: &mut Lower<'_>, groups: [&[Label]; 3]) -> Result<(Val, View)> {
        let [batch, rows, columns] = groups;
        if let (Some(down), Some(across)) = (self.stride(rows), self.stride(columns))
            && (down == 1 || across == 1)
        {
            let mut view = self.view(batch);
            view.strides.extend([down, across]);
            return Ok((self.value, view));
        }
        let (copy, mut shape) = (self.arranged(cx, &groups.concat())?, self.shape(batch));
        shape.extend([rows, columns].map(|labels| self.shape(labels).count()));
        Ok((copy, View::broadcast(&shape, shape.rank())))
    }
}

fn einsum(cx: &mut Lower<'_>) -> Result<Val> {
    let (dtype, shape) = (cx.output_dtype(0), cx.output_shape(0)?);
    if cx.inputs.iter().any(|&x| cx.count(x) == 0) {
        return cx.zeros(dtype, shape);
    }
    let shapes: Vec<_> = cx.inputs.iter().map(|&x| (&cx.shape(x)).into()).collect();
    let Labelling { inputs, output, .. } = label_axes(cx.attrs.str("equation")?, &shapes)?;
    let output = output.unwrap_or_default();
    let zeros = cx.zeros(dtype, [])?;
    let operand =
        |input: usize| Some(Operand::new(cx, *cx.inputs.get(input)?, inputs[input].as_deref()?));
    let target = Operand::with_shape(zeros, &shape, &output);
    let kept = target.labels();
    let result = match (operand(0), operand(1)) {
        (Some(a), Some(b)) => {
            let a = a.keeping(cx, &[&kept[..], &b.labels()].concat())?;
            let b = b.keeping(cx, &[&kept[..], &a.labels()].concat())?;
            contract(cx, a, b, &kept)?
        }
        (Some(only), None) => only.keeping(cx, &kept)?,
        (None, _) => bail!(Internal, "the operand has no labels"),
    };
    let (walked, from, to) = (result.shape(&kept), result.view(&kept), target.view(&kept));
    let mut pieces = vec![Piece { input: 0, shape: walked.clone(), from, to }];
    // A label that the result repeats fills only a diagonal.
    if walked.count() < shape.count() {
        let (from, to) = (View::broadcast(&[], shape.rank()), View::dense(&shape));
        pieces.insert(0, Piece { input: 1, shape: shape.clone(), from, to });
    }
    let inputs = &[result.value, zeros][..pieces.len()];
    cx.assemble(inputs, pieces, shape)
}

/// Multiplies two operands, and sums over the labels that are not `kept`.
fn contract(cx: &mut Lower<'_>, a: Operand, b: Operand, kept: &[Label]) -> Result<Operand> {
    // Columns come from the operand that owns the result's last axis, so that it stays last.
    let last_free = kept.iter().rfind(|&&label| a.has(label) != b.has(label));
    let (a, b) = if last_free.is_some_and(|&label| a.has(label)) { (b, a) } else { (a, b) };
    let owned_by = |owners: (bool, bool)| -> Vec<Label> {
        kept.iter().copied().filter(|&label| (a.has(label), b.has(label)) == owners).collect()
    };
    let [batch, rows, columns] = [(true, true), (true, false), (false, true)].map(owned_by);
    let depth: Vec<Label> = b.labels().into_iter().filter(|label| !kept.contains(label)).collect();
    if depth.is_empty() || last_free.is_none() {
        let labels = [kept, &depth].concat();
        let (x, y) = (a.arranged(cx, &labels)?, b.arranged(cx, &labels)?);
        let products = cx.mul(x, y)?;
        return Operand::new(cx, products, &labels).keeping(cx, kept);
    }
    let (x, x_view) = a.matrices(cx, [&batch, &rows, &depth])?;
    let (y, y_view) = b.matrices(cx, [&batch, &depth, &columns])?;
    let product = MatMul {
        batch: a.shape(&batch),
        m: a.shape(&rows).count(),
        k: b.shape(&depth).count(),
        n: b.shape(&columns).count(),
        a: x_view,
        b: y_view,
        epilogue: Epilogue::default(),
    };
    let shape = [&product.batch[..], &a.shape(&rows), &b.shape(&columns)].concat();
    let dtype = cx.dtype(x);
    let product = cx.prim(Prim::MatMul(product), &[x, y], dtype, shape)?;
    Ok(Operand::new(cx, product, &[batch, rows, columns].concat()))
}

/// An `Einsum` in a gradient, left out where it would change nothing.
fn summed<'a>(operands: &[(Sym<'a>, &str)], result: &str) -> Sym<'a> {
    let (values, subscripts): (Vec<_>, Vec<_>) = operands.iter().copied().unzip();
    if subscripts == [result] {
        return values[0];
    }
    let equation = format!("{}->{result}", subscripts.join(","));
    values[0].call("Einsum", &values[1..], attrs! {"equation" => &*equation})
}

/// Each operand trades places with the result. That is done with its letters once each and the
/// ellipsis first, so that broadcasting can be undone as for any other op.
fn gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let equation = f.attrs.str("equation")?;
    let (subscripts, result) = equation.split_once("->").unwrap_or_default();
    let operands: Vec<_> = f.inputs.iter().copied().zip(subscripts.split(',')).collect();
    let batch = if equation.contains("...") { "..." } else { "" };
    let partial = |input: usize| {
        let mut others = operands.clone();
        let (x, own) = std::mem::replace(&mut others[input], (f.upstream, result));
        let (mut plain, mut shared) = (batch.to_owned(), batch.to_owned());
        for letter in own.chars().filter(|&c| c != '.' && !c.is_whitespace()) {
            if !plain.contains(letter) {
                plain.push(letter);
                shared.extend(others.iter().any(|x| x.1.contains(letter)).then_some(letter));
            }
        }
        let mut dx = summed(&others, &shared);
        let like = || summed(&[(x, own)], &plain);
        if shared != plain {
            dx = summed(&[(dx, &shared), (like().op("OnesLike"), &plain)], &plain);
        }
        if !batch.is_empty() {
            dx = dx.summed_like(like());
        }
        Some(summed(&[(dx, &plain)], own))
    };
    Ok((0..operands.len()).map(partial).collect())
}
