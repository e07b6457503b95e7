//! Ops, the regions in them, and the values that pass between them.

use tenrec_core::{Result, ensure};

use super::cursor::{Cursor, damaged, entry};
use super::{Module, TensorType};

/// Each level costs native stack.
const MAX_NESTING: usize = 64;

/// The bits that say which parts an op has.
const ATTRIBUTES: u8 = 0x01;
const RESULTS: u8 = 0x02;
const OPERANDS: u8 = 0x04;
const SUCCESSORS: u8 = 0x08;
const REGIONS: u8 = 0x10;
const USE_ORDERS: u8 = 0x20;
const PROPERTIES: u8 = 0x40;

/// Numbers the values of the whole module.
pub type ValueId = usize;

#[derive(Clone, Copy, Default)]
pub(super) struct ValueInfo {
    type_index: usize,
    uses: usize,
}

#[derive(Default)]
pub struct Op<'a> {
    pub dialect: &'a str,
    /// With its version, such as `add_v1`.
    pub name: &'a str,
    pub(super) dictionary: Option<usize>,
    pub(super) properties: Option<usize>,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub regions: Vec<Region<'a>>,
}

/// In StableHLO a region is one block.
#[derive(Default)]
pub struct Region<'a> {
    pub arguments: Vec<ValueId>,
    /// Without the last, which only names the results.
    pub ops: Vec<Op<'a>>,
    pub results: Vec<ValueId>,
}

impl<'a> Op<'a> {
    /// The name without its version.
    pub fn stem(&self) -> &'a str {
        self.name.rsplit_once("_v").map_or(self.name, |(stem, _)| stem)
    }
}

impl<'a> Region<'a> {
    /// The op of this region that gives `value`.
    pub fn source(&self, value: ValueId) -> Option<&Op<'a>> {
        self.ops.iter().find(|op| op.results.contains(&value))
    }
}

impl Module<'_> {
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn type_of(&self, value: ValueId) -> Result<TensorType> {
        self.tensor_type(self.values[value].type_index)
    }

    pub fn is_used_once(&self, value: ValueId) -> bool {
        self.values[value].uses == 1
    }
}

pub(super) fn read<'a>(module: &mut Module<'a>, mut section: Cursor<'a>) -> Result<Vec<Op<'a>>> {
    let mut reader = Reader { module, visible: Vec::new(), depth: 0 };
    Ok(reader.block(&mut section, &mut (0..0))?.ops)
}

struct Reader<'m, 'a> {
    module: &'m mut Module<'a>,
    /// The values that the file's numbers stand for at this point.
    visible: Vec<ValueId>,
    depth: usize,
}

/// The values of a region that have yet to be defined.
type Undefined = std::ops::Range<ValueId>;

impl<'a> Reader<'_, 'a> {
    fn region(&mut self, at: &mut Cursor<'a>) -> Result<Region<'a>> {
        match at.index()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(damaged("a region has several blocks")),
        }
        let (first, outer) = (self.module.values.len(), self.visible.len());
        // A value takes a byte at least.
        let end = first.checked_add(at.index()?).filter(|&end| end <= self.module.file.len());
        let end = end.ok_or_else(|| damaged("a region has too many values"))?;
        self.module.values.resize(end, ValueInfo::default());
        self.visible.extend(first..end);
        let region = self.block(at, &mut (first..end));
        self.visible.truncate(outer);
        region
    }

    fn block(&mut self, at: &mut Cursor<'a>, undefined: &mut Undefined) -> Result<Region<'a>> {
        let (mut region, (count, has_arguments)) = (Region::default(), at.flagged()?);
        if has_arguments {
            region.arguments = at.list(|at| {
                let (type_index, has_location) =
                    if self.module.format >= 4 { at.flagged()? } else { (at.index()?, true) };
                has_location.then(|| at.index()).transpose()?;
                self.define(undefined, type_index)
            })?;
            if self.module.format >= 3 && at.byte()? != 0 {
                skip_use_orders(at, region.arguments.len())?;
            }
        }
        region.ops = (0..count).map(|_| self.op(at, undefined)).collect::<Result<_>>()?;
        let end = region.ops.pop_if(|op| op.name == "return_v1");
        region.results = end.map(|op| op.operands).unwrap_or_default();
        Ok(region)
    }

    fn define(&mut self, undefined: &mut Undefined, type_index: usize) -> Result<ValueId> {
        let value = undefined.next().ok_or_else(|| damaged("a region has too many values"))?;
        self.module.values[value].type_index = type_index;
        Ok(value)
    }

    fn op(&mut self, at: &mut Cursor<'a>, undefined: &mut Undefined) -> Result<Op<'a>> {
        let &(dialect, name) = entry(&self.module.op_names, at.index()?)?;
        let (parts, _location) = (at.byte()?, at.index()?);
        let (mut op, has) = (Op { dialect, name, ..Op::default() }, |part: u8| parts & part != 0);
        op.dictionary = has(ATTRIBUTES).then(|| at.index()).transpose()?;
        op.properties = has(PROPERTIES).then(|| at.index()).transpose()?;
        if has(RESULTS) {
            op.results = at.list(|at| self.define(undefined, at.index()?))?;
        }
        if has(OPERANDS) {
            op.operands = at.list(|at| entry(&self.visible, at.index()?).copied())?;
            op.operands.iter().for_each(|&value| self.module.values[value].uses += 1);
        }
        if has(SUCCESSORS) {
            return Err(damaged("an op jumps to a block"));
        }
        if has(USE_ORDERS) {
            skip_use_orders(at, op.results.len())?;
        }
        if has(REGIONS) {
            op.regions = self.regions(at)?;
        }
        Ok(op)
    }

    /// Regions that use no value from outside number their own from 0, in a section.
    fn regions(&mut self, at: &mut Cursor<'a>) -> Result<Vec<Region<'a>>> {
        ensure!(
            self.depth < MAX_NESTING,
            ResourceExhausted,
            "regions nest over {MAX_NESTING} deep"
        );
        let (count, is_isolated) = at.flagged()?;
        let has_section = is_isolated && self.module.format >= 2;
        let mut section = has_section.then(|| at.section(self.module.file)).transpose()?;
        let at = section.as_mut().map_or(at, |(_, content)| content);
        let outer = is_isolated.then(|| std::mem::take(&mut self.visible));
        self.depth += 1;
        let regions = (0..count).map(|_| self.region(at)).collect();
        self.depth -= 1;
        outer.into_iter().for_each(|outer| self.visible = outer);
        regions
    }
}

/// The order in which each of some `values` is used means nothing to a program.
fn skip_use_orders(at: &mut Cursor<'_>, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { at.index()? } else { 1 } {
        (values > 1).then(|| at.index()).transpose()?;
        (0..at.flagged()?.0).try_for_each(|_| at.index().map(drop))?;
    }
    Ok(())
}
