//! Failing on numbers that are not finite.

use crate::prelude::*;

const CHECK: Op =
    Op::new("CheckNumerics", "tensor: T -> output: T", "T: {floats}; message: string")
        .stateful()
        .infer(infer::like_input)
        .host(check_numerics)
        .gradient(super::backward::self_adjoint);

pub(super) const OPS: &[Op] = &[CHECK, CHECK.alias("CheckNumericsV2")];

fn check_numerics(cx: &mut HostCall<'_>) -> Result<Values> {
    let numbers = cx.input(0).to_f64s()?;
    if let Some(at) = numbers.iter().position(|number| !number.is_finite()) {
        let kinds =
            match (numbers.iter().any(|x| x.is_infinite()), numbers.iter().any(|x| x.is_nan())) {
                (true, true) => "Inf and NaN",
                (true, false) => "Inf",
                (false, _) => "NaN",
            };
        let message = String::from_utf8_lossy(cx.attrs.bytes("message")?);
        bail!("{message} : Tensor had {kinds} values, the first at element {at}");
    }
    Ok(std::mem::take(&mut cx.inputs))
}
