//! What the compiler cannot do to the module.
//!
//! The calls that stand in for relaxed SIMD become those instructions.
//! Vector constants become globals. LLVM repeats each wherever it is used, and V8 then assembles it
//! from integers in every turn of a loop, where a global takes one load.
//!
//! A page's main thread traps if it blocks, as it would for a lock that a worker holds. So a wait
//! returns at once, and the lock spins, until a thread sets its global `may_block`.

use std::error::Error;

use wasm_encoder::reencode::{self, Reencode, utils};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, ExportKind, ExportSection, Function, FunctionSection,
    GlobalSection, GlobalType, Module, ValType,
};
use wasmparser::{
    CodeSectionReader, CustomSectionReader, ExportSectionReader, FunctionBody,
    FunctionSectionReader, GlobalSectionReader, Operator, Parser,
};

use crate::survey::{StandIn, Survey};

/// What a wait may give.
const TIMED_OUT: i32 = 2;

type Outcome<T = ()> = Result<T, reencode::Error>;

pub fn rewrite(
    module: &[u8],
    survey: &Survey,
    keeps_names: bool,
) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut result = Module::new();
    Rewriter { survey, keeps_names }.parse_core_module(&mut result, Parser::new(0), module)?;
    Ok(result.finish())
}

struct Rewriter<'a> {
    survey: &'a Survey,
    keeps_names: bool,
}

impl Rewriter<'_> {
    fn function(&mut self, body: &FunctionBody<'_>, parameters: u32) -> Outcome<Function> {
        let operators = body.get_operators_reader()?.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (mut locals, mut spare) = (Vec::new(), parameters);
        for group in body.get_locals_reader()? {
            let (count, ty) = group?;
            locals.push((count, self.val_type(ty)?));
            spare += count;
        }
        let is_wait =
            |operator: &Operator<'_>| matches!(operator, Operator::MemoryAtomicWait32 { .. });
        let [address, expected, timeout] = [spare, spare + 1, spare + 2];
        if operators.iter().any(is_wait) {
            locals.extend([(2, ValType::I32), (1, ValType::I64)]);
        }
        let Survey { stand_ins, constants, may_block, .. } = self.survey;
        let mut function = Function::new(locals);
        for operator in operators {
            let mut code = function.instructions();
            match operator {
                Operator::Call { function_index }
                    if let Some(stand_in) = stand_ins.get(&function_index) =>
                {
                    match stand_in {
                        StandIn::Madd => code.f32x4_relaxed_madd(),
                        StandIn::Laneselect => code.i32x4_relaxed_laneselect(),
                        StandIn::Dot => code.i32x4_relaxed_dot_i8x16_i7x16_add_s(),
                        StandIn::Dot16 => code.i32x4_dot_i16x8_s().i32x4_add(),
                    };
                }
                Operator::V128Const { value }
                    if let Some(&global) = constants.get(&value.i128()) =>
                {
                    code.global_get(global);
                }
                Operator::MemoryAtomicWait32 { .. } if let Some(may_block) = *may_block => {
                    code.local_set(timeout).local_set(expected).local_set(address);
                    code.global_get(may_block).if_(BlockType::Result(ValType::I32));
                    code.local_get(address).local_get(expected).local_get(timeout);
                    function.instruction(&self.instruction(operator)?);
                    function.instructions().else_().i32_const(TIMED_OUT).end();
                }
                _ => _ = function.instruction(&self.instruction(operator)?),
            }
        }
        Ok(function)
    }
}

impl Reencode for Rewriter<'_> {
    type Error = std::convert::Infallible;

    fn function_index(&mut self, old: u32) -> Outcome<u32> {
        Ok(self.survey.indices[old as usize])
    }

    fn parse_function_section(
        &mut self,
        functions: &mut FunctionSection,
        section: FunctionSectionReader<'_>,
    ) -> Outcome {
        let types = section.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.survey.order.iter().for_each(|&old| _ = functions.function(types[old]));
        Ok(())
    }

    fn parse_global_section(
        &mut self,
        globals: &mut GlobalSection,
        section: GlobalSectionReader<'_>,
    ) -> Outcome {
        utils::parse_global_section(self, globals, section)?;
        // An engine may turn an immutable one back into a constant.
        let ty = GlobalType { val_type: ValType::V128, mutable: true, shared: false };
        for &value in self.survey.constants.keys() {
            globals.global(ty, &ConstExpr::v128_const(value));
        }
        if self.survey.may_block.is_some() {
            globals.global(GlobalType { val_type: ValType::I32, ..ty }, &ConstExpr::i32_const(0));
        }
        Ok(())
    }

    fn parse_export_section(
        &mut self,
        exports: &mut ExportSection,
        section: ExportSectionReader<'_>,
    ) -> Outcome {
        if let Some(global) = self.survey.may_block {
            exports.export("may_block", ExportKind::Global, global);
        }
        utils::parse_export_section(self, exports, section)
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: CodeSectionReader<'_>,
    ) -> Outcome {
        let bodies = section.into_iter().collect::<Result<Vec<_>, _>>()?;
        for &old in &self.survey.order {
            code.function(&self.function(&bodies[old], self.survey.parameter_counts[old])?);
        }
        Ok(())
    }

    fn parse_custom_section(
        &mut self,
        module: &mut Module,
        section: CustomSectionReader<'_>,
    ) -> Outcome {
        let wasmparser::KnownCustom::Name(parts) = section.as_known() else { return Ok(()) };
        for part in parts.filter(|_| self.keeps_names) {
            let wasmparser::Name::Function(old) = part? else { continue };
            let mut old = old.into_iter().collect::<Result<Vec<_>, _>>()?;
            old.iter_mut().for_each(|it| it.index = self.survey.indices[it.index as usize]);
            old.sort_by_key(|it| it.index);
            let (mut names, mut section) =
                <(wasm_encoder::NameMap, wasm_encoder::NameSection)>::default();
            old.iter().for_each(|it| names.append(it.index, it.name));
            section.functions(&names);
            module.section(&section);
        }
        Ok(())
    }
}
