//! MLIR's bytecode, in versions 0 to 6, with the types and attributes of VHLO.
//!
//! The ops are read at once. Types and attributes are decoded when they are asked for, one level at
//! a time, so those of other dialects and those that refer to themselves do no harm.

mod attribute;
mod cursor;
mod ir;
mod types;

pub use attribute::Attribute;
pub use cursor::damaged;
use cursor::{Cursor, entry};
pub use ir::{Op, Region, ValueId};
use rustc_hash::FxHashMap;
use tenrec_core::{Result, ensure};
pub use types::TensorType;

const MAGIC: &[u8] = b"ML\xefR";
const NEWEST_FORMAT: u64 = 6;
const NEWEST_STABLEHLO: [u64; 3] = [1, 20, 0];

/// The ids of sections.
const STRINGS: usize = 0;
const DIALECTS: usize = 1;
const ENCODINGS: usize = 2;
const ENCODING_SIZES: usize = 3;
const OPS: usize = 4;
const PROPERTIES: usize = 8;

/// A type or an attribute, as its dialect wrote it.
#[derive(Clone, Copy)]
struct Encoding<'a> {
    /// Empty if the bytes are text.
    dialect: &'a str,
    bytes: Cursor<'a>,
}

#[derive(Default)]
pub struct Module<'a> {
    file: &'a [u8],
    format: u64,
    /// Those that are not UTF-8 are empty.
    strings: Vec<&'a str>,
    /// Dialects and names.
    op_names: Vec<(&'a str, &'a str)>,
    attributes: Vec<Encoding<'a>>,
    types: Vec<Encoding<'a>>,
    properties: Vec<&'a [u8]>,
    values: Vec<ir::ValueInfo>,
    functions: FxHashMap<&'a str, Region<'a>>,
}

impl<'a> Module<'a> {
    pub fn read(file: &'a [u8]) -> Result<Module<'a>> {
        let rest = file.strip_prefix(MAGIC).ok_or_else(|| damaged("it lacks MLIR's signature"));
        let mut rest = Cursor(rest?);
        let format = rest.number()?;
        let producer = rest.bytes(rest.0.iter().take_while(|&&byte| byte != 0).count())?;
        check_versions(format, &String::from_utf8_lossy(producer))?;
        rest.byte()?;
        let mut sections = [Cursor::default(); PROPERTIES + 1];
        while !rest.0.is_empty() {
            let (id, content) = rest.section(file)?;
            entry(&sections, id.into())?;
            sections[usize::from(id)] = content;
        }
        let mut module = Module { file, format, ..Module::default() };
        module.strings = read_strings(sections[STRINGS])?;
        let dialects = module.read_dialects(sections[DIALECTS])?;
        module.read_encodings(&dialects, sections[ENCODING_SIZES], sections[ENCODINGS])?;
        if !sections[PROPERTIES].0.is_empty() {
            module.properties = sections[PROPERTIES].list(Cursor::blob)?;
        }
        let top = ir::read(&mut module, sections[OPS])?;
        let declarations = top.into_iter().flat_map(|op| op.regions).flat_map(|body| body.ops);
        for mut op in declarations.filter(|op| op.name == "func_v1") {
            let properties = "arg_attrs function_type res_attrs sym_name sym_visibility";
            let name = module.attribute_of(&op, properties, "sym_name")?.str()?;
            module.functions.extend(op.regions.pop().map(|body| (name, body)));
        }
        Ok(module)
    }

    pub fn function(&self, name: &str) -> Result<&Region<'a>> {
        self.functions.get(name).ok_or_else(|| damaged(format_args!("it lacks '{name}'")))
    }

    /// Notes the names of the ops, and gives those of the dialects.
    fn read_dialects(&mut self, mut section: Cursor<'a>) -> Result<Vec<&'a str>> {
        let name = |section: &mut Cursor<'_>, has_flag: bool| {
            let (index, flag) =
                if has_flag { section.flagged()? } else { (section.index()?, false) };
            entry(&self.strings, index).map(|&name| (name, flag))
        };
        let dialects = section.list(|section| {
            let (name, has_version) = name(section, self.format >= 1)?;
            has_version.then(|| section.section(self.file)).transpose()?;
            Ok(name)
        })?;
        if self.format >= 4 {
            section.index()?; // How many names follow.
        }
        while !section.0.is_empty() {
            let dialect = *entry(&dialects, section.index()?)?;
            let names =
                section.list(|section| Ok((dialect, name(section, self.format >= 5)?.0)))?;
            self.op_names.extend(names);
        }
        Ok(dialects)
    }

    fn read_encodings(
        &mut self,
        dialects: &[&'a str],
        mut sizes: Cursor<'a>,
        mut content: Cursor<'a>,
    ) -> Result<()> {
        let (attributes, _types) = (sizes.index()?, sizes.index()?);
        while !sizes.0.is_empty() {
            let dialect = *entry(dialects, sizes.index()?)?;
            self.attributes.extend(sizes.list(|sizes| {
                let (len, is_binary) = sizes.flagged()?;
                let dialect = if is_binary { dialect } else { "" };
                Ok(Encoding { dialect, bytes: Cursor(content.bytes(len)?) })
            })?);
        }
        self.types = self.attributes.split_off(attributes.min(self.attributes.len()));
        Ok(())
    }
}

fn check_versions(format: u64, producer: &str) -> Result<()> {
    let version = producer.strip_prefix("StableHLO_v").unwrap_or_default();
    let numbers = Vec::from_iter(version.split('.').map_while(|number| number.parse::<u64>().ok()));
    let [major, minor, patch] = NEWEST_STABLEHLO;
    ensure!(
        numbers.iter().take(2).le(&[major, minor]),
        Unimplemented,
        "it is in StableHLO {version}, and Tenrec reads up to {major}.{minor}.{patch}"
    );
    ensure!(
        format <= NEWEST_FORMAT,
        Unimplemented,
        "it is in version {format} of MLIR's bytecode, and Tenrec reads up to {NEWEST_FORMAT}"
    );
    Ok(())
}

/// The lengths come first, in reverse, and count a zero at the end of each string.
fn read_strings(mut section: Cursor<'_>) -> Result<Vec<&str>> {
    let lengths = section.list(Cursor::index)?;
    let string = |len: usize| {
        let bytes = section.bytes(len)?;
        Ok(str::from_utf8(bytes.strip_suffix(&[0]).unwrap_or(bytes)).unwrap_or_default())
    };
    lengths.into_iter().rev().map(string).collect()
}
