//! Rows as compressed protobuf, column by column: the form that they have before they are in a block.

use std::io;

use prost::Message;

use super::rows::Row;

const ZSTD_LEVEL: i32 = 1;

#[derive(Message)]
pub(super) struct Columns {
    #[prost(message, repeated, tag = "1")]
    columns: Vec<Column>,
}

#[derive(Message)]
struct Column {
    /// Each value, less the one before it.
    #[prost(sint64, repeated, tag = "1")]
    steps: Vec<i64>,
}

impl Columns {
    pub fn new<T: Row>(rows: &[T]) -> Self {
        let column = |column| {
            let mut last = 0;
            let values = rows.iter().map(|row| row.get(column));
            let steps = values.map(|value| value.wrapping_sub(std::mem::replace(&mut last, value)));
            Column {
                steps: steps.collect(),
            }
        };
        Self {
            columns: (0..T::COLUMNS.len()).map(column).collect(),
        }
    }

    pub fn rows<T: Row>(self) -> Vec<T> {
        let count = self.columns.first().map_or(0, |first| first.steps.len());
        let mut rows = vec![T::default(); count];
        for (column, Column { mut steps }) in (0..T::COLUMNS.len()).zip(self.columns) {
            let mut last = 0_i64;
            for step in &mut steps {
                last = last.wrapping_add(*step);
                *step = last;
            }
            T::fill(&mut rows, column, &steps);
        }
        rows
    }
}

pub(super) fn pack(message: &impl Message) -> io::Result<Box<[u8]>> {
    Ok(zstd::bulk::compress(&message.encode_to_vec(), ZSTD_LEVEL)?[..].into())
}

pub(super) fn unpack<M: Message + Default>(bytes: &[u8]) -> io::Result<M> {
    Ok(M::decode(&zstd::decode_all(bytes)?[..])?)
}
