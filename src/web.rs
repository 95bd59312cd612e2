//! What the demo page calls. Everything that it shows is worked out here, and crosses over as JSON.

use image::RgbaImage;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{Detection, Device, DeviceChoice, Model, ModelFile, Options, Precision};

#[wasm_bindgen]
pub struct Demo {
    model: Model,
}

#[wasm_bindgen]
impl Demo {
    /// Opens WebGPU with the shapes model.
    pub async fn start() -> Result<Demo, JsError> {
        let device = Device::open_async(DeviceChoice::Gpu).await?;
        Ok(Self { model: Model::new(ModelFile::shapes(), &device, Precision::Auto)? })
    }

    /// Changes to a converted model or, with none, back to the built-in one. After an error, the old model stays.
    pub fn open(&mut self, bytes: Option<Vec<u8>>) -> Result<(), JsError> {
        let file = bytes.map_or_else(|| Ok(ModelFile::shapes()), ModelFile::from_bytes)?;
        self.model = Model::new(file, self.model.device(), Precision::Auto)?;
        Ok(())
    }

    pub fn describe(&self) -> String {
        let model = &self.model;
        let (family, device) = (model.file().family(), model.device().to_string());
        json!({ "family": family, "tasks": model.tasks(), "device": device, "storage": model.storage() })
            .to_string()
    }

    /// `options` is [`Options`] as JSON.
    pub async fn predict(
        &self,
        rgba: Vec<u8>,
        width: u32,
        height: u32,
        options: String,
    ) -> Result<String, JsError> {
        let picture = RgbaImage::from_raw(width, height, rgba)
            .ok_or_else(|| JsError::new("the pixels do not fill the picture"))?;
        let mut options: Options = serde_json::from_str(&options)?;
        let file = self.model.file();
        options.greedy &= file.writes_tokens();
        let prediction = self.model.predict_async(&picture.into(), &options).await?;

        let spell = |&id: &u32| {
            let (kind, text) = file.spell(id)?;
            Some(json!({ "id": id, "kind": kind, "text": text }))
        };
        let groups: Vec<Vec<_>> =
            prediction.tokens.chunks(5).map(|group| group.iter().filter_map(spell).collect()).collect();
        let objects: Vec<_> =
            prediction.detections.iter().map(|detection| self.drawable(detection)).collect();
        Ok(json!({ "objects": objects, "groups": groups, "caption": prediction.caption }).to_string())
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
