//! Queues of tuples of tensors. No call waits: one that would have to fails and changes nothing.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::resource::{find_or_create, name_or_node, resource_op, scalar_inputs};
use crate::prelude::*;

/// Each op with a TF1 reference as its handle, and with `V2` and a resource.
macro_rules! both_versions {
    ($($name:literal, $before:literal $after:literal, $attrs:expr, $infer:expr, $host:expr;)+) => {
        &[$(
            resource_op([$name, concat!($before, ": &string", $after), $attrs], $infer, $host),
            resource_op(
                [concat!($name, "V2"), concat!($before, ": resource", $after), $attrs],
                $infer,
                $host,
            ),
        )+]
    };
}

const FIFO: &str = "component_types: list(type) >= 1; shapes: list(shape) >= 0 = []; \
    capacity: int = -1; container: string = ''; shared_name: string = ''";
const SHUFFLING: &str = "component_types: list(type) >= 1; shapes: list(shape) >= 0 = []; \
    capacity: int = -1; min_after_dequeue: int = 0; seed: int = 0; seed2: int = 0; \
    container: string = ''; shared_name: string = ''";
const PUT: &str = "Tcomponents: list(type) >= 1; timeout_ms: int = -1";
const TAKE: &str = "component_types: list(type) >= 1; timeout_ms: int = -1";

pub(super) const OPS: &[Op] = both_versions! {
    "FIFOQueue", "-> handle" "", FIFO, infer::scalars, create;
    "RandomShuffleQueue", "-> handle" "", SHUFFLING, infer::scalars, create;
    "QueueEnqueue", "handle" ", components: Tcomponents ->", PUT, unknown, enqueue;
    "QueueEnqueueMany", "handle" ", components: Tcomponents ->", PUT, unknown, enqueue_many;
    "QueueDequeue", "handle" " -> components: component_types", TAKE, unknown,
        |cx| Ok(Queue::of(cx)?.take(cx, 1, false)?.remove(0));
    "QueueDequeueMany", "handle" ", n: int32 -> components: component_types", TAKE, counted,
        |cx| dequeue_many(cx, false);
    "QueueDequeueUpTo", "handle" ", n: int32 -> components: component_types", TAKE, counted,
        |cx| dequeue_many(cx, true);
    "QueueSize", "handle" " -> size: int32", "", scalar_inputs,
        |cx| Ok(smallvec![Value::scalar(Queue::of(cx)?.state.lock().tuples.len() as i32)?]);
    "QueueIsClosed", "handle" " -> is_closed: bool", "", scalar_inputs,
        |cx| Ok(smallvec![Value::from_bools([], &[Queue::of(cx)?.state.lock().is_closed])?]);
    "QueueClose", "handle" " ->", "cancel_pending_enqueues: bool = false", scalar_inputs, close;
};

/// The shapes of components are the queue's to check and to tell.
fn unknown(_: &Infer<'_>) -> Result<Shapes> {
    Ok(Shapes::new())
}

fn counted(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_scalar(1).and(unknown(cx))
}

/// What the ops that share a queue must agree on.
#[derive(PartialEq)]
struct Schema {
    dtypes: Vec<DType>,
    /// Empty if any shape will do.
    shapes: Vec<Shape>,
    capacity: usize,
    /// How many tuples an open queue keeps back to shuffle. `None` is first in, first out.
    reserve: Option<usize>,
}

struct Queue {
    schema: Schema,
    state: Mutex<State>,
}

struct State {
    tuples: VecDeque<Values>,
    is_closed: bool,
    random: RandomWords,
}

/// The words of the Philox stream by which TensorFlow's queues shuffle.
struct RandomWords {
    seeds: [u64; 2],
    drawn: u64,
}

impl RandomWords {
    fn draw(&mut self, host: &dyn crate::Host, count: usize) -> Result<Vec<u32>> {
        // Each value of the counter gives four words.
        let ([key, stream], skipped) = (self.seeds, self.drawn as usize % 4);
        let (shape, counter) =
            (Value::vector(&[(skipped + count) as i64])?, [self.drawn / 4, stream]);
        let philox = Value::scalar(1)?;
        let inputs = smallvec![shape, Value::vector(&[key])?, Value::vector(&counter)?, philox];
        let attrs = Attrs::default().with("dtype", DType::U32);
        let words = host.run("StatelessRandomUniformFullIntV2", &attrs, inputs)?;
        self.drawn += count as u64;
        Ok(words[0].as_slice()?[skipped..].into())
    }
}

impl Object for Queue {
    fn describe(&self) -> String {
        "a queue".into()
    }
}

impl Schema {
    fn of(attrs: &Attrs) -> Result<Schema> {
        let known = |shape: &PartialShape| {
            shape.known().ok_or_else(|| err!("the component shape {shape} must be fully known"))
        };
        let shapes = attrs.shapes("shapes")?.into_iter().map(known).collect::<Result<Vec<_>>>()?;
        let dtypes = attrs.dtypes("component_types")?;
        let (wanted, given) = (dtypes.len(), shapes.len());
        ensure!(given == 0 || given == wanted, "{wanted} components cannot have {given} shapes");
        let capacity = attrs.size("capacity").unwrap_or(usize::MAX).min(i32::MAX as usize);
        let reserve = attrs.get("min_after_dequeue").map(|_| attrs.size("min_after_dequeue"));
        let reserve = reserve.transpose()?;
        let has_room = reserve.is_none_or(|reserve| reserve < capacity);
        ensure!(has_room, "'min_after_dequeue' must be less than the capacity, {capacity}");
        Ok(Schema { dtypes, shapes, capacity, reserve })
    }

    fn check_dtypes(&self, attrs: &Attrs, name: &str) -> Result<()> {
        let (given, wanted) = (attrs.require(name)?, crate::AttrValue::from(self.dtypes.clone()));
        ensure!(*given == wanted, "the queue holds {wanted}, not {given}");
        Ok(())
    }

    /// Checks what is to be enqueued, apart from its first `batch_axes`.
    fn check_components(&self, cx: &HostCall<'_>, batch_axes: usize) -> Result<()> {
        self.check_dtypes(cx.attrs, "Tcomponents")?;
        for (position, (given, wanted)) in cx.inputs[1..].iter().zip(&self.shapes).enumerate() {
            let fits = given.shape()[batch_axes..] == wanted[..];
            ensure!(fits, "component {position} of each element must have shape {wanted}");
        }
        Ok(())
    }
}

impl Queue {
    fn of<'a>(cx: &'a HostCall<'_>) -> Result<&'a Queue> {
        cx.input(0).object("a queue")
    }

    fn put(&self, count: usize, tuple: impl Fn(usize) -> Result<Values>) -> Result<Values> {
        let mut state = self.state.lock();
        ensure!(!state.is_closed, Cancelled, "the queue is closed");
        let room = self.schema.capacity - state.tuples.len();
        ensure!(
            count <= room,
            DeadlineExceeded,
            "the queue has room for {room} elements, not {count}, and queues do not wait"
        );
        let mut tuples = try_with_capacity(count)?;
        for index in 0..count {
            tuples.push(tuple(index)?);
        }
        let grown = state.tuples.try_reserve(count);
        ensure!(grown.is_ok(), ResourceExhausted, "no memory for {count} more elements");
        state.tuples.extend(tuples);
        Ok(Values::new())
    }

    /// Removes `count` tuples. With `or_rest`, a closed queue may give fewer.
    fn take(&self, cx: &HostCall<'_>, count: usize, or_rest: bool) -> Result<Vec<Values>> {
        self.schema.check_dtypes(cx.attrs, "component_types")?;
        let State { tuples, is_closed, random } = &mut *self.state.lock();
        let reserve = self.schema.reserve.filter(|_| !*is_closed).unwrap_or(0);
        let ready = tuples.len().saturating_sub(reserve);
        ensure!(
            count <= ready || *is_closed,
            DeadlineExceeded,
            "the queue has {ready} elements to give, not {count}, and queues do not wait"
        );
        ensure!(
            count <= ready || or_rest && ready > 0,
            OutOfRange,
            "the queue is closed and has insufficient elements (requested {count}, has {ready})"
        );
        if self.schema.reserve.is_none() {
            return Ok(tuples.drain(..count.min(ready)).collect());
        }
        let words = random.draw(cx.host, count.min(ready))?.into_iter();
        Ok(words.filter_map(|word| tuples.swap_remove_back(word as usize % tuples.len())).collect())
    }
}

fn create(cx: &mut HostCall<'_>) -> Result<Values> {
    let queue = find_or_create(cx, name_or_node(cx)?, || {
        let seeds = match ["seed", "seed2"].map(|name| cx.attrs.int(name).unwrap_or(0) as u64) {
            [0, 0] => [cx.host.entropy(), 0],
            seeds => seeds,
        };
        let random = RandomWords { seeds, drawn: 0 };
        let state = Mutex::new(State { tuples: VecDeque::new(), is_closed: false, random });
        Ok(Queue { schema: Schema::of(cx.attrs)?, state })
    })?;
    ensure!(queue.schema == Schema::of(cx.attrs)?, "a different queue has this name already");
    Ok(smallvec![Value::resource(queue)])
}

fn enqueue(cx: &mut HostCall<'_>) -> Result<Values> {
    let queue = Queue::of(cx)?;
    queue.schema.check_components(cx, 0)?;
    queue.put(1, |_| Ok(cx.inputs[1..].into()))
}

fn enqueue_many(cx: &mut HostCall<'_>) -> Result<Values> {
    let (queue, batches) = (Queue::of(cx)?, &cx.inputs[1..]);
    let count = batches[0].shape().first();
    let count = count.filter(|_| batches.iter().all(|batch| batch.shape().first() == count));
    let count = count.ok_or_else(|| err!("the components need first axes of equal length"))?;
    queue.schema.check_components(cx, 1)?;
    queue.put(*count, |index| batches.iter().map(|batch| batch.row(index)).collect())
}

fn dequeue_many(cx: &HostCall<'_>, or_rest: bool) -> Result<Values> {
    let (queue, count) = (Queue::of(cx)?, cx.input(1).to_i64()?);
    let Schema { dtypes, shapes, .. } = &queue.schema;
    ensure!(count >= 0, "'n' must not be negative, but is {count}");
    ensure!(!shapes.is_empty(), "only a queue that was given 'shapes' can make batches");
    let tuples = queue.take(cx, count as usize, or_rest)?;
    let batch = |component: usize| {
        let parts: Vec<_> = tuples.iter().map(|tuple| tuple[component].clone()).collect();
        Value::joined(dtypes[component], [&[parts.len()], &shapes[component][..]].concat(), &parts)
    };
    (0..dtypes.len()).map(batch).collect()
}

fn close(cx: &mut HostCall<'_>) -> Result<Values> {
    Queue::of(cx)?.state.lock().is_closed = true;
    Ok(Values::new())
}
