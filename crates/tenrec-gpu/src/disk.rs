//! Compiled shaders on disk: one folder per driver, one file per source.
//!
//! A file is [`MAGIC`], the CRC-32C of the rest, the length of the key, the key, and the driver's
//! binary. Numbers have four bytes, the lowest first. The key is the driver's identity and the
//! whole source, so neither a collision of names nor damage can give a wrong program.
//! The [verdicts](crate::first_use) on kinds of shaders are kept in the same way.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::Info;

/// Its last byte is the format's version.
const MAGIC: &[u8; 8] = b"tenreck\x01";

pub(crate) struct DiskCache {
    folder: PathBuf,
    driver: String,
}

/// FNV-1a, which unlike the standard hasher is the same in every build.
fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

impl DiskCache {
    pub fn new(shelf: &Path, info: &Info) -> DiskCache {
        let driver = info.identity();
        let folder = shelf.join(format!("{}-{:016x}", info.api, digest(&driver)));
        DiskCache { folder, driver }
    }

    fn entry(&self, source: &str) -> (PathBuf, String) {
        let key = format!("{}\n{source}", self.driver);
        (self.folder.join(format!("{:016x}", digest(&key))), key)
    }

    pub fn get(&self, source: &str) -> Option<Vec<u8>> {
        let (path, key) = self.entry(source);
        decode(&fs::read(path).ok()?, &key).map(Vec::from)
    }

    pub fn put(&self, source: &str, binary: &[u8]) -> tenrec_core::Result<()> {
        let (path, key) = self.entry(source);
        // An entry has a checksum and can be made again, so nothing waits for the disk.
        let (staged, mut file) = tenrec_fs::StagedFile::create(path)?;
        file.write_all(&encode(&key, binary))?;
        staged.publish_unsynced()
    }
}

fn encode(key: &str, binary: &[u8]) -> Vec<u8> {
    let body = [&(key.len() as u32).to_le_bytes(), key.as_bytes(), binary].concat();
    [&MAGIC[..], &crc32c::crc32c(&body).to_le_bytes(), &body].concat()
}

fn decode<'a>(file: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let (sum, body) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
    let rest = body.strip_prefix(&(key.len() as u32).to_le_bytes())?;
    rest.strip_prefix(key.as_bytes()).filter(|_| crc32c::crc32c(body).to_le_bytes() == *sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = b"tenreck\x01\x5f\x1d\xbb\x28\x03\0\0\0keybinary";

    #[test]
    fn version_1_stays_readable() {
        assert_eq!(encode("key", b"binary"), VERSION_1);
        assert_eq!(decode(VERSION_1, "key").unwrap(), b"binary");
        assert_eq!(decode(VERSION_1, "other"), None);
    }

    #[test]
    fn any_damage_is_noticed() {
        for at in 0..VERSION_1.len() {
            let mut damaged = VERSION_1.to_vec();
            damaged[at] ^= 1;
            assert_eq!((decode(&damaged, "key"), decode(&VERSION_1[..at], "key")), (None, None));
        }
    }
}
