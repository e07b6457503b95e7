//! The files that belong to a model, which are the only ones that it may name.

use std::path::{Component, Path, PathBuf};

use tenrec_core::{Result, ensure};
use tenrec_fs::Location;

#[derive(Clone, Debug)]
pub struct ModelFolder {
    path: PathBuf,
    /// Where the folder and the model's main file really are. In a cache such as Hugging Face's,
    /// all of a model's files are links into one other folder.
    roots: [PathBuf; 2],
    /// The prefix of a TF1 checkpoint, which shares its folder and so owns nothing else in it.
    checkpoint: Option<PathBuf>,
}

impl ModelFolder {
    pub(crate) fn of(main_file: &Path) -> Result<ModelFolder> {
        let parent = |mut file: PathBuf| {
            file.pop();
            file
        };
        let real = parent(std::path::absolute(main_file)?).canonicalize()?;
        // Graphs join paths with '/', which is no separator after Windows's `\\?\`.
        let path = dunce::simplified(&real).into();
        Ok(ModelFolder { path, roots: [real, parent(main_file.canonicalize()?)], checkpoint: None })
    }

    pub(crate) fn with_checkpoint_alone(self, prefix: PathBuf) -> ModelFolder {
        ModelFolder { checkpoint: Some(prefix), ..self }
    }

    /// It is absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The prefix of a SavedModel's checkpoint. The model does not choose it, so it may be a link
    /// to anywhere.
    pub(crate) fn variables(&self) -> PathBuf {
        self.checkpoint.clone().unwrap_or_else(|| self.path.join("variables").join("variables"))
    }

    /// The file that the model calls `name`, which need not exist. A relative name starts here.
    pub(crate) fn file(&self, name: &Path) -> Result<Location> {
        let (full, name) = (self.path.join(name), name.display());
        let is_below = |rest: &Path| {
            let mut parts = rest.components();
            rest != "" && parts.all(|part| matches!(part, Component::Normal(_)))
        };
        ensure!(
            self.checkpoint.is_none() && full.strip_prefix(&self.path).is_ok_and(is_below),
            PermissionDenied,
            "the model names '{name}', which is outside its folder"
        );
        let file = Location::confined(full, self.roots.clone());
        ensure!(
            file.check().is_ok(),
            PermissionDenied,
            "the model names '{name}', which links to {}, outside its folder; if that is meant, \
             use a copy of the folder made with `cp -RL`",
            tenrec_fs::resolve(file.path())?.display()
        );
        Ok(file)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use tenrec_core::Code;

    use super::*;

    #[test]
    fn names_and_links_stay_with_the_model() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().canonicalize().unwrap().join(name);
        for folder in ["model", "blobs"] {
            fs::create_dir(at(folder)).unwrap();
        }
        for file in ["blobs/1", "blobs/2", "private"] {
            fs::write(at(file), "").unwrap();
        }
        let links = [("main", "blobs/1"), ("words", "blobs/2"), ("out", "private"), ("up", "")];
        for (link, target) in links {
            symlink(at(target), at("model").join(link)).unwrap();
        }
        let folder = ModelFolder::of(&at("model/main")).unwrap();
        for name in ["words".into(), "./words".into(), at("model/words")] {
            assert_eq!(folder.file(&name).unwrap().path(), at("model/words"));
        }
        assert_eq!(folder.file("a/b".as_ref()).unwrap().path(), at("model/a/b"));
        let outside = ["", ".", "../private", "a/../../private", "out", "up/private", "up/absent"];
        for name in outside.map(PathBuf::from).into_iter().chain([at("private"), at("model2/a")]) {
            assert_eq!(folder.file(&name).unwrap_err().code(), Code::PermissionDenied, "{name:?}");
        }
    }
}
