//! Elementwise arithmetic, products and reductions.

use tenrec_core::{DType, Result, ensure};
use tenrec_ops::attrs;

use super::{as_float, op, op_with_outputs, promoted};
use crate::call::Call;
use crate::definition::Definition;
use crate::tensor::Tensor;

const PAIR: &str = "x|x1|a y|x2|b";
const REDUCTION: &str = "x axis keepdims|keep_dims";

pub(super) const OPS: &[Definition] = &[
    op(
        "add=AddV2 subtract=Sub multiply=Mul power=Pow pow=Pow maximum=Maximum minimum=Minimum \
         mod=FloorMod floormod=FloorMod floordivide=FloorDiv floordiv=FloorDiv equal=Equal \
         eq=Equal notequal=NotEqual ne=NotEqual less=Less lessequal=LessEqual greater=Greater \
         greaterequal=GreaterEqual squareddifference=SquaredDifference \
         arctan2=Atan2 atan2=Atan2 bitwiseand=BitwiseAnd bitwiseor=BitwiseOr",
        "x|x1 y|x2",
        |cx| pair(cx).map(|(x, y)| x.op(cx.variant(), &[y])),
    ),
    op("biasadd", "x y|bias data_format", |cx| {
        cx.channels_last(&|x| Ok(x + cx.get("y").tensor_of(x.dtype())?))
    }),
    op("scalarmul", "scalar y|x", |cx| pair(cx).map(|(x, y)| x * y)),
    op(
        "divide=RealDiv truedivide=RealDiv truediv=RealDiv realdiv=RealDiv dividenonan=DivNoNan",
        PAIR,
        |cx| {
            let (x, y) = pair(cx)?;
            let is_wide = !cx.version().is_3() && matches!(x.dtype(), DType::I32 | DType::I64);
            let dtype = if is_wide { DType::F64 } else { as_float(x).dtype() };
            Ok(x.cast(dtype).op(cx.variant(), &[y.cast(dtype)]))
        },
    ),
    op("logicaland=LogicalAnd logicalor=LogicalOr logicalxor=NotEqual", PAIR, |cx| {
        Ok(cx
            .first()
            .tensor_of(DType::Bool)?
            .op(cx.variant(), &[cx.get("y").tensor_of(DType::Bool)?]))
    }),
    op("logicalnot", "x", |cx| Ok(cx.first().tensor_of(DType::Bool)?.map("LogicalNot"))),
    op(
        "abs=Abs absolute=Abs negative=Neg sign=Sign square=Square identity=Identity copy=Identity \
         stopgradient=StopGradient isnan=IsNan isinf=IsInf isfinite=IsFinite",
        "x",
        |cx| Ok(cx.input()?.map(cx.variant())),
    ),
    op(
        "sqrt=Sqrt rsqrt=Rsqrt exp=Exp expm1=Expm1 log=Log log1p=Log1p reciprocal=Reciprocal \
         sin=Sin cos=Cos tan=Tan sinh=Sinh cosh=Cosh arcsin=Asin asin=Asin arccos=Acos acos=Acos \
         arctan=Atan atan=Atan arcsinh=Asinh asinh=Asinh arctanh=Atanh atanh=Atanh erf=Erf \
         arccosh=Acosh acosh=Acosh erfc=Erfc erfinv=Erfinv floor=Floor ceil=Ceil rint=Rint",
        "x",
        |cx| Ok(as_float(cx.input()?).map(cx.variant())),
    ),
    op("log2=2 log10=10", "x", |cx| {
        Ok(as_float(cx.input()?).map("Log") / if cx.variant() == "2" { 2f64 } else { 10.0 }.ln())
    }),
    op("exp2", "x", |cx| Ok((as_float(cx.input()?) * 2f64.ln()).map("Exp"))),
    op("round", "x decimals=0", |cx| {
        let (x, factor) = (cx.input()?, 10f64.powf(cx.get("decimals").float()?));
        Ok(if factor == 1.0 { x.map("Round") } else { (x * factor).map("Round") / factor })
    }),
    op("cast converttotensor", "x dtype", |cx| {
        Ok(cx
            .first()
            .tensor_of(cx.get("dtype").dtype_or(cx.first().natural_dtype())?)?
            .masked(None))
    }),
    op("clip clipbyvalue", "x min|x_min|clip_value_min max|x_max|clip_value_max", |cx| {
        let all = promoted(&[cx.first(), cx.get("min"), cx.get("max")])?;
        Ok(all[0].op("Minimum", &all[2..]).op("Maximum", &all[1..2]))
    }),
    op("where", "condition x|x1 y|x2", |cx| {
        let branches = promoted(&[cx.get("x"), cx.get("y")])?;
        Ok(cx.first().tensor_of(DType::Bool)?.op("SelectV2", &branches))
    }),
    op("addn", "inputs", |cx| Ok(cx.graph.node("AddN", &[&cx.inputs()?], attrs! {}))),
    op("matmul", "x|x1 y|x2|b transpose_a|adjoint_a transpose_b|adjoint_b", |cx| {
        let (x, y) = pair(cx)?;
        let attrs = attrs! { "adj_x" => cx.is("transpose_a"), "adj_y" => cx.is("transpose_b") };
        let product = x.expand_to(2, 0).op_with("BatchMatMulV2", &[y.expand_to(2, -1)], attrs);
        let added = [(x, -2), (y, -1)].into_iter().filter(|(operand, _)| operand.rank() == 1);
        Ok(added.fold(product, |product, (_, axis)| product.squeeze(&[axis])))
    }),
    op("dot", PAIR, |cx| {
        let (x, y) = pair(cx)?;
        contract(x, y, &[-1], &[(y.rank() - 2).max(0)])
    }),
    op("tensordot", "x|x1|a y|x2|b axes=2", |cx| {
        let ((x, y), axes) = (pair(cx)?, cx.get("axes"));
        match (axes.int(), &axes.items()[..]) {
            (Ok(n @ 0..=12), _) => contract(x, y, &Vec::from_iter(-n..0), &Vec::from_iter(0..n)),
            (_, [of_x, of_y]) => contract(x, y, &of_x.ints()?, &of_y.ints()?),
            _ => Err(axes.refusal()),
        }
    }),
    op("einsum", "x y subscripts", |cx| {
        let operands = Vec::from_iter(["x", "y"].into_iter().filter_map(|key| cx.get(key).given()));
        let equation = cx.get("subscripts").text()?.replace(' ', "");
        Ok(cx.graph.node("Einsum", &[&promoted(&operands)?], attrs! { "equation" => &*equation }))
    }),
    op("sum=Sum prod=Prod", REDUCTION, |cx| {
        let x = cx.input()?;
        let dtype = match x.dtype() {
            DType::Bool | DType::I8 | DType::I16 if cx.version().is_3() => DType::I32,
            DType::U8 | DType::U16 if cx.version().is_3() => DType::U32,
            dtype => dtype,
        };
        reduce(cx, x.cast(dtype), cx.variant())
    }),
    op("max=Max amax=Max min=Min amin=Min", REDUCTION, |cx| {
        let x = cx.input()?;
        let numbers = if x.dtype() == DType::Bool { x.cast(DType::I32) } else { x };
        Ok(reduce(cx, numbers, cx.variant())?.cast(x.dtype()))
    }),
    op("countnonzero", "x axis keepdims dtype", |cx| {
        let usual = if cx.version().is_3() { DType::I32 } else { DType::I64 };
        let ones = cx.input()?.against("NotEqual", 0.0).cast(cx.get("dtype").dtype_or(usual)?);
        reduce(cx, ones, "Sum")
    }),
    op("mean", REDUCTION, |cx| {
        reduce(cx, if cx.version().is_3() { as_float(cx.input()?) } else { cx.input()? }, "Mean")
    }),
    op("any=Any all=All", REDUCTION, |cx| reduce(cx, cx.input()?.cast(DType::Bool), cx.variant())),
    op("var variance=var std", REDUCTION, |cx| {
        let x = as_float(cx.input()?);
        let variance = reduce(cx, x.moments(&cx.get("axis").axes(x)?).1, "Sum")?;
        Ok(if cx.variant() == "std" { variance.map("Sqrt") } else { variance })
    }),
    op("logsumexp", REDUCTION, |cx| {
        let x = cx.input()?;
        let top = x.reduce("Max", &cx.get("axis").axes(x)?, true);
        let top = top.map("IsFinite").select(top, top.like(0.0));
        Ok(reduce(cx, (x - top).map("Exp"), "Sum")?.map("Log") + reduce(cx, top, "Sum")?)
    }),
    op("norm", "x axis keepdims ord", |cx| {
        let (order, is_vector) = (cx.get("ord"), cx.get("axis").ints()?.len() == 1);
        let (x, power) = (cx.input()?, order.float().ok().filter(|_| is_vector));
        if order.given().is_none() || order.json == "euclidean" || power == Some(2.0) {
            return Ok(reduce(cx, x.map("Square"), "Sum")?.map("Sqrt"));
        }
        match power {
            Some(1.0) => reduce(cx, x.map("Abs"), "Sum"),
            Some(1e300..) => reduce(cx, x.map("Abs"), "Max"),
            _ => Err(order.refusal()),
        }
    }),
    op("l2normalize", "x axis|dim epsilon=1e-12", |cx| {
        Ok(cx.input()?.unit(&cx.get("axis").axes(cx.input()?)?, cx.get("epsilon").float()?))
    }),
    op("normalize", "x axis order=2 epsilon=1e-7", |cx| match cx.get("order").int()? {
        2 => Ok(cx
            .input()?
            .unit(&cx.get("axis").axes(cx.input()?)?, cx.get("epsilon").float()?.powi(2))),
        _ => Err(cx.get("order").refusal()),
    }),
    op("argmax=ArgMax argmin=ArgMin", "x axis|dimension keepdims output_type", |cx| {
        let (is_3, given) = (cx.version().is_3(), cx.get("axis").given());
        let x = if is_3 && given.is_none() { cx.input()?.reshape(&[-1]) } else { cx.input()? };
        let axis = given.map_or(Ok(0), |axis| axis.int())?;
        let dtype = cx.get("output_type").dtype_or(if is_3 { DType::I32 } else { DType::I64 })?;
        let y = x.op_with(cx.variant(), &[cx.graph.int(axis)], attrs! { "output_type" => dtype });
        Ok(if cx.is("keepdims") { y.expand_to(cx.input()?.rank(), axis) } else { y })
    }),
    op("cumsum=Cumsum cumprod=Cumprod", "x axis dtype exclusive reverse", |cx| {
        let (x, given) = (cx.input()?, cx.get("axis").given());
        let x = if x.dtype() == DType::Bool { x.cast(DType::I32) } else { x };
        let x = if cx.version().is_3() && given.is_none() { x.reshape(&[-1]) } else { x };
        let axis = cx.graph.int(given.map_or(Ok(0), |axis| axis.int())?);
        let attrs = attrs! { "exclusive" => cx.is("exclusive"), "reverse" => cx.is("reverse") };
        Ok(x.cast(cx.get("dtype").dtype_or(x.dtype())?).op_with(cx.variant(), &[axis], attrs))
    }),
    op_with_outputs("topk", "x k=1 sorted is_stable index_type", |cx| {
        let values = cx.input()?.op("TopKV2", &[cx.get("k").tensor_of(DType::I32)?]);
        Ok(vec![values, values.output(1).cast(cx.get("index_type").dtype_or(DType::I32)?)])
    }),
];

fn pair(cx: Call<'_>) -> Result<(Tensor<'_>, Tensor<'_>)> {
    promoted(&[cx.first(), cx.get("y")]).map(|both| (both[0], both[1]))
}

/// Sums the products over the axes `of_x` and `of_y`, which go in pairs.
fn contract<'a>(x: Tensor<'a>, y: Tensor<'a>, of_x: &[i64], of_y: &[i64]) -> Result<Tensor<'a>> {
    ensure!(of_x.len() == of_y.len() && x.rank().max(y.rank()) <= 26, "its axes do not pair up");
    let letter = |first: u8, axis: i64| char::from(first + axis as u8);
    let left = String::from_iter((0..x.rank()).map(|axis| letter(b'a', axis)));
    let right = String::from_iter((0..y.rank()).map(|axis| {
        let pair = of_y.iter().zip(of_x).find(|(other, _)| y.axis(**other) == axis);
        pair.map_or(letter(b'A', axis), |(_, &partner)| letter(b'a', x.axis(partner)))
    }));
    let kept = format!("{left}{right}").replace(|it| left.contains(it) && right.contains(it), "");
    Ok(x.einsum(&format!("{left},{right}->{kept}"), y))
}

fn reduce<'a>(cx: Call<'a>, x: Tensor<'a>, op: &str) -> Result<Tensor<'a>> {
    Ok(x.reduce(op, &cx.get("axis").axes(x)?, cx.is("keepdims")))
}
