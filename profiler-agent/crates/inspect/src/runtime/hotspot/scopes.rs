//! Which methods a compiled one is executing: `share/code/pcDesc.hpp` and `scopeDesc.cpp`.

use profiler_common::runtime::Heap;
use profiler_common::runtime::hotspot::{AT_START, Layout, NOWHERE};

use super::numbers::Numbers;
use super::tables::{Lack, Tables};
use crate::runtime::Target;

/// Far more than the compilers inline.
const MAX_DEPTH: usize = 256;

/// The offsets of the fields that locate an `nmethod`'s debug information.
pub struct Scopes {
    method: u16,
    points_start: u16,
    points_end: u16,
    point_bytes: u16,
    point_offset: u16,
    point_scope: u16,
    data: Data,
    methods: MethodList,
}

enum Data {
    /// The points are in the blob, and this field points at the scopes.
    Inside { scopes: u16 },
    /// The points are in the block that this field points at, and the scopes follow them.
    Outside { block: u16 },
}

enum MethodList {
    AfterHeader { offset: u16 },
    AfterCode { data: u16, offset: u16 },
    Outside { block: u16, offset: u16 },
}

impl Scopes {
    pub fn new(tables: &Tables) -> Result<Self, Lack> {
        let small = |names| tables.small(names);
        let (data, points_end) = match small("nmethod::_immutable_data") {
            Ok(block) => (Data::Outside { block }, "nmethod::_scopes_data_offset"),
            Err(_) => {
                let scopes = small("CompiledMethod::_scopes_data_begin")?;
                (Data::Inside { scopes }, "nmethod::_dependencies_offset")
            }
        };
        let methods = match (small("CodeBlob::_mutable_data"), &data) {
            (Ok(block), _) => MethodList::Outside {
                block,
                offset: small("CodeBlob::_relocation_size")?,
            },
            (_, Data::Outside { .. }) => MethodList::AfterCode {
                data: small("CodeBlob::_data_offset")?,
                offset: small("nmethod::_metadata_offset")?,
            },
            (_, Data::Inside { .. }) => MethodList::AfterHeader {
                offset: small("nmethod::_metadata_offset")?,
            },
        };
        Ok(Self {
            method: small("nmethod::_method|CompiledMethod::_method")?,
            points_start: small("nmethod::_scopes_pcs_offset")?,
            points_end: small(points_end)?,
            point_bytes: small("PcDesc")?,
            point_offset: small("PcDesc::_pc_offset")?,
            point_scope: small("PcDesc::_scope_decode_offset")?,
            data,
            methods,
        })
    }

    /// Zero once the method's class has been unloaded.
    pub fn method_of(&self, blob: u64, target: &mut Target) -> Option<u64> {
        target.field(blob, self.method)
    }

    /// Each `Method` with the index of its bytecode, innermost first.
    pub fn at(
        &self,
        layout: &Layout,
        (blob, position): (u64, u32),
        target: &mut Target,
    ) -> Option<Vec<(u64, u32)>> {
        let (base, scopes) = match self.data {
            Data::Inside { scopes } => (blob, target.field(blob, scopes)?),
            Data::Outside { block } => {
                let block = target.field(blob, block)?;
                (block, moved(block, blob, self.points_end, target)?)
            }
        };
        let mut scope = 0;
        if position != AT_START && position != NOWHERE {
            let code = layout.code_of(blob, target)?.wrapping_sub(blob);
            let offset = position.wrapping_sub(code as u32) as i32;
            let start = moved(base, blob, self.points_start, target)?;
            let end = moved(base, blob, self.points_end, target)?;
            scope = self.scope_from(offset, (start, end), target)?;
        }
        if scope == 0 {
            let bytecode = if position == AT_START { 0 } else { NOWHERE };
            return Some(vec![(self.method_of(blob, target)?, bytecode)]);
        }

        let methods = self.method_list(blob, target)?;
        let mut calls = Vec::new();
        while scope != 0 && calls.len() < MAX_DEPTH {
            let mut numbers = Numbers::at(scopes.wrapping_add(scope.into()), layout, target);
            scope = numbers.unsigned()?;
            // Both count from one. Bytecode -1 is the method's entry.
            let index = u64::from(numbers.unsigned()?.checked_sub(1)?);
            let bytecode = numbers.unsigned()?.saturating_sub(1);
            calls.push((target.load(methods.wrapping_add(8 * index))?, bytecode));
        }
        Some(calls)
    }

    /// The scope of the first point at or after `offset`, or zero.
    fn scope_from(
        &self,
        offset: i32,
        (start, end): (u64, u64),
        target: &mut Target,
    ) -> Option<u32> {
        let count = end
            .checked_sub(start)?
            .checked_div(self.point_bytes.into())?;
        let point = |n: u64| start + n * u64::from(self.point_bytes);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match target.field::<i32>(point(middle), self.point_offset)? < offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        match low < count {
            true => target.field(point(low), self.point_scope),
            false => Some(0),
        }
    }

    fn method_list(&self, blob: u64, target: &mut Target) -> Option<u64> {
        match self.methods {
            MethodList::AfterHeader { offset } => moved(blob, blob, offset, target),
            MethodList::AfterCode { data, offset } => {
                let offset: u16 = target.field(blob, offset)?;
                moved(blob.wrapping_add(offset.into()), blob, data, target)
            }
            MethodList::Outside { block, offset } => {
                moved(target.field(blob, block)?, blob, offset, target)
            }
        }
    }
}

/// `base`, plus the offset that a field of `blob` holds.
fn moved(base: u64, blob: u64, field: u16, target: &mut Target) -> Option<u64> {
    Some(base.wrapping_add(target.field::<u32>(blob, field)?.into()))
}
