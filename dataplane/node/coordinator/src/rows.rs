//! Turns the rows of a `COPY` into the replica's.

use syncline_query::{Row, RowBuilder, Value};
use syncline_upstream::catalog::SourceTable;
use syncline_upstream::{Converter, CopySplitter, ValueError};

/// Never holds the value.
#[derive(Debug, thiserror::Error)]
pub enum BadRow {
    #[error("in column {column}, {error}")]
    Value { column: String, error: ValueError },
    #[error(transparent)]
    Malformed(#[from] ValueError),
}

#[derive(Default)]
pub struct CopyDecoder {
    splitter: CopySplitter,
    converter: Converter,
    builder: RowBuilder,
}

impl CopyDecoder {
    /// After an error, the decoder must not be used again.
    pub fn decode(&mut self, table: &SourceTable, line: &[u8]) -> Result<Row, BadRow> {
        let cells = self.splitter.split(line)?;
        for (column, cell) in table.columns.iter().zip(cells.iter()) {
            self.builder.push(match cell {
                None => Value::Null,
                Some(text) => (self.converter.convert(column.pg_type, text))
                    .map_err(|error| BadRow::Value { column: column.name.clone(), error })?,
            });
        }
        Ok(self.builder.finish())
    }
}
