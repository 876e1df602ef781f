//! The tables of one request, in which each value appears once.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_store::format::truncation_frame;
use profiler_store::{Location, Module, Origin, Space};
use prost::Message;

use super::key;
use super::otlp::{self, any_value::Value};
use crate::api;

/// The tag and the length before an entry, and then some.
const ENTRY_BYTES: usize = 4;

struct Table<M> {
    entries: Vec<M>,
    /// By their encodings.
    indexes: HashMap<Vec<u8>, i32>,
    bytes: usize,
}

impl<M: Message + Default> Default for Table<M> {
    fn default() -> Self {
        Self {
            entries: vec![M::default()],
            indexes: HashMap::from_iter([(Vec::new(), 0)]),
            bytes: 0,
        }
    }
}

impl<M: Message> Table<M> {
    fn index(&mut self, entry: M) -> i32 {
        let found = self.indexes.entry(entry.encode_to_vec());
        *found.or_insert_with_key(|encoding| {
            self.bytes += encoding.len() + ENTRY_BYTES;
            self.entries.push(entry);
            self.entries.len() as i32 - 1
        })
    }
}

#[derive(Default)]
pub struct Dictionary {
    mappings: Table<otlp::Mapping>,
    locations: Table<otlp::Location>,
    functions: Table<otlp::Function>,
    strings: Table<String>,
    attributes: Table<otlp::KeyValueAndUnit>,
    stacks: Table<otlp::Stack>,
    modules: HashMap<Arc<Module>, i32>,
}

/// Inline, since Pyroscope does not look up an attribute's value in the table of strings.
pub fn text(value: &str) -> Value {
    Value::StringValue(api::cut(value))
}

impl Dictionary {
    /// Without the stacks, which a back end spells out for each sample.
    pub fn bytes(&self) -> usize {
        let code = self.mappings.bytes + self.locations.bytes + self.functions.bytes;
        code + self.strings.bytes + self.attributes.bytes
    }

    fn string(&mut self, text: &str) -> i32 {
        self.strings.index(api::cut(text))
    }

    pub fn value_type(&mut self, name: &str, unit: &str) -> otlp::ValueType {
        otlp::ValueType {
            type_strindex: self.string(name),
            unit_strindex: self.string(unit),
        }
    }

    pub fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let key_strindex = self.string(key);
        self.attributes.index(otlp::KeyValueAndUnit {
            key_strindex,
            value: Some(otlp::AnyValue { value: Some(value) }),
        })
    }

    pub fn stack(&mut self, location_indices: Vec<i32>) -> i32 {
        self.stacks.index(otlp::Stack { location_indices })
    }

    /// It starts at zero, so that addresses are those of the ELF file.
    fn mapping(&mut self, module: &Arc<Module>) -> i32 {
        if let Some(&index) = self.modules.get(module) {
            return index;
        }
        // The flag keeps a back end from looking for the binary.
        let named = self.attribute("pprof.mapping.has_functions", Value::BoolValue(true));
        let build_id =
            (module.build_id.as_deref()).map(|id| self.attribute(key::BUILD_ID, text(id)));
        let mapping = otlp::Mapping {
            memory_limit: i64::MAX as u64,
            filename_strindex: self.string(&module.path),
            attribute_indices: build_id.into_iter().chain([named]).collect(),
        };
        let index = self.mappings.index(mapping);
        self.modules.insert(module.clone(), index);
        index
    }

    pub fn location(&mut self, location: &Arc<Location>) -> i32 {
        let kind = self.attribute(key::FRAME_TYPE, text(frame_type(location)));
        let unnamed = (location.frames.is_empty())
            .then(|| self.attribute(key::UNNAMED, Value::BoolValue(true)));
        let origins = odd_origins(location).map(|all| self.attribute(key::ORIGINS, text(&all)));
        let attribute_indices = [Some(kind), unnamed, origins]
            .into_iter()
            .flatten()
            .collect();
        let entry = otlp::Location {
            mapping_index: self.mapping(&location.module),
            address: location.address,
            lines: self.lines(&location.with_name()),
            attribute_indices,
        };
        self.locations.index(entry)
    }

    /// The root of a stack that stops short of its own.
    pub fn truncation(&mut self, reason: &str) -> i32 {
        let entry = otlp::Location {
            lines: self.lines(&Location::stand_in(&truncation_frame(reason))),
            attribute_indices: vec![self.attribute(key::TRUNCATED, text(reason))],
            ..Default::default()
        };
        self.locations.index(entry)
    }

    fn lines(&mut self, location: &Location) -> Vec<otlp::Line> {
        let lines = location.frames.iter().map(|frame| {
            let function = otlp::Function {
                name_strindex: self.string(&frame.function),
                filename_strindex: self.string(frame.file.as_deref().unwrap_or_default()),
                start_line: frame.start_line.into(),
                ..Default::default()
            };
            otlp::Line {
                function_index: self.functions.index(function),
                line: frame.line.into(),
            }
        });
        lines.collect()
    }

    pub fn finish(self) -> otlp::ProfilesDictionary {
        otlp::ProfilesDictionary {
            mapping_table: self.mappings.entries,
            location_table: self.locations.entries,
            function_table: self.functions.entries,
            link_table: vec![otlp::Link {
                trace_id: vec![0; 16],
                span_id: vec![0; 8],
            }],
            string_table: self.strings.entries,
            attribute_table: self.attributes.entries,
            stack_table: self.stacks.entries,
        }
    }
}

fn frame_type(location: &Location) -> &'static str {
    match (location.space, &*location.module.path) {
        (Space::Kernel, _) => "kernel",
        (_, "[python]") => "cpython",
        (_, "[java]") => "jvm",
        (_, "[javascript]") => "v8js",
        _ => "native",
    }
}

/// The origin of each frame, unless the last was called and the others inlined, as readers assume.
fn odd_origins(location: &Location) -> Option<String> {
    let (last, inner) = location.frames.split_last()?;
    if last.origin == Origin::Physical && inner.iter().all(|f| f.origin == Origin::Inlined) {
        return None;
    }
    let word = |origin| key::ORIGIN_WORDS.iter().find(|(of, _)| *of == origin);
    let words = location
        .frames
        .iter()
        .filter_map(|frame| word(frame.origin));
    Some(Vec::from_iter(words.map(|(_, word)| *word)).join(","))
}
