//! A method's name, file and lines: `share/oops/constMethod.hpp` and `method.cpp`.

use profiler_common::runtime::Heap;
use profiler_common::runtime::hotspot::{Layout, NOWHERE};

use super::numbers::Numbers;
use super::tables::{Lack, Tables};
use crate::SourceFrame;
use crate::runtime::Target;

const HAS_LINES: u16 = 1;
/// A method has no more bytecodes than this.
const MAX_ROWS: usize = 1 << 16;
const MAX_NAME_BYTES: u16 = 1024;

/// The offsets that only naming needs.
pub struct Methods {
    body_flags: u16,
    source_file: u16,
    is_source_file_in_pool: bool,
}

pub struct Method {
    name: String,
    file: String,
    /// The index of a bytecode, and the line that starts there.
    rows: Vec<(u32, u32)>,
}

impl Methods {
    pub fn new(tables: &Tables) -> Result<Self, Lack> {
        Ok(Self {
            body_flags: tables.small("ConstMethod::_flags|ConstMethod::_flags._flags")?,
            source_file: tables.small(
                "ConstantPool::_source_file_name_index|InstanceKlass::_source_file_name_index",
            )?,
            is_source_file_in_pool: tables.has("ConstantPool::_source_file_name_index"),
        })
    }

    pub fn read(&self, layout: &Layout, method: u64, target: &mut Target) -> Option<Method> {
        let body: u64 = target.field(method, layout.method_body)?;
        let pool: u64 = target.field(body, layout.body_pool)?;
        let class: u64 = target.field(pool, layout.pool_class)?;
        let [code_bytes, name]: [u16; 2] = target.field(body, layout.body_code_size)?;
        let class_name = text(layout, target.field(class, layout.class_name)?, target)?;
        let name = text(layout, layout.symbol_at(pool, name, target)?, target)?;

        let holder = if self.is_source_file_in_pool {
            pool
        } else {
            class
        };
        let file = match target.field(holder, self.source_file)? {
            0 => String::new(),
            index => text(layout, layout.symbol_at(pool, index, target)?, target)?,
        };
        let mut rows = Vec::new();
        if target.field::<u16>(body, self.body_flags)? & HAS_LINES != 0 {
            let table = body.wrapping_add(u64::from(layout.body_bytes) + u64::from(code_bytes));
            rows = read_rows(Numbers::at(table, layout, target))?;
        }
        Some(Method {
            name: format!("{}.{name}", readable_class(&class_name)),
            file,
            rows,
        })
    }
}

impl Method {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + size_of_val(&self.rows[..])
    }

    pub fn at(&self, bytecode: u32) -> SourceFrame {
        let line_at = |bytecode| {
            let before = self.rows.iter().filter(|row| row.0 <= bytecode);
            before.max_by_key(|row| row.0).map_or(0, |row| row.1)
        };
        SourceFrame {
            function: self.name.clone(),
            file: self.file.clone(),
            line: if bytecode == NOWHERE {
                0
            } else {
                line_at(bytecode)
            },
            start_line: line_at(0),
        }
    }
}

fn text(layout: &Layout, symbol: u64, target: &mut Target) -> Option<String> {
    let length = MAX_NAME_BYTES.min(target.field(symbol, layout.symbol_length)?);
    let start = symbol.wrapping_add(layout.symbol_text.into());
    Some(String::from_utf8_lossy(&target.bytes(start, length.into())?).into_owned())
}

fn read_rows(mut numbers: Numbers) -> Option<Vec<(u32, u32)>> {
    let (mut rows, mut bytecode, mut line) = (Vec::new(), 0u32, 0u32);
    while rows.len() < MAX_ROWS {
        let (bytecodes, lines) = match numbers.byte()? {
            0 => break,
            0xff => (numbers.signed()?, numbers.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        bytecode = bytecode.wrapping_add_signed(bytecodes);
        line = line.wrapping_add_signed(lines);
        rows.push((bytecode, line));
    }
    Some(rows)
}

/// Without a hidden class's address or a lambda's serial number, which differ from run to run.
fn readable_class(name: &str) -> String {
    const LAMBDA: &str = "$$Lambda";
    let name = name.rsplit_once("+0x").map_or(name, |(name, _)| name);
    let end = name.find(LAMBDA).map_or(name.len(), |at| at + LAMBDA.len());
    name[..end].replace('/', ".")
}
