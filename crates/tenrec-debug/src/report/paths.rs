//! Keeps this machine's folders out of a page that is made to be passed on.

use std::path::{Path, is_separator};

/// `text` with each absolute path cut down to what follows its last folder. Only folders that exist
/// count, which spares a node named `/encoder/Conv`.
pub(super) fn without_folders(text: &str) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        let starts_word = !result.ends_with(|c: char| c.is_alphanumeric() || "._/\\".contains(c));
        let folder = if starts_word { folder_len(rest) } else { 0 };
        result.extend((folder == 0).then_some(next));
        rest = &rest[if folder == 0 { next.len_utf8() } else { folder }..];
    }
    result
}

/// The length of the absolute folder that `text` starts with, unless that is a root.
fn folder_len(text: &str) -> usize {
    if !Path::new(text).is_absolute() {
        return 0;
    }
    let folders = text.match_indices(is_separator).map(|(at, _)| Path::new(&text[..=at]));
    let deepest = folders.take_while(|folder| folder.is_dir()).last();
    deepest.filter(|folder| folder.parent().is_some()).map_or(0, |folder| folder.as_os_str().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_paths_lose_their_folders() {
        let folder = tempfile::Builder::new().prefix("my módels").tempdir().unwrap();
        let file = folder.path().join("words.txt");
        let text = format!("node '/encoder/Conv' cannot read '{0}' or {0}: a/b", file.display());
        assert_eq!(
            without_folders(&text),
            "node '/encoder/Conv' cannot read 'words.txt' or words.txt: a/b"
        );
    }
}
