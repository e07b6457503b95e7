//! A driver that is opened by its first work, so that listing a device costs no context.

use std::sync::{Arc, OnceLock};

use tenrec_core::{Download, Result};

use crate::{Adapter, Dispatch, Driver, Info, Resource, SerialRead, Source};

pub(crate) struct Deferred {
    adapter: Adapter,
    opened: OnceLock<Result<Arc<dyn Driver>>>,
}

impl Deferred {
    pub fn new(adapter: Adapter) -> Deferred {
        Deferred { adapter, opened: OnceLock::new() }
    }

    fn driver(&self) -> Result<&dyn Driver> {
        self.opened.get_or_init(|| self.adapter.driver()).as_deref().map_err(Clone::clone)
    }
}

impl Driver for Deferred {
    fn info(&self) -> &Info {
        &self.adapter.info
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        self.driver()?.allocate(bytes)
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        self.driver()?.write(buffer, offset, bytes)
    }

    fn compile(&self, source: &Source, binary: Option<&[u8]>) -> Result<Resource> {
        self.driver()?.compile(source, binary)
    }

    fn binary(&self, program: &Resource) -> Option<Vec<u8>> {
        self.driver().ok()?.binary(program)
    }

    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        self.driver()?.submit(batch)
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        match self.driver() {
            Ok(driver) => driver.read(buffer, bytes),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }
    }

    fn read_with_serial(&self, buffer: &Resource, bytes: usize, serial: &Resource) -> SerialRead {
        match self.driver() {
            Ok(driver) => driver.read_with_serial(buffer, bytes, serial),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }
    }

    /// A device that cannot be opened counts as lost.
    fn loss(&self) -> Option<String> {
        self.opened.get()?.as_ref().map_or_else(|error| Some(error.to_string()), |it| it.loss())
    }
}
