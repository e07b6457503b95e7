//! Consecutive kernels on one device.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tenrec_core::{
    Buffer, DType, Error, HostBuffer, Kernel, Region, Result, check_cancellation, ensure, err,
};
use tenrec_graph::compile::Label;
use tenrec_graph::optimize::Fork;

use super::bands::Bands;
use super::slices::Slices;
use crate::device::Target;
use crate::profile::Profile;

/// Where an operand is during a run.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Input(usize),
    Constant(usize),
    /// An intermediate in host memory.
    Arena {
        offset: usize,
        len: usize,
    },
    /// An intermediate on a device, which pools its own memory.
    Temporary(usize),
    Result(usize),
}

pub(super) enum Body {
    Kernel(Box<dyn Kernel>),
    Slices(Box<Slices>),
    Bands(Bands),
}

pub(super) struct Launch {
    pub body: Body,
    /// The inputs, and then the outputs.
    pub operands: Vec<Place>,
    pub input_count: usize,
    /// The earlier launches that must have finished.
    pub after: Vec<usize>,
    /// The sizes of the temporaries that it writes. They are numbered in launch order.
    pub creates: Vec<usize>,
    /// The temporaries that nothing reads after it.
    pub frees: Vec<usize>,
    pub nodes: Nodes,
    /// The primitive and its geometry, for profiles.
    pub description: String,
    /// Whether it runs on the CPU because the plan's device does not support it.
    pub is_fallback: bool,
}

/// The nodes that a step works for. All plans of a stretch share its labels.
pub(super) struct Nodes {
    pub labels: Arc<[Label]>,
    pub sources: SmallVec<[usize; 2]>,
}

impl Nodes {
    pub fn iter(&self) -> impl Iterator<Item = &Label> {
        self.sources.iter().map(|&source| &self.labels[source])
    }
}

pub(super) struct ResultBuffer {
    pub byte_len: usize,
    /// The input whose memory it takes if nobody else holds that.
    pub donor: Option<usize>,
}

pub(super) struct Routine {
    pub target: Arc<Target>,
    /// The plan's registers that it reads.
    pub inputs: Vec<usize>,
    pub input_types: Vec<DType>,
    /// In bytes.
    pub input_lens: Vec<usize>,
    pub constants: Vec<Buffer>,
    pub arena_len: usize,
    pub results: Vec<ResultBuffer>,
    pub launches: Vec<Launch>,
    pub forks: Vec<Fork>,
}

impl Routine {
    pub fn is_fallback(&self) -> bool {
        self.launches[0].is_fallback
    }

    /// Frees each temporary after the last launch that has it as an operand.
    pub fn schedule_frees(&mut self) {
        let mut is_needed_later = FxHashSet::default();
        for Launch { operands, frees, .. } in self.launches.iter_mut().rev() {
            frees.extend(operands.iter().filter_map(|place| match *place {
                Place::Temporary(index) if is_needed_later.insert(index) => Some(index),
                _ => None,
            }));
        }
    }

    /// Fills `results`. Each `input` must be held by the device.
    ///
    /// # Safety
    /// A register that `is_spare` may be overwritten, so nothing may be reading it.
    #[inline]
    pub unsafe fn run<'a>(
        &self,
        input: impl Fn(usize) -> Option<&'a Buffer>,
        is_spare: impl Fn(usize) -> bool,
        results: &mut SmallVec<[Buffer; 4]>,
        profile: &Profile,
    ) -> Result<()> {
        let fits = |(at, &len)| input(at).map(Buffer::byte_len) == Some(len);
        let all_fit = self.input_lens.iter().enumerate().all(fits);
        ensure!(all_fit, Internal, "an input does not have the size that was planned");
        for result in &self.results {
            let donor = result.donor.filter(|&at| is_spare(self.inputs[at])).and_then(&input);
            results.push(match donor {
                Some(donor) if donor.is_exclusive() => donor.clone(),
                // SAFETY: a launch writes all of each result, and after an error they are dropped.
                _ => unsafe { self.target.device.allocate(result.byte_len) }?,
            });
        }
        let results = &results[..];
        let outside = |place: Place| match place {
            Place::Input(index) => input(index).map(Buffer::region),
            Place::Result(index) => Some(results[index].region()),
            _ => None,
        };
        self.launch_all(outside, profile)
    }

    /// `outside` finds the inputs and the results.
    #[inline]
    pub fn launch_all<'a>(
        &self,
        outside: impl Fn(Place) -> Option<Region<'a>>,
        profile: &Profile,
    ) -> Result<()> {
        self.with_arena(|arena| self.launch_in(arena, outside, profile))
    }

    /// Lends the memory for intermediates, if there are any.
    #[inline]
    pub fn with_arena(&self, run: impl FnOnce(Option<&HostBuffer>) -> Result<()>) -> Result<()> {
        // SAFETY: the layout has each part of the arena written before it is read.
        let arena =
            (self.arena_len > 0).then(|| unsafe { self.target.arenas.take(self.arena_len) });
        let arena = arena.transpose()?;
        let outcome = run(arena.as_ref());
        if let Some(arena) = arena {
            self.target.arenas.give_back(arena);
        }
        outcome
    }

    #[inline]
    pub fn launch_in<'a>(
        &self,
        arena: Option<&HostBuffer>,
        outside: impl Fn(Place) -> Option<Region<'a>>,
        profile: &Profile,
    ) -> Result<()> {
        let region = |place: Place| match place {
            Place::Constant(index) => Some(self.constants[index].region()),
            Place::Arena { offset, len } => Some(Region::part_of(arena?, offset, len)),
            _ => outside(place),
        };
        match self.target.uses_host_memory {
            true if !self.forks.is_empty() => self.launch_with_forks(&region, profile),
            true => self.launches.iter().try_for_each(|step| self.launch(step, region, profile)),
            false => self.launch_with_temporaries(region, profile),
        }
    }

    fn launch_with_temporaries<'a>(
        &self,
        region: impl Fn(Place) -> Option<Region<'a>>,
        profile: &Profile,
    ) -> Result<()> {
        let mut temporaries = Vec::new();
        for launch in &self.launches {
            for &bytes in &launch.creates {
                // SAFETY: this launch writes all of it.
                let buffer = unsafe { self.target.device.allocate(bytes) };
                temporaries.push(Some(buffer.map_err(|error| self.blame(launch, error))?));
            }
            let region = |place| match place {
                Place::Temporary(index) => temporaries[index].as_ref().map(Buffer::region),
                _ => region(place),
            };
            self.launch(launch, region, profile)?;
            launch.frees.iter().for_each(|&index| temporaries[index] = None);
        }
        Ok(())
    }

    #[inline]
    pub fn launch<'a>(
        &self,
        launch: &Launch,
        region: impl Fn(Place) -> Option<Region<'a>>,
        profile: &Profile,
    ) -> Result<()> {
        let nowhere = Region::Host { data: std::ptr::null_mut(), len: 0 };
        let (mut few, mut many) = ([nowhere; 6], Vec::new());
        let regions = few.get_mut(..launch.operands.len()).unwrap_or_else(|| {
            many.resize(launch.operands.len(), nowhere);
            &mut many
        });
        for (to, &place) in regions.iter_mut().zip(&launch.operands) {
            *to = locate(&region, place)?;
        }
        self.launch_on(launch, regions, profile)
    }

    /// `regions` are where the launch's operands lie.
    #[inline]
    pub fn launch_on(
        &self,
        launch: &Launch,
        regions: &[Region<'_>],
        profile: &Profile,
    ) -> Result<()> {
        check_cancellation()?;
        let kernel = match &launch.body {
            Body::Kernel(kernel) => kernel,
            Body::Slices(slices) => return slices.launch(regions, launch.input_count, profile),
            Body::Bands(bands) => return bands.launch(regions, profile),
        };
        let (inputs, outputs) = regions.split_at(launch.input_count);
        if launch.is_fallback {
            launch.nodes.iter().for_each(|node| profile.count_fallback(node.op));
        }
        let describe = || (launch.nodes.iter().cloned().collect(), launch.description.clone());
        // SAFETY: the regions have the sizes that the kernel was prepared for. The outputs are
        // new, exclusive or in this run's arena, and overlap an input only where the layout
        // found that the primitive allows it.
        let launch_kernel = || unsafe { kernel.launch(inputs, outputs) };
        profile
            .time(launch, &self.target, describe, launch_kernel)
            .map_err(|error| self.blame(launch, error))
    }

    #[cold]
    fn blame(&self, launch: &Launch, error: Error) -> Error {
        blame(&launch.nodes, &self.target, error)
    }
}

#[inline]
pub(super) fn locate<'a>(
    region: impl Fn(Place) -> Option<Region<'a>>,
    place: Place,
) -> Result<Region<'a>> {
    region(place).ok_or_else(|| err!(Internal, "an operand has no memory"))
}

/// Adds to a kernel's error which nodes it was working for, and where.
pub(super) fn blame(nodes: &Nodes, target: &Target, error: Error) -> Error {
    let nodes: Vec<_> = nodes.iter().map(Label::to_string).collect();
    error.within(format!("{} on {}", nodes.join(", "), target.short_name()))
}
