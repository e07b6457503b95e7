//! Sizes as people write them.

use crate::{Result, err};

/// A number of bytes such as `4096`, `512M` or `1.5GiB`. Every prefix is a power of 1024.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| number * 1024f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| (1.0..u64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| err!("'{text}' is not a size such as 512M"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_prefixes() {
        let sizes = ["4096", "2k", "512 MB", "1.5GiB"].map(|text| parse_bytes(text).unwrap());
        assert_eq!(sizes, [4096, 2048, 512 << 20, 3 << 29]);
        for text in ["", "0", "-1G", "G", "1X", "nan", "inf", "1 gig", "99999999999T"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
