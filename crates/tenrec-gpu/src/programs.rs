//! Compiled shaders, in memory and on disk.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{Code, Result, ensure, err};

use crate::disk::DiskCache;
use crate::queue::Queue;
use crate::{Resource, Settings, Source};

pub(crate) struct Programs {
    queue: Arc<Queue>,
    /// Rejections are kept too, so that each is tried and reported once.
    known: Mutex<HashMap<Arc<Source>, Result<Resource>>>,
    disk: Option<DiskCache>,
    pub settings: Settings,
}

impl Programs {
    pub fn new(queue: Arc<Queue>, settings: &Settings) -> Programs {
        let disk = settings
            .cache
            .as_ref()
            .map(|cache| DiskCache::new(&cache.join("kernels"), queue.driver.info()));
        Programs { queue, known: Mutex::default(), disk, settings: settings.clone() }
    }

    /// `Unimplemented` if the driver rejects `source`, or is known to run it wrongly.
    pub fn get(&self, source: &Arc<Source>) -> Result<Resource> {
        if let Some(known) = self.known.lock().get(source) {
            return known.clone();
        }
        let program = self.load(source);
        if program.as_ref().err().is_none_or(|error| error.code() == Code::Unimplemented) {
            self.known.lock().insert(source.clone(), program.clone());
        }
        program
    }

    fn load(&self, source: &Source) -> Result<Resource> {
        let Queue { driver, counters, .. } = &*self.queue;
        let (name, info) = (&source.name, driver.info());
        ensure!(!self.settings.avoids(name), Unimplemented, "{name} is wrong on {info}");
        self.queue.ensure_open()?;
        let _span = tracing::debug_span!("compile", shader = name).entered();
        let binary = self.disk.as_ref().and_then(|disk| disk.get(&source.text));
        if let Some(program) = binary.and_then(|binary| driver.compile(source, Some(&binary)).ok())
        {
            counters.add(|counts| counts.cache_hits += 1);
            return Ok(program);
        }
        self.settings.on_compile.iter().for_each(|notify| notify(name));
        let compiled = driver.compile(source, None);
        self.queue.ensure_alive()?;
        let program = compiled.map_err(|error| match error.code() {
            Code::ResourceExhausted | Code::FailedPrecondition => error,
            _ => {
                self.settings.warn(format_args!(
                    "the CPU stands in for {name}, which {info} rejects:\n{error}"
                ));
                err!(Unimplemented, "{name} does not compile on {info}:\n{error}")
            }
        })?;
        counters.add(|counts| counts.compiles += 1);
        if let Some(disk) = &self.disk
            && let Some(binary) = driver.binary(&program)
            && let Err(error) = disk.put(&source.text, &binary)
        {
            tracing::debug!(%error, "cannot keep the compiled {name}");
        }
        Ok(program)
    }
}
