//! Switching tools on from outside, for a program that cannot be changed.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use tenrec_core::{Result, bail, err};
use tenrec_runtime::Engine;
use tenrec_runtime::observe::{Attachment, Event, Interest, Label, Observer};

use crate::{Settings, Tools};

/// Attaches the tools that the environment asks for, for as long as `engine` lives. All engines of
/// the process share them, and so write to the same files.
pub fn attach_from_environment(engine: &Engine) -> Result<()> {
    static TOOLS: LazyLock<Result<Option<Tools>>> = LazyLock::new(start);
    static REMINDER: Mutex<Weak<UnmatchedPatternWarning>> = Mutex::new(Weak::new());
    let Some(tools) = TOOLS.as_ref().map_err(Clone::clone)? else { return Ok(()) };
    tools.attach(engine).into_iter().for_each(Attachment::keep);
    if tools.check_patterns().is_err() {
        let mut shared = REMINDER.lock();
        let reminder = shared.upgrade().unwrap_or_else(|| Arc::new(UnmatchedPatternWarning(tools)));
        *shared = Arc::downgrade(&reminder);
        engine.observe(reminder).keep();
    }
    Ok(())
}

fn start() -> Result<Option<Tools>> {
    let settings = settings(|name| env::var_os(name).filter(|value| !value.is_empty()))?;
    if settings == Settings::default() {
        return Ok(None);
    }
    let tools = Tools::start(&settings, Vec::new);
    // The program may never say that it has finished, so the files get their names at once.
    let tools = tools.and_then(|tools| tools.publish(None).map(|()| Some(tools)));
    tools.map_err(|error| error.within("Tenrec's debugging variables"))
}

fn settings(variable: impl Fn(&str) -> Option<std::ffi::OsString>) -> Result<Settings> {
    let text = |name: &str| {
        variable(name)
            .map(|value| value.into_string().map_err(|_| err!("{name} is not UTF-8")))
            .transpose()
    };
    let path = |name| variable(name).map(PathBuf::from);
    let check_numerics = match text("TENREC_CHECK_NUMERICS")?.as_deref() {
        None | Some("0" | "false") => false,
        Some("1" | "true") => true,
        Some(other) => bail!("TENREC_CHECK_NUMERICS must be 0 or 1, not '{other}'"),
    };
    let watch = text("TENREC_WATCH")?;
    Ok(Settings {
        check_numerics,
        unchecked: text("TENREC_UNCHECKED")?.filter(|_| check_numerics),
        watch_folder: watch
            .as_ref()
            .map(|_| path("TENREC_WATCH_DIR").unwrap_or_else(|| ".".into())),
        watch,
        dump: path("TENREC_DUMP"),
        trace: path("TENREC_TRACE"),
        ..Settings::default()
    })
}

/// Goes with the last engine. No call can fail for a pattern that has matched nothing, since the
/// next graph might have the node, so this is the only way to tell the user who set it.
struct UnmatchedPatternWarning(&'static Tools);

impl Observer for UnmatchedPatternWarning {
    fn interest(&self, _: &Label) -> Interest {
        Interest::Nothing
    }

    fn observe(&self, _: &Event<'_>) -> Result<()> {
        Ok(())
    }
}

impl Drop for UnmatchedPatternWarning {
    fn drop(&mut self) {
        if let Err(error) = self.0.check_patterns() {
            _ = writeln!(std::io::stderr(), "tenrec: {error}");
        }
    }
}
