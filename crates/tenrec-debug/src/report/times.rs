//! The time of each node, over several runs.

use std::collections::HashMap;
use std::time::Duration;

use tenrec_runtime::{Span, SpanKind};

use crate::trace::node_name;

type Run = HashMap<String, Duration>;

#[derive(Default)]
pub(super) struct Times {
    /// It also pays for fresh memory and cold caches, so it counts only if there is no other.
    first: Run,
    repeats: Vec<Run>,
}

impl Times {
    pub fn begin_repeat(&mut self) {
        self.repeats.push(Run::new());
    }

    pub fn drop_repeat(&mut self) {
        self.repeats.pop();
    }

    pub fn is_repeating(&self) -> bool {
        !self.repeats.is_empty()
    }

    pub fn record(&mut self, span: &Span<'_>) {
        let run = self.repeats.last_mut().unwrap_or(&mut self.first);
        for node in span.nodes.iter().filter(|_| span.kind == SpanKind::Kernel) {
            *run.entry(node_name(node).into()).or_default() +=
                span.elapsed / span.nodes.len() as u32;
        }
    }

    pub fn runs(&self) -> &[Run] {
        if self.is_repeating() { &self.repeats } else { std::slice::from_ref(&self.first) }
    }

    pub fn median(&self, node: &str) -> Duration {
        let times = self.runs().iter().map(|run| run.get(node).copied().unwrap_or_default());
        let mut times = Vec::from_iter(times);
        times.sort_unstable();
        times[(times.len() - 1) / 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_first_run_nor_one_slow_repeat_counts() {
        let run = |millis| Run::from([("node".into(), Duration::from_millis(millis))]);
        let mut times = Times { first: run(90), repeats: Vec::new() };
        assert_eq!(times.median("node").as_millis(), 90);
        times.repeats.extend([run(3), run(70), run(2)]);
        assert_eq!([times.median("node").as_millis(), times.median("other").as_millis()], [3, 0]);
    }
}
