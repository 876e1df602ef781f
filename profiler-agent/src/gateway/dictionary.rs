//! The tables of one OTLP request, checked and hashed. Only what is new to the fleet is spelled out.

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use profiler_store::{Frame, Location, Module, Origin, Space};

use super::rows::{LocationKey, Site, StackRow, TRUNCATED, UNNAMED, hash, hash_text, unless_empty};
use crate::api::MAX_NAME_BYTES;
use crate::export::key;
use crate::export::otlp::{self, any_value::Value};

const MAX_DEPTH: usize = 4096;
const MAX_LINES: usize = 256;

/// The entry that `index` refers to.
pub fn at<'a, T>(table: &'a [T], index: i32, name: &str) -> Result<&'a T> {
    let found = usize::try_from(index).ok().and_then(|at| table.get(at));
    found.with_context(|| format!("{name} has no entry {index}"))
}

fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

#[derive(Clone, Copy)]
struct Text<'a> {
    text: &'a str,
    hash: u64,
}

impl<'a> Text<'a> {
    fn new(text: &'a str) -> Self {
        let text = short(text);
        let hash = hash_text(text);
        Self { text, hash }
    }
}

pub struct Attribute<'a> {
    pub key: &'a str,
    pub value: Option<&'a Value>,
    /// Empty unless the value is a string.
    pub text: &'a str,
}

struct Function<'a> {
    name: Text<'a>,
    file: Text<'a>,
    start_line: u32,
}

struct Place<'a> {
    id: u64,
    /// The path and the build ID.
    module: [Text<'a>; 2],
    space: Space,
    address: u64,
    /// Empty if it has no name.
    lines: &'a [otlp::Line],
    origins: &'a str,
    /// The reason, if it only stands for the missing root of a stack.
    truncated: &'a str,
    site: OnceCell<Site>,
}

pub struct Stack<'a> {
    pub id: u64,
    places: &'a [i32],
    truncated: &'a str,
}

#[derive(Default)]
pub struct Dictionary<'a> {
    texts: Vec<Text<'a>>,
    attributes: Vec<Attribute<'a>>,
    modules: Vec<[Text<'a>; 2]>,
    functions: Vec<Function<'a>>,
    places: Vec<Place<'a>>,
    pub stacks: Vec<Stack<'a>>,
}

fn each<'a, T, R>(table: &'a [T], name: &str, read: impl Fn(&'a T) -> Result<R>) -> Result<Vec<R>> {
    let mut all = Vec::with_capacity(table.len());
    for (index, entry) in table.iter().enumerate() {
        all.push(read(entry).with_context(|| format!("{name}[{index}]"))?);
    }
    Ok(all)
}

fn line_number(line: i64) -> u32 {
    line.try_into().unwrap_or_default()
}

impl<'a> Dictionary<'a> {
    pub fn new(sent: &'a otlp::ProfilesDictionary) -> Result<Self> {
        let mut all = Self::default();
        all.texts
            .extend(sent.string_table.iter().map(|text| Text::new(text)));
        all.attributes = each(&sent.attribute_table, "attribute_table", |entry| {
            all.attribute(all.text(entry.key_strindex)?, &entry.value)
        })?;
        all.modules = each(&sent.mapping_table, "mapping_table", |entry| {
            let build_id = all.find(&entry.attribute_indices, key::BUILD_ID)?;
            let build_id = Text::new(build_id.map_or("", |found| found.text));
            Ok([all.hashed(entry.filename_strindex)?, build_id])
        })?;
        all.functions = each(&sent.function_table, "function_table", |entry| {
            let name = match entry.name_strindex {
                0 => entry.system_name_strindex,
                name => name,
            };
            Ok(Function {
                name: all.hashed(name)?,
                file: all.hashed(entry.filename_strindex)?,
                start_line: line_number(entry.start_line),
            })
        })?;
        all.places = each(&sent.location_table, "location_table", |entry| {
            all.place(entry)
        })?;
        all.stacks = each(&sent.stack_table, "stack_table", |entry| all.stack(entry))?;
        Ok(all)
    }

    fn hashed(&self, index: i32) -> Result<Text<'a>> {
        at(&self.texts, index, "string_table").copied()
    }

    pub fn text(&self, index: i32) -> Result<&'a str> {
        Ok(self.hashed(index)?.text)
    }

    fn attribute(&self, key: &'a str, value: &'a Option<otlp::AnyValue>) -> Result<Attribute<'a>> {
        let value = value.as_ref().and_then(|any| any.value.as_ref());
        let text = match value {
            Some(Value::StringValue(text)) => text,
            Some(Value::StringValueStrindex(index)) => self.text(*index)?,
            _ => "",
        };
        Ok(Attribute { key, value, text })
    }

    /// An attribute of a resource, which may have its texts inline or in the table.
    pub fn resolve(&self, pair: &'a otlp::KeyValue) -> Result<Attribute<'a>> {
        let key = match pair.key_strindex {
            0 => short(&pair.key),
            index => self.text(index)?,
        };
        let mut found = self.attribute(key, &pair.value)?;
        found.text = short(found.text);
        Ok(found)
    }

    pub fn find(&self, indexes: &[i32], key: &str) -> Result<Option<&Attribute<'a>>> {
        for &index in indexes {
            let attribute = at(&self.attributes, index, "attribute_table")?;
            if attribute.key == key {
                return Ok(Some(attribute));
            }
        }
        Ok(None)
    }

    fn place(&self, entry: &'a otlp::Location) -> Result<Place<'a>> {
        ensure!(
            entry.lines.len() <= MAX_LINES,
            "it has over {MAX_LINES} lines"
        );
        let mut place = Place {
            id: 0,
            // Some senders have no mappings, and leave even the empty one out.
            module: match entry.mapping_index {
                0 => [Text::new(""); 2],
                index => *at(&self.modules, index, "mapping_table")?,
            },
            space: Space::User,
            address: entry.address,
            lines: &entry.lines,
            origins: "",
            truncated: "",
            site: OnceCell::new(),
        };
        for line in &entry.lines {
            let function = at(&self.functions, line.function_index, "function_table")?;
            if function.name.text.is_empty() {
                place.lines = &[];
            }
        }
        for &index in &entry.attribute_indices {
            let Attribute { key, text, .. } = *at(&self.attributes, index, "attribute_table")?;
            match key {
                key::FRAME_TYPE if text == "kernel" => {
                    (place.space, place.address) = (Space::Kernel, 0);
                }
                key::UNNAMED => place.lines = &[],
                key::ORIGINS => place.origins = &text[..text.floor_char_boundary(MAX_LINES * 10)],
                key::TRUNCATED => place.truncated = short(text),
                _ => {}
            }
        }
        let module = place.module.map(|text| text.hash);
        let mut key = LocationKey::new(module, place.space, place.address);
        for (function, line, origin) in self.frames(&place) {
            let texts = [function.name.hash, function.file.hash];
            key.push(texts, [line, function.start_line], origin);
        }
        place.id = key.id();
        Ok(place)
    }

    fn frames(&self, place: &Place) -> impl Iterator<Item = (&Function<'a>, u32, Origin)> {
        let mut stated = place.origins.split(',');
        place.lines.iter().enumerate().map(move |(number, line)| {
            let word = stated.next();
            let found = key::ORIGIN_WORDS.iter().find(|(_, is)| Some(*is) == word);
            let origin = match found {
                Some((origin, _)) => *origin,
                None if number + 1 == place.lines.len() => Origin::Physical,
                None => Origin::Inlined,
            };
            let function = &self.functions[line.function_index as usize];
            (function, line_number(line.line), origin)
        })
    }

    fn stack(&self, entry: &'a otlp::Stack) -> Result<Stack<'a>> {
        let (mut places, mut truncated) = (&entry.location_indices[..], "");
        ensure!(
            places.len() <= MAX_DEPTH,
            "it has over {MAX_DEPTH} locations"
        );
        let place = |index| at(&self.places, index, "location_table");
        if let Some((&root, rest)) = places.split_last() {
            truncated = place(root)?.truncated;
            places = if truncated.is_empty() { places } else { rest };
        }
        let mut bits = if truncated.is_empty() { 0 } else { TRUNCATED };
        let mut words = Vec::with_capacity(places.len() + 1);
        words.push(hash_text(truncated));
        for &index in places {
            let Place { id, lines, .. } = place(index)?;
            bits |= if lines.is_empty() { UNNAMED } else { 0 };
            words.push(*id);
        }
        Ok(Stack {
            id: hash(&words) & !(TRUNCATED | UNNAMED) | bits,
            places,
            truncated,
        })
    }

    /// The row of a stack. Before it is made, `meet` sees each location, and may refuse.
    pub fn spell(
        &self,
        day: u16,
        stack: &Stack,
        mut meet: impl FnMut(&Site) -> Result<()>,
    ) -> Result<StackRow> {
        let sites = stack.places.iter().map(|&index| {
            let place = &self.places[index as usize];
            let site = place
                .site
                .get_or_init(|| Site::new(self.location(place).into()));
            meet(site).map(|()| site)
        });
        let sites: Vec<&Site> = sites.collect::<Result<_>>()?;
        Ok(StackRow::new(day, stack.id, &sites, stack.truncated))
    }

    fn location(&self, place: &Place) -> Location {
        let frames = self.frames(place).map(|(function, line, origin)| Frame {
            function: function.name.text.into(),
            file: unless_empty(function.file.text.into()),
            line,
            start_line: function.start_line,
            origin,
        });
        let [path, build_id] = place.module.map(|text| Arc::from(text.text));
        let build_id = unless_empty(build_id);
        Location {
            space: place.space,
            module: Module { path, build_id }.into(),
            address: place.address,
            frames: frames.collect(),
        }
    }
}
