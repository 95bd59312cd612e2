//! The converted model: one safetensors file that describes itself. `docs/models.md` has the format.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use safetensors::Dtype;
use sentencepiece_rs::SentencePieceProcessor;

use super::format::{self, damaged};
use super::tensors::{Block, Tensors};
use super::{Family, Manifest, catalog};
use crate::checksum::checksum;
use crate::error::ensure;
use crate::graph::{Generated, Store};
use crate::{Error, Label, Labels, Result};

const FORMAT: &str = "pix2seq-wgpu";
const FORMAT_VERSION: &str = "1";
pub(super) const TOKENIZER: &str = "tokenizer.model";

#[derive(Clone)]
enum Weights {
    Stored(Arc<Tensors>),
    Generated,
}

/// A model's weights and description, verified and ready to put on a device.
#[derive(Clone)]
pub struct ModelFile {
    pub(crate) manifest: Manifest,
    pub(crate) tokenizer: Option<Arc<[u8]>>,
    weights: Weights,
}

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static SHAPES: &Aligned<[u8]> = &Aligned(*include_bytes!("../../assets/shapes.safetensors"));

impl ModelFile {
    pub(crate) fn new(manifest: Manifest, tensors: Tensors, tokenizer: Option<Arc<[u8]>>) -> Result<Self> {
        tensors.expect(&manifest.family.architecture().tensors()?)?;
        if let Family::Pix2Seq(net, recipes) = &manifest.family {
            recipes.validate(net)?;
        }
        Ok(Self { manifest, tokenizer, weights: Weights::Stored(Arc::new(tensors)) })
    }

    /// The same weights under another description, if that suits them.
    #[cfg(feature = "download")]
    pub(super) fn described_by(self, manifest: Manifest) -> Result<Self> {
        let Weights::Stored(tensors) = &self.weights else { unreachable!("only stored models are cached") };
        Self::new(manifest, Tensors(tensors.0.clone()), self.tokenizer)
    }

    /// This model under another description, with new values for some tensors, and with no tokenizer.
    #[cfg(feature = "train")]
    pub(crate) fn retrained(
        &self,
        manifest: Manifest,
        changed: Vec<(crate::graph::Stored, Vec<f32>)>,
    ) -> Result<Self> {
        let Weights::Stored(tensors) = &self.weights else { unreachable!("only stored models are trained") };
        let mut tensors = Tensors(tensors.0.clone());
        tensors.0.extend(
            changed
                .into_iter()
                .map(|(tensor, values)| (tensor.key, super::tensors::Located::owning(tensor.shape, values))),
        );
        Self::new(manifest, tensors, None)
    }

    /// The built-in model. It knows only triangles, circles and squares.
    pub fn shapes() -> Self {
        let mut file = Self::from_bytes(&SHAPES.0).expect("a test opens the built-in model");
        file.manifest.name = Some(catalog::SHAPES.to_owned());
        file
    }

    /// A published architecture with generated weights, for timing without a download. Its results mean nothing.
    pub fn generated(name: &str) -> Result<Self> {
        let published = catalog::find(name).ok_or_else(|| catalog::unknown(name))?;
        Ok(Self { manifest: published.manifest(), tokenizer: None, weights: Weights::Generated })
    }

    /// Reads a converted model from memory, and verifies its checksums.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::from_block(Arc::new(bytes))
    }

    fn from_block(block: Block) -> Result<Self> {
        let (mut tensors, header) = Tensors::from_safetensors(block)?;
        let field = |name: &str| {
            header.metadata().as_ref().and_then(|fields| fields.get(name)).map_or("", String::as_str)
        };
        ensure!(
            field("format") == FORMAT,
            Model,
            "not a converted model; run `pix2seq-wgpu convert` on its folder"
        );
        let version = field("format_version");
        ensure!(version == FORMAT_VERSION, Model, "format version {version:?} needs a newer pix2seq-wgpu");

        let checksums: BTreeMap<String, u32> = serde_json::from_str(field("checksums")).map_err(damaged)?;
        let intact = |key: &str, bytes| checksums.get(key) == Some(&checksum(bytes));
        ensure!(
            intact("manifest", field("manifest").as_bytes()),
            Model,
            "its description is damaged (wrong checksum)"
        );
        ensure!(checksums.len() == tensors.0.len() + 1, Model, "it is damaged: a tensor is missing");
        if let Some((key, _)) = tensors.0.par_iter().find_first(|(key, tensor)| !intact(key, tensor.bytes()))
        {
            return Err(Error::Model(format!("tensor {key} is damaged (wrong checksum)")));
        }
        let tokenizer = tensors.0.remove(TOKENIZER).map(|tokenizer| tokenizer.bytes().into());
        if let Some(key) =
            tensors.0.keys().find(|key| header.info(key).is_some_and(|info| info.dtype != Dtype::F32))
        {
            return Err(Error::Model(format!("tensor {key} is not f32")));
        }
        Self::new(format::read(field("manifest"))?, tensors, tokenizer)
    }

    /// Writes the converted file, in place of any that is there. It appears whole or not at all.
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        use std::io::Write;

        // The `safetensors` crate's own writer would make a file that only its owner can read.
        self.with_parts(|parts| {
            crate::files::disk::replace(path.as_ref(), |file| {
                parts.iter().try_for_each(|bytes| file.write_all(bytes))?;
                file.as_file().sync_all()
            })
        })
    }

    /// Like [`ModelFile::save`], but replaces only what `outputs` allows.
    #[cfg(feature = "datasets")]
    pub fn save_through(&self, outputs: &crate::files::Outputs, path: &std::path::Path) -> Result<()> {
        self.with_parts(|parts| outputs.write(path, parts))
    }

    /// Hands `write` the converted file's bytes, in parts so that the weights are not copied.
    fn with_parts(&self, write: impl FnOnce(&[&[u8]]) -> Result<()>) -> Result<()> {
        use safetensors::tensor::{Metadata, TensorInfo};

        let Weights::Stored(tensors) = &self.weights else {
            return Err(Error::Options("generated weights cannot be saved".into()));
        };
        let weights = tensors
            .0
            .iter()
            .map(|(key, tensor)| (key.as_str(), Dtype::F32, tensor.shape.clone(), tensor.bytes()));
        let tokenizer =
            self.tokenizer.as_deref().map(|bytes| (TOKENIZER, Dtype::U8, vec![bytes.len()], bytes));
        let manifest = format::write(&self.manifest);
        let mut checksums = BTreeMap::from([("manifest", checksum(manifest.as_bytes()))]);
        let (mut entries, mut blocks, mut end) = (vec![], vec![], 0);
        for (key, dtype, shape, bytes) in weights.chain(tokenizer) {
            entries
                .push((key.to_owned(), TensorInfo { dtype, shape, data_offsets: (end, end + bytes.len()) }));
            checksums.insert(key, checksum(bytes));
            blocks.push(bytes);
            end += bytes.len();
        }

        let checksums = serde_json::to_string(&checksums).expect("plain data");
        let fields = [
            ("format", FORMAT),
            ("format_version", FORMAT_VERSION),
            ("manifest", &manifest),
            ("checksums", &checksums),
        ];
        let fields = fields.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let header = Metadata::new(Some(fields.into()), entries).expect("sizes were checked");
        // The fields are in a hash map. Sorted, the same model always gives the same bytes.
        let mut header = serde_json::to_value(&header).expect("plain data");
        header.sort_all_objects();
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        write(&[&[&(header.len() as u64).to_le_bytes()[..], &header][..], &blocks].concat())
    }

    /// A checksum of everything that decides its results, whatever its name or its file's layout.
    #[cfg(feature = "datasets")]
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut sums: Vec<_> = match &self.weights {
            Weights::Stored(tensors) => {
                tensors.0.par_iter().map(|(_, tensor)| checksum(tensor.bytes())).collect()
            }
            Weights::Generated => vec![],
        };
        sums.extend(self.tokenizer.as_deref().map(checksum));
        let description = (format::write(&Manifest { name: None, ..self.manifest.clone() }), sums);
        crc_fast::crc64_nvme(&serde_json::to_vec(&description).expect("plain data"))
    }

    /// The name of a published or built-in model.
    pub fn name(&self) -> Option<&str> {
        self.manifest.name.as_deref()
    }

    /// Whether it came from [`ModelFile::generated`].
    pub fn is_generated(&self) -> bool {
        matches!(self.weights, Weights::Generated)
    }

    /// `Pix2Seq` or `DETR`.
    pub fn family(&self) -> &'static str {
        match self.manifest.family {
            Family::Pix2Seq(..) => "Pix2Seq",
            Family::Detr(_) => "DETR",
        }
    }

    /// Whether it writes its objects as tokens, as Pix2Seq does. Sampling options apply only to such a model.
    pub fn writes_tokens(&self) -> bool {
        matches!(self.manifest.family, Family::Pix2Seq(..))
    }

    /// A token's kind (`coordinate`, `class` or `noise`) and its text for display, such as a coordinate's bin or a
    /// class's name. `None` for DETR, which has no tokens.
    pub fn spell(&self, token: u32) -> Option<(&'static str, String)> {
        match &self.manifest.family {
            Family::Pix2Seq(_, recipes) => Some(recipes.vocabulary.spell(token, self.labels())),
            Family::Detr(_) => None,
        }
    }

    /// The names of the model's classes. A class without one goes by its id.
    pub fn labels(&self) -> &Labels {
        &self.manifest.labels
    }

    /// The id of every class: those with names or, if none has one, all that the model can express.
    pub fn class_ids(&self) -> Vec<u32> {
        match self
            .labels()
            .iter()
            .map(|label| label.id)
            .filter(|id| self.class_range().contains(id))
            .collect::<Vec<_>>()
        {
            named if named.is_empty() => self.class_range().collect(),
            named => named,
        }
    }

    /// A label for each of [`ModelFile::class_ids`].
    pub(crate) fn classes(&self) -> Vec<Label> {
        let label = |id| self.labels().get(id).cloned().unwrap_or_else(|| Label::named(id, id.to_string()));
        self.class_ids().into_iter().map(label).collect()
    }

    pub(crate) fn class_range(&self) -> std::ops::Range<u32> {
        match &self.manifest.family {
            Family::Pix2Seq(_, recipes) => 1..recipes.vocabulary.classes(),
            Family::Detr(net) => 0..net.classes as u32,
        }
    }

    /// Parses the tokenizer, which only captions need. The error is a clause for the caller to put in its own message.
    pub(crate) fn read_tokenizer(&self) -> Result<SentencePieceProcessor, String> {
        let bytes = self.tokenizer.as_deref().ok_or("it has no tokenizer")?;
        SentencePieceProcessor::from_serialized_model(bytes)
            .map_err(|error| format!("its tokenizer is not a SentencePiece model ({error})"))
    }

    pub(crate) fn store(&self) -> Arc<dyn Store> {
        match &self.weights {
            Weights::Stored(tensors) => tensors.clone(),
            Weights::Generated => Arc::new(Generated),
        }
    }
}

impl std::fmt::Debug for ModelFile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("ModelFile")
            .field("name", &self.name())
            .field("family", &self.family())
            .finish_non_exhaustive()
    }
}
