//! The tools that a program has switched on.

use std::path::PathBuf;
use std::sync::Arc;

use tenrec_core::{Error, Result};
use tenrec_runtime::observe::{Attachment, Observer};
use tenrec_runtime::{Engine, Timeline};

use crate::dump::Dump;
use crate::numerics::NumericsCheck;
use crate::pattern::Pattern;
use crate::report::Report;
use crate::trace::Trace;
use crate::watch::{Watch, WatchedOutput};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub check_numerics: bool,
    /// A pattern for the nodes that the check leaves out.
    pub unchecked: Option<String>,
    pub watch: Option<String>,
    /// Without it, only each watched node's latest value is kept.
    pub watch_folder: Option<PathBuf>,
    pub dump: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub report: Option<PathBuf>,
    /// The report's heading.
    pub title: String,
}

pub struct Tools {
    numerics: Option<Arc<NumericsCheck>>,
    watch: Option<Arc<Watch>>,
    dump: Option<Arc<Dump>>,
    trace: Option<Arc<Trace>>,
    report: Option<Arc<Report>>,
}

impl Tools {
    /// Checks the patterns and opens the files, under temporary names. `names` gives the nodes to
    /// suggest if a pattern is bad.
    pub fn start(settings: &Settings, names: impl Fn() -> Vec<Arc<str>>) -> Result<Tools> {
        let pattern = |text: &Option<String>| {
            text.as_ref().map(|text| Pattern::new(text, &names)).transpose()
        };
        let (except, watched) = (pattern(&settings.unchecked)?, pattern(&settings.watch)?);
        let report = settings.report.as_deref().map(|path| Report::create(path, &settings.title));
        Ok(Tools {
            numerics: settings.check_numerics.then(|| Arc::new(NumericsCheck { except })),
            watch: watched
                .map(|pattern| Arc::new(Watch::new(pattern, settings.watch_folder.clone()))),
            report: report.transpose()?.map(Arc::new),
            trace: settings.trace.as_deref().map(Trace::create).transpose()?,
            dump: settings.dump.as_deref().map(Dump::create).transpose()?.map(Arc::new),
        })
    }

    /// Does `work` with the tools attached, and writes their files even if it fails.
    pub fn during<T>(&self, engine: &Engine, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.conclude(self.observe(engine, work))
    }

    /// Like [`during`](Self::during), but a report does `work` several more times for its times. The
    /// other tools see only the first, which also gives the result.
    pub fn during_repeatable<T>(&self, engine: &Engine, work: impl Fn() -> Result<T>) -> Result<T> {
        let result = self.observe(engine, &work);
        if let (Ok(_), Some(report)) = (&result, &self.report) {
            let _attached =
                [engine.observe(report.clone()), engine.profile().listen(report.clone())];
            report.repeat(&|| work().map(drop));
        }
        self.conclude(result)
    }

    fn observe<T>(&self, engine: &Engine, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _attached = self.attach(engine);
        work()
    }

    fn conclude<T>(&self, result: Result<T>) -> Result<T> {
        match (self.publish(result.as_ref().err()), result) {
            (Err(unwritten), Err(error)) if unwritten != error => {
                Err(Error::new(error.code(), format!("{error}\nand then: {unwritten}")))
            }
            (Err(error), _) | (_, Err(error)) => Err(error),
            (Ok(()), Ok(result)) => self.check_patterns().map(|()| result),
        }
    }

    pub(crate) fn attach(&self, engine: &Engine) -> Vec<Attachment> {
        let observers: [Option<Arc<dyn Observer>>; 5] = [
            self.numerics.clone().map(|tool| tool as _),
            self.watch.clone().map(|tool| tool as _),
            self.dump.clone().map(|tool| tool as _),
            self.trace.clone().map(|tool| tool as _),
            self.report.clone().map(|tool| tool as _),
        ];
        let timelines: [Option<Arc<dyn Timeline>>; 2] =
            [self.trace.clone().map(|tool| tool as _), self.report.clone().map(|tool| tool as _)];
        let observing = observers.into_iter().flatten().map(|tool| engine.observe(tool));
        observing
            .chain(timelines.into_iter().flatten().map(|tool| engine.profile().listen(tool)))
            .collect()
    }

    /// Gives the files their names. One that cannot be written does not keep the others back.
    /// `failure` is why the run stopped, if it did.
    pub(crate) fn publish(&self, failure: Option<&Error>) -> Result<()> {
        let dump = self.dump.as_ref().map_or(Ok(()), |dump| dump.publish());
        let trace = self.trace.as_ref().map_or(Ok(()), |trace| trace.publish());
        dump.and(trace).and(self.report.as_ref().map_or(Ok(()), |report| report.publish(failure)))
    }

    /// Fails if a pattern has matched no node so far.
    pub(crate) fn check_patterns(&self) -> Result<()> {
        let except = self.numerics.as_ref().and_then(|numerics| numerics.except.as_ref());
        self.watch
            .iter()
            .map(|watch| &watch.pattern)
            .chain(except)
            .try_for_each(Pattern::check_used)
    }

    pub fn watched(&self) -> Vec<WatchedOutput> {
        self.watch.as_ref().map_or_else(Vec::new, |watch| watch.seen())
    }
}
