//! The gradient rules of tensor lists. A list's gradient is a list of the same length, in which an
//! element that was never set stands for zeros.

use crate::prelude::*;

/// The list of the rows of `tensor`.
fn rows(tensor: Sym<'_>) -> Sym<'_> {
    tensor.with("TensorListFromTensor", tensor.index(-1))
}

fn row_shape(tensor: Sym<'_>) -> Sym<'_> {
    tensor.shape().between(tensor.index(1), tensor.index(i32::MAX))
}

/// `list` cut back to the length that `original` had before an op made it grow.
fn as_long_as<'a>(list: Sym<'a>, original: Sym<'a>) -> Sym<'a> {
    list.with("TensorListResize", original.op("TensorListLength"))
}

pub(super) fn list<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (x, up, input) = (f.inputs[0], f.upstream, |input: usize| f.inputs[input]);
    let typed = Attrs::from_iter(
        f.attrs.get("element_dtype").map(|dtype| ("element_dtype", dtype.clone())),
    );
    let call = |op: &str, first: Sym<'a>, others: &[Sym<'a>]| first.call(op, others, typed.clone());
    let gather = |tensor, indices| call("TensorListGather", up, &[indices, row_shape(tensor)]);
    let cleared = |others: &[Sym<'a>]| as_long_as(up.call(f.name, others, f.attrs.clone()), x);
    Ok(match f.name {
        "TensorListFromTensor" => vec![Some(call("TensorListStack", up, &[row_shape(x)]))],
        "TensorListStack" => vec![Some(rows(up))],
        "TensorListGetItem" => {
            let zeros = call("TensorListReserve", x.index(-1), &[x.op("TensorListLength")]);
            vec![Some(call("TensorListSetItem", zeros, &[input(1), up]))]
        }
        "TensorListSetItem" => {
            let item = call("TensorListGetItem", up, &[input(1), input(2).shape()]);
            vec![Some(cleared(&[input(1), input(2).op("ZerosLike")])), None, Some(item)]
        }
        "TensorListPushBack" => up
            .call_all("TensorListPopBack", &[input(1).shape()], typed)
            .into_iter()
            .map(Some)
            .collect(),
        "TensorListPopBack" => vec![Some(call("TensorListPushBack", up, &[f.later_outputs[0].1]))],
        "TensorListGather" => {
            let sums =
                up.call("UnsortedSegmentSum", &[input(1), x.op("TensorListLength")], attrs! {});
            vec![Some(rows(sums))]
        }
        "TensorListScatter" | "TensorListScatterV2" => vec![Some(gather(x, input(1)))],
        "TensorListScatterIntoExistingList" => {
            vec![
                Some(cleared(&[input(1).op("ZerosLike"), input(2)])),
                Some(gather(input(1), input(2))),
            ]
        }
        "TensorListResize" => vec![Some(as_long_as(up, x))],
        "TensorListSplit" => {
            let shape = x.indices(&[-1]).call("ConcatV2", &[row_shape(x), x.index(0)], attrs! {});
            vec![Some(call("TensorListConcatV2", up, &[shape, input(2)]))]
        }
        "TensorListConcat" | "TensorListConcatV2" => {
            vec![Some(call("TensorListSplit", up, &[x.index(-1), f.later_outputs[0].0]))]
        }
        name => bail!(NotFound, "No gradient defined for op: {name}"),
    })
}
