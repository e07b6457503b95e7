use std::os::unix::fs::symlink;
use std::{fs, thread};

use tenrec_core::Code;

use super::*;

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Scratch {
        Scratch(tempfile::tempdir().unwrap())
    }

    fn at(&self, name: &str) -> String {
        self.0.path().canonicalize().unwrap().join(name).to_str().unwrap().into()
    }

    fn open(&self) -> FileAccess {
        fs::create_dir(self.at("open")).unwrap();
        FileAccess::below(self.at("open").as_ref()).unwrap()
    }

    fn count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

fn save(access: &FileAccess, prefix: &str, key: &str, number: i64) -> Result<()> {
    let value = &Value::scalar(number)?;
    access.write_checkpoint(prefix, &[SavedTensor { key, value, block: None }])
}

/// As TensorFlow's savers do it.
fn save_in_parts(access: &FileAccess, prefix: &str, temp: &str, number: i64) -> Result<()> {
    let parts = [0, 1].map(|part| format!("{prefix}{temp}/part-0000{part}-of-00002"));
    save(access, &parts[0], "a", number)?;
    save(access, &parts[1], "b", number)?;
    access.merge_checkpoints(&[&parts[0], &parts[1]], prefix)
}

fn restore(access: &FileAccess, prefix: &str, key: &str) -> Result<i64> {
    access.open_checkpoint(prefix)?.tensor(key)?.to_i64()
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(result: Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::PermissionDenied, "{error}");
}

#[test]
fn no_path_leads_out_of_the_open_folder() {
    let scratch = Scratch::new();
    let access = scratch.open();
    symlink(scratch.at(""), scratch.at("open/up")).unwrap();
    symlink(scratch.at("absent"), scratch.at("open/dangling")).unwrap();
    access.replace("new/file", b"a").unwrap();
    access.append(&scratch.at("open/new/file"), b"b").unwrap();
    assert_eq!(access.read("new/file").unwrap(), "ab");
    save_in_parts(&access, "new/c", "_temp", 1).unwrap();
    assert_eq!(restore(&access, "new/c", "b").unwrap(), 1);
    for path in ["", ".", "../file", "new/../../file", "up/file", &scratch.at("open2/file")] {
        assert_denied(access.read(path));
        assert_denied(access.replace(path, b""));
        assert_denied(access.append(path, b""));
        assert_denied(save(&access, path, "a", 1));
        assert_denied(access.merge_checkpoints(&["new/c"], path));
    }
    assert_denied(access.append("dangling", b""));
    assert_denied(FileAccess::NOTHING.read(&scratch.at("open/new/file")));
    assert_eq!(scratch.count(), 1);
}

#[test]
fn the_files_of_a_checkpoint_are_confined_like_its_prefix() {
    for suffix in [".index", ".data-00000-of-00001"] {
        let scratch = Scratch::new();
        let access = scratch.open();
        let (inside, outside) = (scratch.at("open/c") + suffix, scratch.at("outside"));
        save(&access, "c", "a", 1).unwrap();
        fs::rename(&inside, &outside).unwrap();
        symlink(&outside, &inside).unwrap();
        let content = fs::read(&outside).unwrap();
        assert_denied(restore(&access, "c", "a"));
        assert_denied(access.merge_checkpoints(&["c"], "merged"));
        save(&access, "c", "a", 2).unwrap();
        assert_eq!(restore(&access, "c", "a").unwrap(), 2);
        assert_eq!(fs::read(&outside).unwrap(), content);
    }
}

#[test]
fn a_named_path_is_open_in_its_run_with_the_parts_of_a_saver() {
    let scratch = Scratch::new();
    let (prefix, linked) = (scratch.at("new/c"), scratch.at("new/linked"));
    let names = [&prefix, &linked, &scratch.at("new")].map(|name| Value::string(name.clone()));
    let run = FileAccess::NOTHING.for_run(&names);
    for temp in ["_temp", "_temp_5f3a09"] {
        save_in_parts(&run, &prefix, temp, 7).unwrap();
        assert_eq!(restore(&run, &prefix, "b").unwrap(), 7);
    }
    assert_eq!(fs::read_dir(scratch.at("new")).unwrap().count(), 3);
    for suffix in ["2", "/part", "_temp/../part", "_temp/part/../../x", "_temp/../../part"] {
        assert_denied(save(&run, &(prefix.clone() + suffix), "a", 1));
    }
    assert_denied(run.replace(&(prefix.clone() + "_temp/part"), b""));
    symlink(scratch.at(""), linked.clone() + "_temp").unwrap();
    assert_denied(save_in_parts(&run, &linked, "_temp", 1));
    assert_denied(restore(&run.for_run([]), &prefix, "b"));
    assert_eq!(scratch.count(), 1);
}

#[test]
fn savers_at_one_prefix_take_turns_and_a_run_restores_one_checkpoint() {
    let scratch = Scratch::new();
    let (prefix, run) = (&scratch.at("c"), || FileAccess::ALL.for_run([]));
    save_in_parts(&run(), prefix, "_temp", 0).unwrap();
    thread::scope(|scope| {
        let saver = |n| move || (0..20).try_for_each(|_| save_in_parts(&run(), prefix, "_temp", n));
        let savers = [1, 2, 3].map(|number| scope.spawn(saver(number)));
        while !savers.iter().all(|saver| saver.is_finished()) {
            let run = run();
            assert_eq!(restore(&run, prefix, "a").unwrap(), restore(&run, prefix, "b").unwrap());
        }
        savers.into_iter().for_each(|saver| saver.join().unwrap().unwrap());
    });
    assert_eq!(scratch.count(), 3);
}
