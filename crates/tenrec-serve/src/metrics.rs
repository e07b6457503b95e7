//! Counters and histograms, in Prometheus's text format and under Serving's names.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;
use tenrec_core::Code;

pub struct Family {
    name: &'static str,
    labels: &'static [&'static str],
    /// A histogram's bounds are so many powers of two. A counter has none.
    buckets: usize,
}

const fn family(name: &'static str, labels: &'static [&'static str], buckets: usize) -> Family {
    Family { name, labels, buckets }
}

pub static REQUEST_COUNT: Family =
    family(":tensorflow:serving:request_count", &["model_name", "status"], 0);
pub static REQUEST_LATENCY: Family =
    family(":tensorflow:serving:request_latency", &["model_name", "API", "entrypoint"], 27);
pub static RUNTIME_LATENCY: Family =
    family(":tensorflow:serving:runtime_latency", &["model_name"], 27);
pub static BATCH_SIZE: Family = family("tenrec_batch_size", &["model_name"], 12);
pub static LOAD_COUNT: Family = family("tenrec_load_count", &["model_name", "status"], 0);

struct Series {
    family: &'static Family,
    sum: u64,
    /// For each bound, and then for all above.
    counts: Vec<u64>,
}

/// The series by their family's name and their labels, if anyone will ask for them.
pub struct Metrics(Option<Mutex<BTreeMap<(&'static str, String), Series>>>);

/// Such as `NOT_FOUND`.
pub fn code_name(code: Option<Code>) -> String {
    let Some(code) = code else { return "OK".into() };
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}

impl Metrics {
    pub fn new(is_on: bool) -> Metrics {
        Metrics(is_on.then(Mutex::default))
    }

    /// Adds to a counter or a histogram. No label may be a client's choice, or series would pile up.
    pub fn observe(&self, family: &'static Family, labels: &[&str], value: u64) {
        let Some(all) = &self.0 else { return };
        let pairs = family.labels.iter().zip(labels).map(|(name, text)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{name}=\"{text}\"")
        });
        let (key, mut all) = ((family.name, Vec::from_iter(pairs).join(",")), all.lock());
        let new = || Series { family, sum: 0, counts: vec![0; family.buckets + 1] };
        let series = all.entry(key).or_insert_with(new);
        series.sum += value;
        series.counts[family.buckets.min(value.next_power_of_two().ilog2() as usize)] += 1;
    }

    pub fn page(&self, queued: usize) -> String {
        let mut page =
            format!("# TYPE tenrec_queued_requests gauge\ntenrec_queued_requests {queued}\n");
        let Some(all) = &self.0 else { return page };
        let mut last = "";
        for (&(name, ref labels), Series { family, sum, counts }) in all.lock().iter() {
            if std::mem::replace(&mut last, name) != name {
                let kind = if family.buckets == 0 { "counter" } else { "histogram" };
                _ = writeln!(page, "# TYPE {name} {kind}");
            }
            if family.buckets == 0 {
                _ = writeln!(page, "{name}{{{labels}}} {sum}");
                continue;
            }
            let bounds = (0..family.buckets).map(|power| (1u64 << power).to_string());
            let mut total = 0;
            for (bound, count) in bounds.chain(["+Inf".into()]).zip(counts) {
                total += count;
                _ = writeln!(page, "{name}_bucket{{{labels},le=\"{bound}\"}} {total}");
            }
            _ = writeln!(page, "{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {total}");
        }
        page
    }
}
