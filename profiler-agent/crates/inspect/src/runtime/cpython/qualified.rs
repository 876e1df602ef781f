//! Qualified names in 3.10, whose code objects have only plain ones.
//!
//! A function has one, and the code that makes a nested function has it as the constant after that
//! function's code. So the search goes from a frame's globals through classes and decorators to
//! the functions of that module, and through their constants.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use profiler_common::runtime::Heap;

use super::layout::Build;
use crate::runtime::Target;

const MAX_OBJECTS: usize = 8192;
const MAX_ITEMS: u64 = 8192;

const OBJECT_TYPE: u16 = 8;
/// Of a cell, a property, and a static or class method.
const WRAPPED: u16 = 16;
const TUPLE_SIZE: u16 = 16;
const TUPLE_ITEMS: u64 = 24;
const FUNCTION_GLOBALS: u16 = 16;
const FUNCTION_QUALIFIED_NAME: u16 = 40;
const FUNCTION_CODE: u16 = 48;
const FUNCTION_CLOSURE: u16 = 72;
const CODE_CONSTANTS: u16 = 56;
const TYPE_FLAGS: u16 = 168;
const TYPE_DICT: u16 = 264;
const TYPE_DICT_OFFSET: u16 = 288;
const DICT_KEYS: u16 = 32;
const DICT_VALUES: u16 = 40;
const HEAP_TYPE: u64 = 1 << 9;
const METATYPE: u64 = 1 << 31;

#[derive(Clone, Copy)]
enum Sort {
    Function,
    Code,
    Class,
    /// It holds this many objects from [`WRAPPED`] on.
    Holder(u16),
    /// Its attributes hold the function.
    Wrapper,
    Other,
}

pub fn find(build: &Build, code: u64, globals: u64, target: &mut Target) -> Option<String> {
    let mut search = Search {
        build,
        wanted: code,
        globals,
        sorts: HashMap::default(),
        waiting: values_of(globals, target)?.into(),
    };
    let mut seen = HashSet::default();
    while let Some(object) = search.waiting.pop_front()
        && seen.len() < MAX_OBJECTS
    {
        if seen.insert(object)
            && let Some(name) = search.visit(object, target)
        {
            return build.string(name, target);
        }
        search.waiting.truncate(MAX_OBJECTS);
    }
    None
}

struct Search<'a> {
    build: &'a Build,
    wanted: u64,
    globals: u64,
    /// By type.
    sorts: HashMap<u64, Sort>,
    waiting: VecDeque<u64>,
}

impl Search<'_> {
    /// The name, if `object` has it. Otherwise, what it holds will be visited.
    fn visit(&mut self, object: u64, target: &mut Target) -> Option<u64> {
        let its_type = target.field(object, OBJECT_TYPE)?;
        match self.sort_of(object, its_type, target)? {
            Sort::Function => {
                let code = target.field(object, FUNCTION_CODE)?;
                if code == self.wanted {
                    return target.field(object, FUNCTION_QUALIFIED_NAME);
                }
                if target.field(object, FUNCTION_GLOBALS) == Some(self.globals) {
                    self.waiting.push_back(code);
                }
                let cells = items_of(target.field(object, FUNCTION_CLOSURE)?, target)?;
                self.waiting.extend(cells);
            }
            Sort::Code => {
                let constants = items_of(target.field(object, CODE_CONSTANTS)?, target)?;
                if let Some(place) = constants.iter().position(|&item| item == self.wanted) {
                    return constants.get(place + 1).copied();
                }
                let is_code = |item: &u64| target.field(*item, OBJECT_TYPE) == Some(its_type);
                self.waiting.extend(constants.into_iter().filter(is_code));
            }
            Sort::Class if target.field::<u64>(object, TYPE_FLAGS)? & HEAP_TYPE != 0 => {
                let members = values_of(target.field(object, TYPE_DICT)?, target)?;
                self.waiting.extend(members);
            }
            Sort::Holder(count) => {
                let held = (0..count).filter_map(|n| target.field::<u64>(object, WRAPPED + 8 * n));
                self.waiting.extend(held);
            }
            Sort::Wrapper => {
                let offset = target.field(its_type, TYPE_DICT_OFFSET)?;
                let attributes = values_of(target.field(object, offset)?, target)?;
                self.waiting.extend(attributes);
            }
            Sort::Class | Sort::Other => {}
        }
        None
    }

    fn sort_of(&mut self, object: u64, its_type: u64, target: &mut Target) -> Option<Sort> {
        if let Some(&sort) = self.sorts.get(&its_type) {
            return Some(sort);
        }
        let sort = match &*self.build.type_name(object, target)? {
            "function" => Sort::Function,
            "code" => Sort::Code,
            "cell" | "staticmethod" | "classmethod" => Sort::Holder(1),
            "property" => Sort::Holder(3),
            "functools._lru_cache_wrapper" | "cached_property" => Sort::Wrapper,
            _ if target.field::<u64>(its_type, TYPE_FLAGS)? & METATYPE != 0 => Sort::Class,
            _ => Sort::Other,
        };
        self.sorts.insert(its_type, sort);
        Some(sort)
    }
}

fn words_at(address: u64, count: u64, target: &mut Target) -> Option<Vec<u64>> {
    Some(bytemuck::pod_collect_to_vec(
        &target.bytes(address, 8 * count)?,
    ))
}

fn items_of(tuple: u64, target: &mut Target) -> Option<Vec<u64>> {
    let size: u64 = target.field(tuple, TUPLE_SIZE)?;
    words_at(tuple.checked_add(TUPLE_ITEMS)?, size.min(MAX_ITEMS), target)
}

/// See `Objects/dict-common.h`. After the header come indexes, and then hash, key and value for each.
fn values_of(dict: u64, target: &mut Target) -> Option<Vec<u64>> {
    let keys: u64 = target.field(dict, DICT_KEYS)?;
    let [_, slots, _, _, count]: [u64; 5] = target.load(keys)?;
    let count = count.min(MAX_ITEMS);
    let shared: u64 = target.field(dict, DICT_VALUES)?;
    if shared != 0 {
        return words_at(shared, count, target);
    }
    let index_bytes = match slots {
        ..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    };
    let entries = keys.checked_add(slots.checked_mul(index_bytes)?.checked_add(40)?)?;
    let words = words_at(entries, 3 * count, target)?;
    Some(words.into_iter().skip(2).step_by(3).collect())
}
