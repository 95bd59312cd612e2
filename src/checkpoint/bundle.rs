//! The index of a TensorFlow checkpoint: a LevelDB table of protobuf entries.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;

use crate::checksum::checksum;
use crate::error::ensure;
use crate::{Error, Result};

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
const FLOAT: i32 = 1;
const MAX_KEY_BYTES: usize = 1024;

#[derive(Message)]
struct Header {
    #[prost(int32, tag = "1")]
    shards: i32,
    #[prost(int32, tag = "2")]
    endianness: i32,
}

#[derive(Message)]
struct Dimension {
    #[prost(uint64, tag = "1")]
    size: u64,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "2")]
    dimensions: Vec<Dimension>,
}

#[derive(Message)]
struct RawEntry {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
    #[prost(int32, tag = "3")]
    shard: i32,
    #[prost(uint64, tag = "4")]
    offset: u64,
    #[prost(uint64, tag = "5")]
    size: u64,
    #[prost(fixed32, tag = "6")]
    masked_checksum: u32,
    #[prost(bytes = "vec", repeated, tag = "7")]
    slices: Vec<Vec<u8>>,
}

/// Where one weight lies.
#[derive(Clone, Debug)]
pub struct Entry {
    pub shape: Vec<usize>,
    /// What follows the checkpoint's prefix in the data file's name.
    pub suffix: String,
    pub range: Range<usize>,
    masked_checksum: u32,
}

impl Entry {
    /// Whether these are the weight's bytes, whole and undamaged.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.range.len() && masked_checksum(bytes) == self.masked_checksum
    }
}

pub fn masked_checksum(bytes: &[u8]) -> u32 {
    checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// The latest checkpoint's name, from the text of a `checkpoint` file.
pub fn prefix(state: &str) -> Result<&str> {
    let line = state.lines().find_map(|line| line.trim().strip_prefix("model_checkpoint_path:"));
    // The path is from the machine that trained the model, so only its last part means anything.
    let name = line.and_then(|path| path.trim().trim_matches('"').rsplit(['/', '\\', ':']).next());
    name.filter(|name| !name.is_empty())
        .ok_or_else(|| Error::Model("it has no model_checkpoint_path line".into()))
}

/// The model's weights, without optimizer state. Names lose their `model/` prefix and TensorFlow's suffix.
pub fn weights(index: &[u8]) -> Result<BTreeMap<String, Entry>> {
    let damaged = || Error::Model("not a whole TensorFlow checkpoint index".into());
    let table = read_table(index).ok_or_else(damaged)?;
    let header = table.get(&b""[..]).and_then(|bytes| Header::decode(*bytes).ok()).ok_or_else(damaged)?;
    ensure!(header.endianness == 0, Model, "big-endian checkpoints are not supported");

    let mut weights = BTreeMap::new();
    for (key, value) in table {
        let key = String::from_utf8_lossy(&key);
        let name = key.strip_prefix("model/").and_then(|key| key.strip_suffix("/.ATTRIBUTES/VARIABLE_VALUE"));
        let Some(name) = name.filter(|name| !name.contains(".OPTIMIZER_SLOT")) else { continue };
        let entry = RawEntry::decode(value).map_err(|_| damaged())?;
        ensure!(entry.dtype == FLOAT, Model, "tensor {name} is not f32");
        ensure!(entry.slices.is_empty(), Model, "tensor {name} is stored in slices, which are not supported");
        let shape = entry
            .shape
            .iter()
            .flat_map(|shape| &shape.dimensions)
            .map(|dimension| dimension.size as usize)
            .collect();
        let range = entry.offset as usize..entry.offset.saturating_add(entry.size) as usize;
        let suffix = format!(".data-{:05}-of-{:05}", entry.shard, header.shards);
        weights
            .insert(name.to_owned(), Entry { shape, suffix, range, masked_checksum: entry.masked_checksum });
    }
    Ok(weights)
}

fn read_table(file: &[u8]) -> Option<BTreeMap<Vec<u8>, &[u8]>> {
    let (mut handles, magic) = file.last_chunk::<FOOTER_BYTES>()?.split_last_chunk()?;
    (u64::from_le_bytes(*magic) == MAGIC).then_some(())?;
    let _metaindex = read_handle(&mut handles)?;
    let (mut table, mut end) = (BTreeMap::new(), 0);
    for (_, mut handle) in read_block(file, read_handle(&mut handles)?)? {
        // Blocks must come in order, so that a damaged index cannot have the same bytes read over and over.
        let block = read_handle(&mut handle).filter(|block| block.start >= end)?;
        end = block.end;
        table.extend(read_block(file, block)?);
    }
    Some(table)
}

fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    prost::encoding::decode_varint(bytes).ok()?.try_into().ok()
}

fn read_handle(bytes: &mut &[u8]) -> Option<Range<usize>> {
    let offset = read_number(bytes)?;
    Some(offset..offset.checked_add(read_number(bytes)?)?)
}

fn read_block(file: &[u8], range: Range<usize>) -> Option<Vec<(Vec<u8>, &[u8])>> {
    // A block is followed by its compression, which is none, and the checksum of both.
    let (checked, stored_checksum) = file.get(range.start..range.end.checked_add(5)?)?.split_last_chunk()?;
    let (&0, block) = checked.split_last()? else { return None };
    (masked_checksum(checked) == u32::from_le_bytes(*stored_checksum)).then_some(())?;

    let (block, restarts) = block.split_last_chunk()?;
    let mut rest = &block[..block.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize)?];
    let (mut entries, mut key) = (vec![], vec![]);
    while !rest.is_empty() {
        let (shared, unshared, value_bytes) =
            (read_number(&mut rest)?, read_number(&mut rest)?, read_number(&mut rest)?);
        key = [key.get(..shared)?, rest.split_off(..unshared)?].concat();
        (key.len() <= MAX_KEY_BYTES).then_some(())?;
        entries.push((key.clone(), rest.split_off(..value_bytes)?));
    }
    Some(entries)
}
