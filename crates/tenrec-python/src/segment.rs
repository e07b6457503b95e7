//! Pixel classification of `[t, z, channel, y, x]` arrays, under `tenrec.segment`.

use std::path::PathBuf;

use pyo3::prelude::*;
use tenrec_core::{DType, Result, Value, err};
use tenrec_segment::{
    Calibration, DEFAULT_SIGMAS, Family, FeatureSet, ForestOptions, Image, Labels, Training,
    Workers,
};

use crate::arrays::{to_array, to_value};
use crate::fork::Placement;
use crate::model::{settings, thread_count};
use crate::work::detached;

/// The arguments of `tenrec.segment.train`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    /// Along x, y and z.
    spacing: Option<[f64; 3]>,
    sigmas: Option<Vec<f64>>,
    filters: Option<Vec<String>>,
    by_slice: bool,
    trees: usize,
    seed: u64,
    device: Option<String>,
    threads: Option<isize>,
}

#[pyclass(frozen, module = "tenrec._native")]
pub struct Classifier(Training);

fn workers(device: Option<&str>, threads: Option<isize>) -> Result<Workers> {
    let threads = thread_count(threads)?;
    let settings = settings(device, threads);
    Placement::of(&settings.clone().build()?)?;
    Workers::new(settings, threads)
}

fn pixels(array: &Bound<'_, PyAny>) -> PyResult<Value> {
    to_value(array, Some(DType::F32), "image")
}

fn train(examples: Vec<(Value, Value)>, options: Options) -> Result<Training> {
    let calibration = options.spacing.map_or_else(Calibration::default, |[x, y, z]| Calibration {
        pixel_size: Some([x, y]),
        spacing: Some(z),
        ..Calibration::default()
    });
    let (mut images, mut labels) = (Vec::new(), Vec::new());
    for (image, marks) in examples {
        let image = Image::in_memory("the image", image, calibration.clone())?;
        let marks = Image::in_memory("the labels", marks, Calibration::default())?;
        labels.push(Labels::of_image(&marks, &image)?);
        images.push(image);
    }
    let first = images.first().ok_or_else(|| err!("there is no image"))?;
    let filters = match &options.filters {
        Some(names) => names.iter().map(|name| name.parse()).collect::<Result<_>>()?,
        None => Family::DEFAULT.to_vec(),
    };
    let sigmas = options.sigmas.as_deref().unwrap_or(&DEFAULT_SIGMAS);
    let features = FeatureSet::new(first, &filters, sigmas, options.by_slice)?;
    Labels::unite(&mut labels)?;
    let examples = Vec::from_iter(images.into_iter().zip(labels));
    let forest = ForestOptions { trees: options.trees, seed: options.seed };
    let workers = workers(options.device.as_deref(), options.threads)?;
    tenrec_segment::train(&workers, &examples, features, forest, &|_| {})
}

#[pymethods]
impl Classifier {
    #[staticmethod]
    fn train<'py>(
        py: Python<'py>,
        examples: Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>,
        options: Options,
    ) -> PyResult<Classifier> {
        let examples = examples.iter().map(|(image, labels)| Ok((pixels(image)?, pixels(labels)?)));
        let examples = examples.collect::<PyResult<_>>()?;
        detached(py, || train(examples, options)).map(Classifier)
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Classifier> {
        let classifier = detached(py, || tenrec_segment::Classifier::load(&path))?;
        Ok(Classifier(Training { classifier, out_of_bag_accuracy: None }))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.classifier.save(&path))
    }

    /// Gives `[channel, t * z, y, x]`.
    fn apply<'py>(
        &self,
        image: &Bound<'py, PyAny>,
        probabilities: bool,
        device: Option<&str>,
        threads: Option<isize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, pixels) = (image.py(), pixels(image)?);
        let result = detached(py, || {
            let image = Image::in_memory("the image", pixels, Calibration::default())?;
            let workers = workers(device, threads)?;
            tenrec_segment::predict(&workers, &self.0.classifier, &image, probabilities)
        });
        to_array(py, result?)
    }

    #[getter]
    fn classes(&self) -> Vec<(&str, u16)> {
        self.0.classifier.classes.iter().map(|class| (&*class.name, class.value)).collect()
    }

    #[getter]
    fn channels(&self) -> usize {
        self.0.classifier.features.channels()
    }

    #[getter]
    fn out_of_bag_accuracy(&self) -> Option<f64> {
        self.0.out_of_bag_accuracy
    }
}
