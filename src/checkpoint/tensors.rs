//! Named f32 tensors that lie within some larger blocks of bytes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use safetensors::SafeTensors;
use safetensors::tensor::Metadata;

use crate::error::ensure;
use crate::graph::{Store, Stored};
use crate::{Error, Result};

pub type Block = Arc<dyn AsRef<[u8]> + Send + Sync>;

#[derive(Clone)]
pub struct Located {
    pub shape: Vec<usize>,
    pub block: Block,
    pub range: Range<usize>,
}

impl Located {
    #[cfg(feature = "train")]
    pub fn owning(shape: Vec<usize>, values: Vec<f32>) -> Self {
        struct Values(Vec<f32>);
        impl AsRef<[u8]> for Values {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self { shape, range: 0..4 * values.len(), block: Arc::new(Values(values)) }
    }

    pub fn bytes(&self) -> &[u8] {
        &(*self.block).as_ref()[self.range.clone()]
    }
}

#[derive(Default)]
pub struct Tensors(pub BTreeMap<String, Located>);

impl Tensors {
    /// Every tensor of a safetensors file, whatever its type, and the header that gives the types.
    pub fn from_safetensors(block: Block) -> Result<(Self, Metadata)> {
        let damaged = |error| Error::Model(format!("not a whole safetensors file ({error})"));
        let (header_bytes, header) = SafeTensors::read_metadata((*block).as_ref()).map_err(damaged)?;
        let data = size_of::<u64>() + header_bytes;
        let locate = |(key, info): (String, &safetensors::tensor::TensorInfo)| {
            let range = data + info.data_offsets.0..data + info.data_offsets.1;
            (key, Located { shape: info.shape.clone(), block: block.clone(), range })
        };
        Ok((Self(header.tensors().into_iter().map(locate).collect()), header))
    }

    pub fn expect(&self, expected: &BTreeSet<Stored>) -> Result<()> {
        expect(
            &self
                .0
                .iter()
                .map(|(key, tensor)| (key.as_str(), (&tensor.shape[..], tensor.range.len())))
                .collect(),
            expected,
        )
    }
}

/// Fails, naming a tensor, unless the shapes and byte counts `found` are exactly those of the `expected` tensors.
pub fn expect(found: &BTreeMap<&str, (&[usize], usize)>, expected: &BTreeSet<Stored>) -> Result<()> {
    for tensor @ Stored { key, shape } in expected {
        let &(actual, bytes) =
            found.get(key.as_str()).ok_or_else(|| Error::Model(format!("tensor {key} is missing")))?;
        ensure!(actual == shape, Model, "tensor {key} has shape {actual:?}, but the config needs {shape:?}");
        ensure!(bytes == 4 * tensor.values(), Model, "tensor {key} does not hold its shape's f32 values");
    }
    let keys: BTreeSet<_> = expected.iter().map(|tensor| tensor.key.as_str()).collect();
    match found.keys().find(|key| !keys.contains(*key)) {
        Some(key) => {
            Err(Error::Model(format!("tensor {key} is not used by the model that the config describes")))
        }
        None => Ok(()),
    }
}

impl Store for Tensors {
    fn values(&self, tensor: &Stored) -> Cow<'_, [f32]> {
        let bytes = self.0[&tensor.key].bytes();
        // A caller's own bytes need not be aligned.
        bytemuck::try_cast_slice(bytes)
            .map_or_else(|_| bytemuck::pod_collect_to_vec(bytes).into(), Cow::Borrowed)
    }
}
