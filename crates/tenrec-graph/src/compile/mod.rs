//! From a graph and a request to a [`Block`]: the units that an executor runs.
//!
//! ```text
//! prune and inline ─► mark watched and recorded ─► simplify ─► nest TF1 loops ─► partition
//! ```
//!
//! Nothing here depends on shapes. Each [`Stretch`] is lowered later, once per set of input shapes.

mod block;
mod counted;
mod flat;
mod frames;
mod growth;
mod inline;
mod partition;
mod recording;
mod simplify;
mod survey;
mod twins;
mod watch;

pub use block::{Block, Frame, Label, Member, Probe, Source, Stretch, Unit, Work};
pub use counted::{Argument, CountedLoop, Counting, Fixed, Index, Phase, Supply, Write};
pub use recording::{Sources, carries_gradient};
pub use survey::{Survey, functions_named_in, survey};
use tenrec_core::Result;
use tenrec_ops::{Attrs, FunctionRef, Host};
pub use watch::{Filter, Interest, Interests, Passages, TensorName, Watched};

use crate::{Function, Graph, Library, NodeId, Output};

/// What the error says when a request needs a placeholder that it does not feed.
pub const UNFED: &str = "you must feed a value for this placeholder";

/// What to run of a graph.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// Tensors that the caller supplies. What lies above them does not run.
    pub feeds: Vec<Output>,
    pub fetches: Vec<Output>,
    /// Nodes to run for their effects.
    pub targets: Vec<NodeId>,
    /// More tensors to fetch, after the others, by the names that they have once calls are inlined.
    /// The end of a name is enough if it is unique.
    pub inner_fetches: Vec<String>,
    /// The tensors among whose ancestors `inner_fetches` are looked for. They are not computed.
    pub searched: Vec<Output>,
}

/// The block that takes the request's feeds and gives its fetches. `host` resolves the names of
/// variables, once, so that a run need not. `filter` picks the nodes that observers hear of,
/// and `sources` those that a tape records.
pub fn graph(
    graph: &Graph,
    library: &Library,
    request: &Request,
    host: &dyn Host,
    filter: Filter<'_>,
    sources: Option<&Sources>,
) -> Result<Block> {
    finish(
        inline::graph(graph, library, request, sources.is_some())?,
        library,
        host,
        filter,
        sources,
    )
}

/// The block that takes a function's arguments and gives its results.
pub fn function(
    function: &Function,
    attrs: &Attrs,
    library: &Library,
    host: &dyn Host,
    filter: Filter<'_>,
    sources: Option<&Sources>,
) -> Result<Block> {
    finish(
        inline::function(function, attrs, library, sources.is_some())?,
        library,
        host,
        filter,
        sources,
    )
}

/// The loop with this condition and body, if it is a counted one.
pub fn counted_loop(
    [condition, body]: [&FunctionRef; 2],
    library: &Library,
    host: &dyn Host,
) -> Result<Option<CountedLoop>> {
    let inlined = |FunctionRef { name, attrs }: &FunctionRef| {
        let mut flat = inline::function(library.require(name)?, attrs, library, false)?;
        flat.prune();
        survey::check(&flat, library)?;
        simplify::resolve_variables(&mut flat, host).map(|()| flat)
    };
    counted::compile(inlined(condition)?, inlined(body)?)
}

fn finish(
    mut flat: flat::Flat,
    library: &Library,
    host: &dyn Host,
    filter: Filter<'_>,
    sources: Option<&Sources>,
) -> Result<Block> {
    flat.prune();
    survey::check(&flat, library)?;
    let mut passages = Passages::default();
    if let Some(filter) = filter {
        watch::mark(&mut flat, filter);
        flat.prune();
        passages = Passages::of(&flat);
    }
    simplify::resolve_variables(&mut flat, host)?;
    if let Some(sources) = sources {
        recording::mark(&mut flat, sources, library)?;
    }
    simplify(&mut flat)?;
    Ok(Block { passages, ..schedule(flat, 0)? })
}

fn simplify(flat: &mut flat::Flat) -> Result<()> {
    simplify::bypass_identities(flat)?;
    simplify::free_reads(flat);
    twins::merge(flat)?;
    simplify::trim_ends(flat);
    Ok(())
}

/// `depth` counts the TF1 loops around `flat`.
fn schedule(mut flat: flat::Flat, depth: usize) -> Result<Block> {
    flat.prune();
    frames::nest(&mut flat, depth)?;
    partition::partition(flat)
}
