//! `tenrec segment bench`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::{Context, Result};
use tenrec_segment::{Classifier, Timing, Workers, compare_devices};

use super::{ReadArguments, Reading, SizeArguments};
use crate::Report;
use crate::table::table;

#[derive(Args)]
pub struct Arguments {
    /// A model of `tenrec segment train`, or a Labkit .classifier
    model: PathBuf,
    /// A TIFF or PNG file, or an OME-Zarr folder
    image: PathBuf,
    /// A device to compare with the CPU. Repeat it for more [default: every GPU]
    #[arg(long = "device", value_name = "DEVICE")]
    devices: Vec<String>,
    /// The edge of a tile [default: to suit each device]
    #[arg(long, value_name = "PIXELS")]
    tile: Option<NonZeroUsize>,
    #[command(flatten)]
    read: ReadArguments,
    #[command(flatten)]
    size: SizeArguments,
}

pub struct Comparison {
    reading: Reading,
    pixels: usize,
    devices: Vec<(String, Result<Timing>)>,
}

pub fn bench(arguments: Arguments) -> Result<Comparison> {
    let Arguments { model, image, mut devices, tile, read, size } = arguments;
    let (classifier, image) = (Classifier::load(&model)?, read.open(&image, &[])?);
    size.check(&classifier.features, &image)?;
    let open = |name: &String| Workers::new(Context::builder().device(name), None);
    // A device that was asked for and does not exist is a mistake, and no measurement.
    devices.iter().try_for_each(|name| open(name).map(drop))?;
    if devices.is_empty() {
        devices = every_gpu()?;
    }
    devices.insert(0, "CPU:0".into());
    let workers = devices.iter().map(|name| Ok(open(name)?.with_tile(tile)));
    let timings = compare_devices(workers, &classifier, &image)?;
    let pixels = image.extent.region().count();
    Ok(Comparison {
        reading: Reading::of(&image),
        pixels,
        devices: devices.into_iter().zip(timings).collect(),
    })
}

fn every_gpu() -> Result<Vec<String>> {
    let names = Context::builder().device("CPU:0").build()?.devices();
    Ok(names.iter().filter_map(|name| Some(name[name.find("GPU:")?..].into())).collect())
}

fn milliseconds(Timing { copy, compile, compute, .. }: &Timing) -> [f64; 3] {
    [copy, compile, compute].map(|time| time.as_secs_f64() * 1e3)
}

impl Report for Comparison {
    fn text(&self) -> Result<String> {
        let head = ["device", "copy ms", "compile ms", "compute ms", "pixels that differ"];
        let (mut rows, mut failures) = (vec![head.map(String::from).to_vec()], String::new());
        for (device, timing) in &self.devices {
            match timing {
                Ok(timing) => {
                    let [copy, compile, compute] =
                        milliseconds(timing).map(|ms| format!("{ms:.1}"));
                    let differing = format!("{} of {}", timing.differing, self.pixels);
                    rows.push(vec![device.clone(), copy, compile, compute, differing]);
                }
                Err(error) => failures += &format!("{device} failed: {error}\n"),
            }
        }
        Ok(format!("{}{}{failures}", self.reading.text, table("", "<>>>>", &rows)))
    }

    fn is_success(&self) -> bool {
        self.devices.iter().all(|(_, timing)| timing.is_ok())
    }

    fn json(&self) -> Result<Json> {
        let row = |(device, timing): &(String, Result<Timing>)| match timing {
            Ok(timing) => {
                let [copy, compile, compute] = milliseconds(timing);
                json!({
                    "device": device,
                    "copy_ms": copy,
                    "compile_ms": compile,
                    "compute_ms": compute,
                    "differing_pixels": timing.differing,
                })
            }
            Err(error) => json!({ "device": device, "error": error.message() }),
        };
        let devices = Vec::from_iter(self.devices.iter().map(row));
        Ok(json!({ "read": [self.reading.json], "pixels": self.pixels, "devices": devices }))
    }
}
