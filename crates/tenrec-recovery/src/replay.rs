//! Running steps of the journal again.

use rustc_hash::FxHashMap;
use tenrec_core::{Buffer, Code, Device, Error, Result, bail};

use crate::journal::{Id, Journal, Origin, Step};
use crate::read_back::ReadBack;

/// Whether `error` is about the values that a kernel was given, and so would come on any device.
pub(crate) fn blames_the_values(error: &Error) -> bool {
    matches!(error.code(), Code::InvalidArgument | Code::OutOfRange)
}

/// Launches up to `len` steps. Returns the results that outlive them, to be saved; that takes the
/// steps out of the journal, so a further loss does not undo the progress.
pub(crate) fn segment(journal: &mut Journal, device: &dyn Device, len: usize) -> Result<ReadBack> {
    let steps = Vec::from_iter(journal.steps().take(len).map(|(id, step)| (id, step.clone())));
    launch_all(journal, device, &steps).map(ReadBack::of)
}

/// Computes `value` on `cpu`, while the device in use goes on. That saves it, with whatever else
/// outlives the steps behind it. It does nothing if the application's memory is among their inputs.
pub(crate) fn compute(journal: &mut Journal, cpu: &dyn Device, value: Id) -> Result<()> {
    let steps = journal.steps_behind(value);
    for &id in steps.iter().flat_map(|(_, step)| &step.inputs).chain([&value]) {
        if matches!(journal.value(id)?.origin, Origin::Borrowed(_)) && !journal.restore(id) {
            return Ok(());
        }
    }
    let mut kernels = Vec::with_capacity(steps.len());
    for (_, step) in &steps {
        kernels.push((step.spec, journal.specs.get(step.spec)?.replace_kernel(None)));
    }
    let results = launch_all(journal, cpu, &steps);
    // Backwards, since only the first step of a spec found its kernel.
    for (spec, kernel) in kernels.into_iter().rev() {
        _ = journal.specs.get(spec).map(|spec| spec.replace_kernel(kernel));
    }
    for (id, buffer) in results? {
        if let Buffer::Host(bytes) = buffer {
            journal.save(id, bytes.frozen()?, true);
        }
    }
    Ok(())
}

fn launch_all(
    journal: &mut Journal,
    device: &dyn Device,
    steps: &[(Id, Step)],
) -> Result<Vec<(Id, Buffer)>> {
    let mut segment = Segment { journal, device, slots: FxHashMap::default() };
    for &input in steps.iter().flat_map(|(_, step)| &step.inputs) {
        let slot = segment.slots.entry(input).or_default();
        (slot.reads, slot.reads_left) = (slot.reads + 1, slot.reads + 1);
    }
    let (mut results, mut failures) = (Vec::new(), Vec::new());
    for (id, step) in steps {
        let outputs = match segment.launch(step) {
            Ok(outputs) => outputs,
            Err(error) if blames_the_values(&error) => Err(error),
            Err(error) => return Err(error),
        };
        for (position, &output) in step.outputs.iter().enumerate() {
            let Ok(entry) = segment.journal.value(output) else { continue };
            if !matches!(entry.origin, Origin::Step(origin) if origin == *id) {
                continue;
            }
            let content = outputs.as_ref().map(|all| all[position].clone()).map_err(Clone::clone);
            let slot = segment.slots.entry(output).or_default();
            match content.clone() {
                Ok(buffer) if entry.is_live() || entry.readers > slot.reads => {
                    results.push((output, buffer));
                }
                Ok(_) => {}
                Err(error) => failures.push((output, error)),
            }
            slot.content = (slot.reads_left > 0).then_some(content);
        }
    }
    // Only now, since a failure takes entries out of the journal.
    failures.into_iter().for_each(|(value, error)| journal.fail(value, error));
    Ok(results)
}

struct Segment<'a> {
    journal: &'a mut Journal,
    device: &'a dyn Device,
    slots: FxHashMap<Id, Slot>,
}

/// A value that the segment reads. Its memory is freed after the last read, as it was at first.
#[derive(Default)]
struct Slot {
    reads: usize,
    reads_left: usize,
    content: Option<Result<Buffer>>,
}

impl Segment<'_> {
    /// The inner error is that of an input which has failed.
    fn launch(&mut self, step: &Step) -> Result<Result<Vec<Buffer>>> {
        let inputs = step.inputs.iter().map(|&id| self.read(id)).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<Buffer> = match inputs.into_iter().collect() {
            Ok(inputs) => inputs,
            Err(failure) => return Ok(Err(failure)),
        };
        let spec = self.journal.specs.get(step.spec)?;
        // SAFETY: the launch writes them, and after an error they are dropped.
        let allocate = |bytes| unsafe { self.device.allocate(bytes) };
        let outputs = spec.output_sizes().map(allocate).collect::<Result<Vec<_>>>()?;
        // SAFETY: the inputs have the bytes that they had in the first launch; the outputs are new.
        unsafe { spec.launch(self.device, &inputs, &outputs) }?;
        Ok(Ok(outputs))
    }

    fn read(&mut self, id: Id) -> Result<Result<Buffer>> {
        let slot = self.slots.entry(id).or_default();
        let content = match (slot.content.take(), &self.journal.value(id)?.origin) {
            (Some(content), _) => content,
            (None, Origin::Host(bytes)) => Ok(self.device.upload(bytes.buffer())?),
            (None, Origin::Failed(error)) => Err(error.clone()),
            (None, _) => bail!(Internal, "a step reads a value that nothing wrote"),
        };
        slot.reads_left -= 1;
        slot.content = (slot.reads_left > 0).then(|| content.clone());
        Ok(content)
    }
}
