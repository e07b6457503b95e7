//! What must be known of a whole module before any of it is [rewritten](crate::rewrite).

use std::collections::{BTreeMap, HashMap};

use wasmparser::{Export, KnownCustom, Name, Operator, Parser, Payload, Result, TypeRef};

/// See `simd/relaxed.rs` in `tenrec-cpu`.
#[derive(Clone, Copy)]
pub enum StandIn {
    Madd,
    Laneselect,
    Dot,
    Dot16,
}

impl StandIn {
    fn exported_as(name: &str) -> Option<StandIn> {
        match name.strip_prefix("relaxed_")? {
            "madd" => Some(StandIn::Madd),
            "laneselect" => Some(StandIn::Laneselect),
            "dot" => Some(StandIn::Dot),
            "dot16" => Some(StandIn::Dot16),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Survey {
    /// The functions that have a body, in the order in which they compress best.
    pub order: Vec<usize>,
    /// The new index of each function, imports included.
    pub indices: Vec<u32>,
    /// The global that is to hold each vector constant.
    pub constants: BTreeMap<i128, u32>,
    /// The functions that stand in for relaxed instructions.
    pub stand_ins: HashMap<u32, StandIn>,
    /// If threads share the memory, a new global that says whether this one may block.
    pub may_block: Option<u32>,
    /// For each function that has a body.
    pub parameter_counts: Vec<u32>,
}

impl Survey {
    pub fn of(module: &[u8]) -> Result<Survey> {
        let (mut survey, mut names) = (Survey::default(), HashMap::new());
        let (mut imports, mut globals, mut sizes, mut types) = (0, 0, Vec::new(), Vec::new());
        let mut is_shared = false;
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::TypeSection(section) => {
                    types = section.into_iter_err_on_gc_types().collect::<Result<_>>()?;
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        match import?.ty {
                            TypeRef::Func(_) => imports += 1,
                            TypeRef::Global(_) => globals += 1,
                            TypeRef::Memory(memory) => is_shared = memory.shared,
                            _ => {}
                        }
                    }
                }
                Payload::FunctionSection(section) => {
                    for ty in section {
                        survey.parameter_counts.push(types[ty? as usize].params().len() as u32);
                    }
                }
                Payload::GlobalSection(section) => globals += section.count(),
                Payload::ExportSection(section) => {
                    for export in section {
                        let Export { name, index, .. } = export?;
                        survey.stand_ins.extend(StandIn::exported_as(name).map(|it| (index, it)));
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    sizes.push(body.range().len());
                    for operator in body.get_operators_reader()? {
                        // These two take one instruction on any processor.
                        if let Operator::V128Const { value } = operator?
                            && ![0, -1].contains(&value.i128())
                        {
                            survey.constants.insert(value.i128(), 0);
                        }
                    }
                }
                Payload::CustomSection(section) => {
                    let KnownCustom::Name(section) = section.as_known() else { continue };
                    for part in section {
                        let Name::Function(part) = part? else { continue };
                        for naming in part {
                            let naming = naming?;
                            names.insert(naming.index as usize, naming.name);
                        }
                    }
                }
                _ => {}
            }
        }
        survey.constants.values_mut().zip(globals..).for_each(|(global, index)| *global = index);
        survey.may_block = is_shared.then_some(globals + survey.constants.len() as u32);

        // gzip looks back only 32 KB, so the instances of a generic function must be neighbours.
        let unhashed = |name: &&str| name.rsplit_once("::h").map_or(*name, |it| it.0).to_owned();
        survey.order = Vec::from_iter(0..sizes.len());
        survey
            .order
            .sort_by_cached_key(|&at| (names.get(&(imports + at)).map(unhashed), sizes[at]));
        survey.indices = Vec::from_iter(0..(imports + sizes.len()) as u32);
        for (new, old) in survey.order.iter().enumerate() {
            survey.indices[imports + old] = (imports + new) as u32;
        }
        Ok(survey)
    }
}
