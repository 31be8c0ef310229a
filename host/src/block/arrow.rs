//! Writes an Arrow stream of one batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, ListArray, RecordBatch, StructArray, make_array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use arrow_data::ArrayData;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, Schema};
use penstock_columns::Type;

use super::columns::SentColumn;

/// Joins a column's parts into one array of its wire type.
pub(super) fn column(ty: &Type, parts: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
    retype(ty, arrow_select::concat::concat(&parts)?)
}

pub(super) fn write(columns: &[SentColumn], arrays: Vec<ArrayRef>) -> Result<Vec<u8>, ArrowError> {
    let fields: Vec<_> = columns.iter().zip(&arrays).map(|(sent, array)| field(&sent.name, &sent.ty, array)).collect();
    write_batch(&RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// Copies some rows of a stream that [`write`] made.
pub(super) fn filter(stream: &[u8], keep: Vec<bool>) -> Result<Vec<u8>, ArrowError> {
    let batch = StreamReader::try_new(stream, None)?.next();
    let batch = batch.ok_or_else(|| ArrowError::IpcError("the stream has no batch".into()))??;
    write_batch(&arrow_select::filter::filter_record_batch(&batch, &BooleanArray::from(keep))?)
}

fn write_batch(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::with_capacity(batch.get_array_memory_size()), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

fn field(name: &str, ty: &Type, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), ty.holds_null())
}

/// Gives fixed-width values the Arrow type of their numbers, and each level its nullability.
fn retype(ty: &Type, array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let number = match ty {
        Type::Nullable(inner) => return retype(inner, with_zeroed_padding(array)?),
        Type::Array(item) => {
            let (_, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            let items = retype(item, items)?;
            return Ok(Arc::new(ListArray::try_new(Arc::new(field("item", item, &items)), offsets, items, nulls)?));
        }
        Type::Tuple(elements) => {
            let (old_fields, old_arrays, nulls) = array.as_struct().clone().into_parts();
            let (mut fields, mut arrays) = (Vec::new(), Vec::new());
            for ((element, old_field), array) in elements.iter().zip(&old_fields).zip(old_arrays) {
                let array = retype(&element.ty, array)?;
                fields.push(field(old_field.name(), &element.ty, &array));
                arrays.push(array);
            }
            return Ok(Arc::new(StructArray::try_new(fields.into(), arrays, nulls)?));
        }
        Type::Int(8) => DataType::Int8,
        Type::Int(16) => DataType::Int16,
        Type::Int(32) => DataType::Int32,
        Type::Int(64) => DataType::Int64,
        Type::UInt(8) => DataType::UInt8,
        Type::UInt(16) => DataType::UInt16,
        Type::UInt(32) => DataType::UInt32,
        Type::UInt(64) => DataType::UInt64,
        Type::Float32 => DataType::Float32,
        Type::Float64 => DataType::Float64,
        Type::Date32 => DataType::Date32,
        _ => return Ok(array),
    };
    let values = array.as_fixed_size_binary().values().clone();
    let data = ArrayData::builder(number).len(array.len()).nulls(array.nulls().cloned()).add_buffer(values);
    Ok(make_array(data.align_buffers(true).build()?))
}

/// The bits that pad a bitmap are written too, so they must not depend on where it came from.
fn with_zeroed_padding(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(nulls) = array.nulls() else { return Ok(array) };
    let mut bits = BooleanBufferBuilder::new(nulls.len());
    bits.append_buffer(nulls.inner());
    Ok(make_array(array.to_data().into_builder().nulls(Some(NullBuffer::new(bits.finish()))).build()?))
}
