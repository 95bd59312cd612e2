//! What the demo page calls. Everything that it shows is worked out here, and crosses over as JSON.

use image::{DynamicImage, RgbaImage};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{AttentionMaps, Detection, Device, Error, Model, ModelFile, Options, Precision, picture};

#[wasm_bindgen]
pub struct Demo {
    model: Model,
    last: Option<Run>,
}

/// The model's latest picture. Its tokens are the next one's drafts.
struct Run {
    picture: DynamicImage,
    tokens: Vec<u32>,
    /// Worked out when a token is first pointed at.
    attention: Option<AttentionMaps>,
}

/// An error, as the page gets it: JSON with the `message`, and whether the device is to blame.
pub struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(error): Failure) -> Self {
        // The library's own advice on these is for a command line.
        let (message, is_fault) = match error {
            Error::DeviceLost(_) => ("the GPU was lost".to_owned(), true),
            Error::OutOfMemory(_) => ("the GPU has too little memory".to_owned(), true),
            Error::Device(_) => (error.to_string(), true),
            _ => (error.to_string(), false),
        };
        json!({ "message": message, "isFault": is_fault }).to_string().into()
    }
}

fn misuse(message: impl ToString) -> Error {
    Error::Options(message.to_string())
}

#[wasm_bindgen]
impl Demo {
    /// Opens `auto`, `gpu` or `cpu`, with the shapes model.
    pub async fn start(device: String) -> Result<Demo, Failure> {
        let device = Device::open_async(device.parse()?).await?;
        Ok(Self { model: Model::new(ModelFile::shapes(), &device, Precision::Auto)?, last: None })
    }

    /// Changes to a converted model or, with none, back to the built-in one. After an error, the old model stays.
    pub fn open(&mut self, bytes: Option<Vec<u8>>) -> Result<(), Failure> {
        if let Some(advice) = bytes.as_deref().and_then(mistaken_download) {
            return Err(Error::Model(advice.into()).into());
        }
        let file = bytes.map_or_else(|| Ok(ModelFile::shapes()), ModelFile::from_bytes)?;
        *self = Self { model: Model::new(file, self.model.device(), Precision::Auto)?, last: None };
        Ok(())
    }

    pub fn describe(&self) -> String {
        let (model, file, device) = (&self.model, self.model.file(), self.model.device());
        let gpu = device.is_gpu().then(|| device.to_string());
        json!({
            "family": file.family(), "writesTokens": file.writes_tokens(), "tasks": model.tasks(),
            "posedClass": file.labels().name(1), "gpu": gpu, "storage": model.storage(),
        })
        .to_string()
    }

    /// `options` is [`Options`] as JSON.
    pub async fn predict(
        &mut self,
        rgba: Vec<u8>,
        width: u32,
        height: u32,
        options: String,
    ) -> Result<String, Failure> {
        let drafts = self.last.take().map(|run| run.tokens).unwrap_or_default();
        let picture = RgbaImage::from_raw(width, height, rgba);
        let picture = picture.ok_or_else(|| misuse("the pixels do not fill the picture"))?.into();
        let mut options: Options = serde_json::from_str(&options).map_err(misuse)?;
        let file = self.model.file();
        options.greedy &= file.writes_tokens();
        let input = self.model.prepare(&picture, &options)?.with_drafts(&drafts);
        let prediction = self.model.predict_batch_async(&[input], &options).await?.remove(0)?;

        let spell = |(&id, probability): (&u32, &f32)| {
            let (kind, text) = file.spell(id)?;
            Some(json!({ "id": id, "kind": kind, "text": text, "probability": probability }))
        };
        let tokens =
            Vec::from_iter(prediction.tokens.iter().zip(&prediction.probabilities).filter_map(spell));
        let objects = Vec::from_iter(prediction.detections.iter().map(|detection| self.drawable(detection)));
        let (caption, passes) = (prediction.caption, prediction.passes);
        self.last = Some(Run { picture, tokens: prediction.tokens, attention: None });
        Ok(json!({ "objects": objects, "tokens": tokens, "caption": caption, "passes": passes }).to_string())
    }

    /// Where the model looked for the latest prediction's token at this position, as a layer for the picture.
    pub async fn heat(&mut self, position: usize) -> Result<Layer, Failure> {
        let run = self.last.as_mut().ok_or_else(|| misuse("nothing has been predicted"))?;
        let attention = match &mut run.attention {
            Some(known) => known,
            unknown => unknown.insert(self.model.attention_async(&run.picture, &run.tokens).await?),
        };
        let map = attention.maps.get(position).ok_or_else(|| misuse("there is no such token"))?;
        let layer = picture::heat(attention, map, [run.picture.width(), run.picture.height()]);
        Ok(Layer { width: layer.width(), rgba: layer.into_raw() })
    }

    /// A detection with its group of tokens, and its mask and skeleton as SVG paths.
    fn drawable(&self, detection: &Detection) -> Value {
        let columns = detection.mask.iter().flat_map(|mask| mask.columns());
        let mask: String =
            columns.map(|(x, rows)| format!("M{x} {}h1V{}h-1z", rows.start, rows.end)).collect();
        let bones = detection.bones(self.model.file().labels());
        let skeleton: String =
            bones.map(|[from, to]| format!("M{} {}L{} {}", from.x, from.y, to.x, to.y)).collect();
        let Detection { bounds, class_id, label, score, keypoints, index, .. } = detection;
        json!({
            "box": bounds, "class_id": class_id, "label": label, "score": score,
            "group": index, "mask": mask, "skeleton": skeleton, "keypoints": keypoints,
        })
    }
}

/// Pixels, which would be too slow as JSON.
#[wasm_bindgen(getter_with_clone)]
pub struct Layer {
    pub width: u32,
    pub rgba: Vec<u8>,
}

/// What to tell someone who has saved a model's link instead of the model.
fn mistaken_download(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    // A model starts with its header's length in eight bytes, of which the first can be anything and the last is zero.
    let is_text = !bytes.iter().take(8).any(|&byte| byte == 0);
    if is_text && text.starts_with(b"<") {
        Some("it is a web page, not a model; use that page's download link")
    } else if text.starts_with(b"version https://git-lfs") {
        Some("it is a Git LFS pointer, not a model; `git lfs pull` fetches the file that it stands for")
    } else {
        None
    }
}
