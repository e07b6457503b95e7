//! Text files as editors save them.

use tenrec_core::{Result, err};

use crate::foreign::refuse_lfs_pointer;

/// UTF-8, or UTF-16 with a byte order mark. The mark is dropped.
pub fn decode_text(file: &[u8]) -> Result<String> {
    refuse_lfs_pointer(file)?;
    let text = match file {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(String::from),
    };
    // UTF-16 without its mark, and UTF-32, would pass for text with NULs in it.
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| err!("the text is not UTF-8: save it in that encoding"))
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_leave_no_trace() {
        let files: [&[u8]; 4] = [
            b"\xc3\xa9\xf0\x9f\xa6\x94",
            b"\xef\xbb\xbf\xc3\xa9\xf0\x9f\xa6\x94",
            b"\xff\xfe\xe9\0\x3e\xd8\x94\xdd",
            b"\xfe\xff\0\xe9\xd8\x3e\xdd\x94",
        ];
        for file in files {
            assert_eq!(decode_text(file).unwrap(), "é\u{1f994}");
        }
    }

    #[test]
    fn other_encodings_damage_and_pointers_are_refused() {
        let files: [&[u8]; 5] =
            [b"caf\xe9", b"a\0b\0", b"\xff\xfe\0\0a\0\0\0", b"\xff\xfea\0b", b"\xff\xfe\x3e\xd8"];
        for file in files {
            assert!(decode_text(file).unwrap_err().message().contains("not UTF-8"), "{file:?}");
        }
        let pointer = decode_text(b"version https://git-lfs.github.com/spec/v1\n");
        assert!(pointer.unwrap_err().message().contains("git lfs pull"));
    }
}
