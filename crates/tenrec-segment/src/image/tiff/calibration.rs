//! The size of a pixel, from tags and descriptions, with every length in one unit.

use super::directory::{Directory, tag};
use crate::Calibration;
use crate::image::calibration::{factor, unescape_initial};

/// Looks up a key of a description.
pub(super) type Values<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Calibration {
    /// What the standard tags say.
    pub(super) fn from_tags(directory: &Directory) -> Calibration {
        let size = |tag| directory.ratio(tag).map(f64::recip).filter(|size| size.is_normal());
        let pixel_size = size(tag::X_RESOLUTION).map(|x| [x, size(tag::Y_RESOLUTION).unwrap_or(x)]);
        let unit = match directory.number(tag::RESOLUTION_UNIT) {
            Some(2) => Some("inch".into()),
            Some(3) => Some("cm".into()),
            Some(4) => Some("mm".into()),
            Some(5) => Some("um".into()),
            _ => None,
        };
        Calibration { pixel_size, unit: pixel_size.and(unit), ..Calibration::default() }
    }

    /// ImageJ's `unit` is that of the tags' pixel width, and y and z may have their own.
    pub(super) fn read_imagej(&mut self, value: Values<'_>) {
        let unit = named_unit(value);
        // ImageJ leaves out a spacing of 1.
        let is_sized = self.pixel_size.is_some() && unit.is_some() || value("zunit").is_some();
        self.spacing = is_sized.then_some(1.0);
        self.name_unit(unit);
        self.read_imagej_keys(value);
    }

    /// tifffile stores any keys, and its users borrow those of ImageJ and OME.
    pub(super) fn read_shaped(&mut self, value: Values<'_>) {
        self.name_unit(named_unit(value));
        self.read_imagej_keys(value);
        self.read_ome(value);
    }

    /// Micro-Manager's tags count per centimetre, whatever unit its description names.
    fn name_unit(&mut self, unit: Option<String>) {
        let Some(unit) = unit else { return };
        // Inches are what programs write when they are not told.
        let tagged = self.unit.take().filter(|tagged| tagged != "inch");
        let scale = tagged.and_then(|tagged| factor(&tagged, &unit)).unwrap_or(1.0);
        self.pixel_size = self.pixel_size.map(|size| size.map(|length| length * scale));
        self.unit = Some(unit);
    }

    fn read_imagej_keys(&mut self, value: Values<'_>) {
        let scale = |key| match (value(key), &self.unit) {
            (Some(own), Some(unit)) => factor(&own, unit),
            _ => Some(1.0),
        };
        let (y_scale, z_scale) = (scale("yunit"), scale("zunit"));
        if y_scale != Some(1.0) {
            let [x, y] = self.pixel_size.unwrap_or([1.0; 2]);
            self.pixel_size = Some([x, y_scale.map_or(x, |scale| y * scale)]);
        }
        self.spacing = length(value("spacing")).or(self.spacing).zip(z_scale).map(|(z, by)| z * by);
        (self.frame_interval, self.time_unit) = (length(value("finterval")), value("tunit"));
    }

    pub(super) fn read_ome(&mut self, value: Values<'_>) {
        let units = ['X', 'Y', 'Z'].map(|axis| value(&format!("PhysicalSize{axis}Unit")));
        let measure = |(axis, unit): (char, usize)| {
            let size = length(value(&format!("PhysicalSize{axis}")))?;
            Some((size, units[unit].as_deref().unwrap_or("um")))
        };
        let found = Calibration::of_measures([('X', 0), ('Y', 1), ('Z', 2)].map(measure));
        if found.pixel_size.is_some() {
            (self.pixel_size, self.spacing, self.unit) =
                (found.pixel_size, found.spacing, found.unit);
        }
        if let Some(interval) = length(value("TimeIncrement")) {
            (self.frame_interval, self.time_unit) = (Some(interval), value("TimeIncrementUnit"));
        }
    }
}

fn named_unit(value: Values<'_>) -> Option<String> {
    value("unit")
        .map(|unit| unescape_initial(&unit).unwrap_or(unit))
        .filter(|unit| !matches!(unit.as_str(), "" | "null" | "pixel" | "pixels"))
}

fn length(text: Option<String>) -> Option<f64> {
    text?.parse().ok().map(f64::abs).filter(|length| length.is_normal())
}
