//! Tables as Parquet files.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::dictionary::Texts;
use super::rows::Row;

/// A row group is what is held while writing, and each of its columns costs a zstd context.
const GROUP_ROWS: usize = 32_768;
/// Texts are some ten times as long as numbers.
const GROUP_TEXTS: usize = GROUP_ROWS / 16;
/// Lets SQL join the tables. We know a row by its position, and never read this column.
const ID: &str = "id";

pub(super) type Sink<'a> = &'a mut (dyn Write + Send);

/// Writes the rows with their positions if `numbered`.
pub(super) fn write_rows<T: Row>(
    out: Sink,
    numbered: bool,
    mut rows: impl Iterator<Item = io::Result<T>>,
) -> io::Result<()> {
    let fields = T::COLUMNS.iter();
    let fields: String = fields
        .map(|name| format!("required int64 {name};"))
        .collect();
    let mut file = Writer::new(out, &fields, numbered)?;
    loop {
        let rows = rows.by_ref().take(GROUP_ROWS);
        let rows = rows.collect::<io::Result<Vec<T>>>()?;
        if rows.is_empty() {
            return file.finish();
        }
        file.group(rows.len(), |group| {
            (0..T::COLUMNS.len()).try_for_each(|column| {
                write_column::<Int64Type>(group, rows.iter().map(|row| row.get(column)))
            })
        })?;
    }
}

pub(super) fn write_texts(out: Sink, texts: &Texts) -> io::Result<()> {
    let mut file = Writer::new(out, "required binary text (UTF8);", true)?;
    for first in (0..texts.len()).step_by(GROUP_TEXTS) {
        let count = GROUP_TEXTS.min(texts.len() - first);
        let values = texts.iter_from(first).take(count).map(ByteArray::from);
        file.group(count, |group| write_column::<ByteArrayType>(group, values))?;
    }
    file.finish()
}

struct Writer<'a> {
    file: SerializedFileWriter<Sink<'a>>,
    next_id: Option<i64>,
}

impl<'a> Writer<'a> {
    fn new(out: Sink<'a>, fields: &str, numbered: bool) -> Result<Self> {
        let id = numbered.then(|| format!("required int64 {ID};"));
        let schema = format!("message table {{ {fields} {} }}", id.unwrap_or_default());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_encoding(Encoding::DELTA_BINARY_PACKED)
            .set_column_encoding("fingerprint".into(), Encoding::PLAIN)
            .set_column_compression("fingerprint".into(), Compression::UNCOMPRESSED)
            .set_column_compression("value".into(), Compression::UNCOMPRESSED)
            .set_column_encoding("text".into(), Encoding::PLAIN);
        let schema = Arc::new(parse_message_type(&schema)?);
        Ok(Self {
            file: SerializedFileWriter::new(out, schema, properties.build().into())?,
            next_id: numbered.then_some(0),
        })
    }

    fn group(
        &mut self,
        rows: usize,
        write: impl FnOnce(&mut SerializedRowGroupWriter<Sink<'a>>) -> Result<()>,
    ) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        write(&mut group)?;
        if let Some(id) = &mut self.next_id {
            write_column::<Int64Type>(&mut group, (*id..).take(rows))?;
            *id += rows as i64;
        }
        group.close().map(drop)
    }

    fn finish(self) -> io::Result<()> {
        Ok(self.file.close().map(drop)?)
    }
}

fn write_column<D: DataType>(
    group: &mut SerializedRowGroupWriter<Sink>,
    values: impl Iterator<Item = D::T>,
) -> Result<()> {
    let mut column = (group.next_column()?).expect("the schema has a field for each column");
    let values: Vec<D::T> = values.collect();
    column.typed::<D>().write_batch(&values, None, None)?;
    column.close()
}

/// A file whose checksum has been checked, so that any error means damage.
pub(super) struct Table {
    file: SerializedFileReader<Bytes>,
    /// The rows of each group.
    groups: Vec<Range<usize>>,
}

fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

impl Table {
    pub fn open(bytes: Bytes) -> io::Result<Self> {
        let file = SerializedFileReader::new(bytes).map_err(damaged)?;
        let mut end = 0;
        let groups = file.metadata().row_groups().iter().map(|group| {
            let start = end;
            end += group.num_rows() as usize;
            start..end
        });
        let groups = groups.collect();
        Ok(Self { file, groups })
    }

    /// The first `count` rows, or all if there are fewer.
    pub fn rows<T: Row>(&self, count: usize) -> io::Result<Vec<T>> {
        let held = self.groups.last().map_or(0, |rows| rows.end);
        let mut all = Vec::with_capacity(count.min(held));
        self.visit(0..count, 0, |rows| {
            all.extend_from_slice(rows);
            Ok(())
        })?;
        Ok(all)
    }

    /// Gives `visit` the rows of `range` in pieces, with the columns before `first_column` as zero.
    pub fn visit<T: Row>(
        &self,
        range: Range<usize>,
        first_column: usize,
        mut visit: impl FnMut(&[T]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        let stored = self
            .file
            .metadata()
            .file_metadata()
            .schema_descr()
            .columns();
        let stored = stored.iter().filter(|column| column.name() != ID).count();
        for (group, skipped, count) in self.pieces(range) {
            rows.resize(count, T::default());
            for column in first_column..T::COLUMNS.len().min(stored) {
                (self.read::<Int64Type>(group, column, skipped + count, &mut values))
                    .map_err(damaged)?;
                T::fill(&mut rows, column, &values[skipped..]);
            }
            visit(&rows)?;
        }
        Ok(())
    }

    /// The first `count` texts, or all if there are fewer.
    pub fn texts(&self, count: usize) -> io::Result<Texts> {
        let (mut texts, mut values) = (Texts::default(), Vec::new());
        for (group, _, count) in self.pieces(0..count) {
            (self.read::<ByteArrayType>(group, 0, count, &mut values)).map_err(damaged)?;
            for value in &values {
                texts.push(value.as_utf8().map_err(damaged)?);
            }
        }
        Ok(texts)
    }

    /// Each group that `range` touches, with its number of rows before the range and in it.
    fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize, usize)> {
        (self.groups.iter().enumerate()).filter_map(move |(group, rows)| {
            let (start, end) = (range.start.max(rows.start), range.end.min(rows.end));
            (start < end).then(|| (group, start - rows.start, end - start))
        })
    }

    fn read<D: DataType>(
        &self,
        group: usize,
        column: usize,
        count: usize,
        values: &mut Vec<D::T>,
    ) -> Result<()> {
        values.clear();
        let reader = self.file.get_row_group(group)?.get_column_reader(column)?;
        get_typed_column_reader::<D>(reader).read_records(count, None, None, values)?;
        Ok(())
    }
}
