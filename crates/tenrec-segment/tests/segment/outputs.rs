//! No output takes the place of an input, however its path is spelt.

use super::*;

#[test]
fn a_path_through_missing_folders_is_followed() {
    let scratch = Scratch::new();
    let (input, at) = (scratch.file("pixels"), |name| scratch.folder.path().join(name));
    for output in ["new/../0", "new/deeper/../.././0"] {
        assert_refused(check_outputs(&[&input], &[&at(output)]), "would replace an input");
    }
    assert_refused(check_outputs(&[], &[&at("out"), &at("new/../out")]), "two outputs");
    check_outputs(&[&input], &[&at("new/0"), &at("new/../1")]).unwrap();
    assert_refused(check_outputs(&[&at("a.zarr/labels/b")], &[&at("a.zarr")]), "would replace");
    assert_refused(check_outputs(&[&at("a.zarr")], &[&at("a.zarr/0/0")]), "inside an input");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(".", at("link")).unwrap();
        assert_refused(check_outputs(&[&input], &[&at("new/../link/0")]), "would replace");
        assert_refused(check_outputs(&[], &[&at("out"), &at("link/out")]), "two outputs");
    }
}
