//! Assertions, printing, the clock and whole files.

use std::sync::atomic::{AtomicI64, Ordering};

use super::resource::scalar_inputs;
use crate::ResourceKey;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new("Assert", "condition: bool, data: T ->", "T: list(type) >= 1; summarize: int = 3")
        .infer(|cx| cx.check_scalar(0).map(|()| Shapes::new()))
        .host(|cx| {
            ensure!(cx.input(0).to_i64()? != 0, "assertion failed: {}", shown_data(cx, " ")?);
            Ok(Values::new())
        })
        .stateful(),
    Op::new(
        "Print",
        "input: T, data: U -> output: T",
        "T: type; U: list(type) >= 0; message: string = ''; first_n: int = -1; summarize: int = 3",
    )
    .infer(infer::like_input)
    .host(print)
    .gradient(unchanged)
    .stateful(),
    Op::new("PrintV2", "input: string ->", "output_stream: string = 'stderr'; end: string = '\n'")
        .infer(scalar_inputs)
        .host(print_string)
        .stateful(),
    Op::new("Timestamp", "-> ts: float64", "")
        .infer(infer::scalars)
        .host(|cx| Ok(smallvec![Value::scalar(cx.host.wall_time())?]))
        .stateful(),
    // Stateful, unlike in TensorFlow: a plan must not keep what a file once held.
    Op::new("ReadFile", "filename: string -> contents: string", "")
        .infer(scalar_inputs)
        .host(|cx| Ok(smallvec![Value::string(cx.host.read_file(cx.input(0).to_str()?)?)]))
        .stateful(),
    Op::new("WriteFile", "filename: string, contents: string ->", "")
        .infer(scalar_inputs)
        .host(|cx| {
            cx.host.write_file(cx.input(0).to_str()?, cx.input(1).to_bytes()?)?;
            Ok(Values::new())
        })
        .stateful(),
];

/// The first elements of each tensor of `data`, in brackets.
fn shown_data(cx: &HostCall<'_>, separator: &str) -> Result<String> {
    let limit = cx.attrs.size("summarize").unwrap_or(usize::MAX);
    let show = |value: &Value| match value.to_bytes() {
        Ok(text) => format!("[{}]", String::from_utf8_lossy(text)),
        Err(_) => value.summary(limit),
    };
    Ok(cx.list("data")?.iter().map(show).collect::<Vec<_>>().join(separator))
}

/// How often a `Print` node has run.
struct Runs(AtomicI64);

impl Object for Runs {
    fn describe(&self) -> String {
        "a counter".into()
    }
}

fn print(cx: &mut HostCall<'_>) -> Result<Values> {
    let (limit, message) = (cx.attrs.int("first_n")?, cx.attrs.bytes("message")?);
    let message = String::from_utf8_lossy(message);
    let is_due = limit < 0 || {
        let key =
            ResourceKey { container: "_print".into(), name: format!("{}:{message}", cx.node) };
        cx.resource(key, || Ok(Runs(AtomicI64::new(0))))?.0.fetch_add(1, Ordering::Relaxed) < limit
    };
    if is_due {
        cx.host.print(&format!("{message}{}\n", shown_data(cx, "")?));
    }
    Ok(smallvec![cx.input(0).clone()])
}

fn print_string(cx: &mut HostCall<'_>) -> Result<Values> {
    const STREAMS: [&str; 5] = ["stdout", "stderr", "log(info)", "log(warning)", "log(error)"];
    let text = [&cx.input(0).to_bytes()?[..], cx.attrs.bytes("end")?].concat();
    let stream = cx.attrs.str("output_stream")?;
    if let Some(path) = stream.strip_prefix("file://") {
        cx.host.append_to_file(path, &text)?;
    } else {
        ensure!(STREAMS.contains(&stream), "'{stream}' is neither 'file://..' nor in {STREAMS:?}");
        cx.host.print(&String::from_utf8_lossy(&text));
    }
    Ok(Values::new())
}
