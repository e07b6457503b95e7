//! The `TFE_Monitoring` functions: counters, gauges and histograms, which only their client reads.
//! `include/tensorflow/c/eager/c_api_experimental.h` declares them, by hand.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tenrec_proto::{HistogramProto, Message};

use crate::prelude::*;

/// A cell for each list of labels. Boxed, because clients keep their addresses.
struct Metric<T> {
    blank: T,
    cells: Mutex<BTreeMap<Vec<String>, Box<Mutex<T>>>>,
}

impl<T: Clone> Metric<T> {
    unsafe fn create(name: *const c_char, blank: T) -> Result<*mut Metric<T>> {
        text(name, "the name").map(|_| create(Metric { blank, cells: Mutex::default() }))
    }

    unsafe fn cell(this: *const Self, labels: &[*const c_char]) -> Result<*const Mutex<T>> {
        let Metric { blank, cells } = arg(this, "the metric")?;
        let labels = labels.iter().map(|&label| text(label, "a label").map(String::from));
        let mut cells = cells.lock();
        let cell = cells.entry(labels.collect::<Result<_>>()?);
        Ok(&raw const **cell.or_insert_with(|| Box::new(blank.clone().into())))
    }
}

/// Each line has the functions that make a metric, delete it and find a cell, and its labels.
macro_rules! metrics {
    ($cell:ty, ($($setting:ident: $kind:ty)?) => $blank:expr;) => {};
    ($cell:ty, ($($setting:ident: $kind:ty)?) => $blank:expr;
     $new:ident $delete:ident $get:ident($($label:ident),*); $($others:tt)*) => {
        // The description and the labels' names, which follow, are for exporters.
        #[unsafe(export_name = stringify!($new))]
        unsafe extern "C" fn $new(
            name: *const c_char, $($setting: $kind,)? status: *mut TF_Status,
        ) -> *mut Metric<$cell> {
            guard(status, || Metric::create(name, $blank))
        }

        #[unsafe(export_name = stringify!($delete))]
        unsafe extern "C" fn $delete(metric: *mut Metric<$cell>) {
            delete(metric)
        }

        #[unsafe(export_name = stringify!($get))]
        unsafe extern "C" fn $get(
            metric: *const Metric<$cell>, $($label: *const c_char),*
        ) -> *const Mutex<$cell> {
            quietly(|| Metric::cell(metric, &[$($label),*]))
        }

        metrics! { $cell, ($($setting: $kind)?) => $blank; $($others)* }
    };
}

/// Each line is a function that has a cell's content under its lock. A null cell is ignored.
macro_rules! cell_functions {
    ($($name:ident($cell:ident: $content:ty $(, $argument:ident: $kind:ty)?) -> $result:ty $body:block)+) => {$(
        #[unsafe(export_name = stringify!($name))]
        unsafe extern "C" fn $name(cell: *const Mutex<$content> $(, $argument: $kind)?) -> $result {
            quietly(|| {
                let $cell = &mut *arg(cell, "the cell")?.lock();
                Ok($body)
            })
        }
    )+};
}

metrics! { i64, () => 0;
    TFE_MonitoringNewCounter0 TFE_MonitoringDeleteCounter0
        TFE_MonitoringGetCellCounter0();
    TFE_MonitoringNewCounter1 TFE_MonitoringDeleteCounter1
        TFE_MonitoringGetCellCounter1(a);
    TFE_MonitoringNewCounter2 TFE_MonitoringDeleteCounter2
        TFE_MonitoringGetCellCounter2(a, b);
    TFE_MonitoringNewIntGauge0 TFE_MonitoringDeleteIntGauge0
        TFE_MonitoringGetCellIntGauge0();
    TFE_MonitoringNewIntGauge1 TFE_MonitoringDeleteIntGauge1
        TFE_MonitoringGetCellIntGauge1(a);
    TFE_MonitoringNewIntGauge2 TFE_MonitoringDeleteIntGauge2
        TFE_MonitoringGetCellIntGauge2(a, b);
}

metrics! { bool, () => false;
    TFE_MonitoringNewBoolGauge0 TFE_MonitoringDeleteBoolGauge0
        TFE_MonitoringGetCellBoolGauge0();
    TFE_MonitoringNewBoolGauge1 TFE_MonitoringDeleteBoolGauge1
        TFE_MonitoringGetCellBoolGauge1(a);
    TFE_MonitoringNewBoolGauge2 TFE_MonitoringDeleteBoolGauge2
        TFE_MonitoringGetCellBoolGauge2(a, b);
}

metrics! { String, () => String::new();
    TFE_MonitoringNewStringGauge0 TFE_MonitoringDeleteStringGauge0
        TFE_MonitoringGetCellStringGauge0();
    TFE_MonitoringNewStringGauge1 TFE_MonitoringDeleteStringGauge1
        TFE_MonitoringGetCellStringGauge1(a);
    TFE_MonitoringNewStringGauge2 TFE_MonitoringDeleteStringGauge2
        TFE_MonitoringGetCellStringGauge2(a, b);
    TFE_MonitoringNewStringGauge3 TFE_MonitoringDeleteStringGauge3
        TFE_MonitoringGetCellStringGauge3(a, b, c);
    TFE_MonitoringNewStringGauge4 TFE_MonitoringDeleteStringGauge4
        TFE_MonitoringGetCellStringGauge4(a, b, c, d);
}

metrics! { HistogramProto, (buckets: *const HistogramProto) => arg(buckets, "the buckets")?.clone();
    TFE_MonitoringNewSampler0 TFE_MonitoringDeleteSampler0
        TFE_MonitoringGetCellSampler0();
    TFE_MonitoringNewSampler1 TFE_MonitoringDeleteSampler1
        TFE_MonitoringGetCellSampler1(a);
    TFE_MonitoringNewSampler2 TFE_MonitoringDeleteSampler2
        TFE_MonitoringGetCellSampler2(a, b);
}

cell_functions! {
    TFE_MonitoringCounterCellIncrementBy(cell: i64, by: i64) -> () { *cell = cell.wrapping_add(by) }
    TFE_MonitoringCounterCellValue(cell: i64) -> i64 { *cell }
    TFE_MonitoringIntGaugeCellSet(cell: i64, value: i64) -> () { *cell = value }
    TFE_MonitoringIntGaugeCellValue(cell: i64) -> i64 { *cell }
    TFE_MonitoringBoolGaugeCellSet(cell: bool, value: bool) -> () { *cell = value }
    TFE_MonitoringBoolGaugeCellValue(cell: bool) -> bool { *cell }
    TFE_MonitoringStringGaugeCellSet(cell: String, value: *const c_char) -> () {
        *cell = text(value, "the value")?.into()
    }
    TFE_MonitoringStringGaugeCellValue(cell: String, buffer: *mut TF_Buffer) -> () {
        TF_Buffer::fill(buffer, cell.clone().into())?
    }
    TFE_MonitoringSamplerCellAdd(cell: HistogramProto, value: f64) -> () { add(cell, value) }
    TFE_MonitoringSamplerCellValue(cell: HistogramProto, buffer: *mut TF_Buffer) -> () {
        TF_Buffer::fill(buffer, cell.encode_to_vec())?
    }
}

fn add(histogram: &mut HistogramProto, value: f64) {
    let HistogramProto { min, max, num, sum, sum_squares, bucket_limit, bucket } = histogram;
    let at = bucket_limit.partition_point(|&limit| limit <= value).min(bucket.len() - 1);
    bucket[at] += 1.0;
    (*min, *max) = (min.min(value), max.max(value));
    (*num, *sum, *sum_squares) = (*num + 1.0, *sum + value, *sum_squares + value * value);
}

/// Buckets are an empty histogram.
#[unsafe(export_name = "TFE_MonitoringNewExponentialBuckets")]
unsafe extern "C" fn new_buckets(scale: f64, growth: f64, count: c_int) -> *mut HistogramProto {
    const MOST: c_int = 1 << 16;
    quietly(|| {
        ensure!((1..=MOST).contains(&count), "there cannot be {count} buckets");
        let bucket_limit = (0..count).map(|at| scale * growth.powi(at)).chain([f64::MAX]).collect();
        let (min, max, bucket) = (f64::MAX, f64::MIN, vec![0.0; count as usize + 1]);
        Ok(create(HistogramProto { min, max, bucket_limit, bucket, ..Default::default() }))
    })
}

#[unsafe(export_name = "TFE_MonitoringDeleteBuckets")]
unsafe extern "C" fn delete_buckets(buckets: *mut HistogramProto) {
    delete(buckets)
}
