//! The blocking twins of the async calls, for everywhere but a browser.

use std::path::Path;

use image::DynamicImage;
use pollster::block_on;

use crate::{
    AttentionMaps, Detection, Device, DeviceChoice, Encoded, Generation, Input, Model, ModelFile, Options,
    Precision, Prediction, Result, Token,
};

impl Device {
    /// Opens a device, as the default [`Opener`](crate::Opener) does.
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        block_on(Self::open_async(choice))
    }

    /// Uses the caller's own device and queue; see [`Device::from_wgpu_async`].
    ///
    /// ```no_run
    /// use pix2seq_wgpu::{Device, wgpu};
    ///
    /// # fn mine() -> (wgpu::Adapter, wgpu::Device, wgpu::Queue) { unimplemented!() }
    /// let (adapter, device, queue) = mine();
    /// let device = Device::from_wgpu(&adapter, (device.clone(), queue.clone()))?;
    /// # Ok::<(), pix2seq_wgpu::Error>(())
    /// ```
    pub fn from_wgpu(adapter: &wgpu::Adapter, device: (wgpu::Device, wgpu::Queue)) -> Result<Self> {
        block_on(Self::from_wgpu_async(adapter, device))
    }
}

impl Model {
    /// Loads anything that [`ModelFile::resolve`] takes, onto the best device.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        Self::new(ModelFile::resolve(model, |_| {})?, &Device::open(DeviceChoice::Auto)?, Precision::Auto)
    }

    /// The objects that score 0.5 or more, best first.
    pub fn detect(&self, picture: &DynamicImage) -> Result<Vec<Detection>> {
        Ok(self.predict(picture, &Options::default())?.detections)
    }

    /// Runs the options' tasks on one picture, which is encoded once for all of them.
    ///
    /// ```
    /// use pix2seq_wgpu::{Model, Options, Task, picture};
    ///
    /// let options = Options { tasks: vec![Task::Segment, Task::Caption], ..Options::default() };
    /// let prediction = Model::load("shapes")?.predict(&picture::open("examples/shapes.png")?, &options)?;
    /// assert!(prediction.caption.is_some() && prediction.detections[0].mask.is_some());
    /// # Ok::<(), pix2seq_wgpu::Error>(())
    /// ```
    pub fn predict(&self, picture: &DynamicImage, options: &Options) -> Result<Prediction> {
        block_on(self.predict_async(picture, options))
    }

    /// Runs the options' tasks on many pictures. The outer error is the model's or the device's,
    /// and each inner one is a single picture's.
    ///
    /// ```
    /// use pix2seq_wgpu::{Model, Options, picture};
    ///
    /// let (model, options) = (Model::load("shapes")?, Options::default());
    /// let photo = picture::open("examples/shapes.png")?;
    /// let inputs = [model.prepare(&photo, &options)?, model.prepare(&photo.fliph(), &options)?];
    /// for prediction in model.predict_batch(&inputs, &options)? {
    ///     println!("{} objects", prediction?.detections.len());
    /// }
    /// # Ok::<(), pix2seq_wgpu::Error>(())
    /// ```
    pub fn predict_batch(&self, inputs: &[Input], options: &Options) -> Result<Vec<Result<Prediction>>> {
        block_on(self.predict_batch_async(inputs, options))
    }

    /// Like [`Model::predict_batch`], for a caller who knows the next call's pictures. Those in `upcoming` are
    /// uploaded while the GPU works on `inputs`, so that the next call starts at once.
    pub fn predict_batch_before(
        &self,
        inputs: &[Input],
        upcoming: &[Input],
        options: &Options,
    ) -> Result<Vec<Result<Prediction>>> {
        block_on(self.predict_batch_before_async(inputs, upcoming, options))
    }

    /// Where the decoder looked as it wrote each of `tokens`; see [`Model::attention_async`].
    ///
    /// ```
    /// use pix2seq_wgpu::{Model, Options, picture};
    ///
    /// let (model, photo) = (Model::load("shapes")?, picture::open("examples/shapes.png")?);
    /// let prediction = model.predict(&photo, &Options::default())?;
    /// let attention = model.attention(&photo, &prediction.tokens)?;
    /// assert_eq!(attention.maps[0].weights.len(), attention.rows * attention.columns);
    /// let sheet = picture::attention_sheet(&photo, &prediction, &attention);
    /// # Ok::<(), pix2seq_wgpu::Error>(())
    /// ```
    pub fn attention(&self, picture: &DynamicImage, tokens: &[u32]) -> Result<AttentionMaps> {
        block_on(self.attention_async(picture, tokens))
    }

    /// Encodes a picture once, for [`Encoded::generate`].
    pub fn encode(&self, picture: &DynamicImage) -> Result<Encoded<'_>> {
        block_on(self.encode_async(picture))
    }
}

impl Encoded<'_> {
    /// Continues each prompt. They are decoded together, over the one copy of the picture's keys and values.
    ///
    /// ```
    /// use pix2seq_wgpu::{Generation, Model, picture};
    ///
    /// let model = Model::load("shapes")?;
    /// let mut encoded = model.encode(&picture::open("examples/shapes.png")?)?;
    /// // Token 10 asks for objects, each as `ymin xmin ymax xmax class`.
    /// let tokens = encoded.generate(&[vec![10]], &Generation::new(5))?.remove(0);
    /// let [x0, y0] = encoded.tokens_to_point([tokens[0].id, tokens[1].id]);
    /// assert!(tokens[4].probability > 0.9);
    /// # Ok::<(), pix2seq_wgpu::Error>(())
    /// ```
    pub fn generate(&mut self, prompts: &[Vec<u32>], options: &Generation) -> Result<Vec<Vec<Token>>> {
        block_on(self.generate_async(prompts, options))
    }
}
