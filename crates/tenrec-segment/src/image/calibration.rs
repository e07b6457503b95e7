//! The size of a pixel, and units of length.

/// 1200 dots per inch, in micrometres. Programs that know no size write one for printing.
const FINEST_PRINT: f64 = 21.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calibration {
    /// Along x and y.
    pub pixel_size: Option<[f64; 2]>,
    /// From one slice to the next.
    pub spacing: Option<f64>,
    pub unit: Option<String>,
    /// From one frame to the next, in seconds unless there is a `time_unit`.
    pub frame_interval: Option<f64>,
    pub time_unit: Option<String>,
}

impl Calibration {
    /// The size of a pixel along x, y and z, in units of the first.
    pub(crate) fn proportions(&self) -> [f64; 3] {
        let [x, y] = self.pixel_size.unwrap_or([1.0; 2]);
        [1.0, y / x, self.spacing.unwrap_or(x) / x]
    }

    /// Lengths along x, y and z in one unit. Those that are not positive are unknown.
    pub(super) fn of_lengths(lengths: [Option<f64>; 3], unit: Option<&str>) -> Calibration {
        let [x, y, z] = lengths.map(|length| length.filter(|it| it.is_normal() && *it > 0.0));
        let Some(x) = x else { return Calibration::default() };
        let (pixel_size, unit) = (Some([x, y.unwrap_or(x)]), unit.map(String::from));
        Calibration { pixel_size, spacing: z, unit, ..Calibration::default() }
    }

    /// Lengths along x, y and z, each with its unit. They are brought to micrometres if x can be.
    pub(super) fn of_measures(measures: [Option<(f64, &str)>; 3]) -> Calibration {
        // Formats that demand a scale have 1 where none is known.
        let is_known = measures.iter().flatten().any(|&measure| measure != (1.0, ""));
        let Some((_, unit)) = measures[0].filter(|_| is_known) else {
            return Calibration::default();
        };
        let unit = if micrometres(unit).is_some() { "um" } else { unit };
        let lengths = measures.map(|it| it.and_then(|(size, own)| Some(size * factor(own, unit)?)));
        Calibration::of_lengths(lengths, Some(unit).filter(|unit| !unit.is_empty()))
    }

    /// The width of a pixel in micrometres, if it was measured.
    pub(crate) fn micrometres(&self) -> Option<f64> {
        let unit = self.unit.as_deref()?;
        let width = self.pixel_size?[0] * micrometres(unit)?;
        (width < FINEST_PRINT || !matches!(unit, "inch" | "cm")).then_some(width)
    }

    /// Along x, y and z, as far as they are known.
    pub fn sizes(&self) -> Vec<f64> {
        // What programs write when they know nothing.
        let is_known = |size: &[f64; 2]| *size != [1.0; 2] || self.micrometres().is_some();
        let plane = self.pixel_size.filter(is_known).or(self.spacing.map(|_| [1.0; 2]));
        plane.into_iter().flatten().chain(self.spacing).collect()
    }
}

/// Such as `0.5 x 0.5 x 2`, to four digits.
pub(crate) fn size_words(sizes: &[f64]) -> String {
    let rounded = |size: &f64| format!("{size:.3e}").parse().unwrap_or(*size).to_string();
    Vec::from_iter(sizes.iter().map(rounded)).join(" x ")
}

/// What converts a length, if the units can be compared. A kymograph's seconds cannot.
pub(super) fn factor(from: &str, to: &str) -> Option<f64> {
    if from == to { Some(1.0) } else { Some(micrometres(from)? / micrometres(to)?) }
}

pub(super) fn micrometres(unit: &str) -> Option<f64> {
    let unit = unescape_initial(unit).unwrap_or_else(|| unit.into());
    // In a word, case and plural mean nothing. But Mm and ms are not mm and m.
    let word = unit.to_lowercase().replace("metre", "meter");
    Some(match if unit.chars().count() > 2 { word.trim_end_matches('s') } else { &unit } {
        "pm" | "picometer" => 1e-6,
        "\u{c5}" | "\u{212b}" | "A" | "angstrom" | "\u{e5}ngstr\u{f6}m" => 1e-4,
        "nm" | "nanometer" => 1e-3,
        "um" | "\u{b5}m" | "\u{3bc}m" | "micron" | "micrometer" => 1.0,
        "mm" | "millimeter" => 1e3,
        "cm" | "centimeter" => 1e4,
        "in" | "inch" | "inche" => 25_400.0,
        "dm" => 1e5,
        "m" | "meter" => 1e6,
        "km" => 1e9,
        _ => return None,
    })
}

/// A unit whose first letter is escaped as ImageJ does it.
pub(super) fn unescape_initial(unit: &str) -> Option<String> {
    let (digits, rest) = unit.strip_prefix("\\u")?.split_at_checked(4)?;
    let initial = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
    Some(format!("{initial}{rest}"))
}
