//! Raw prompts, on a picture that is encoded once.

use std::sync::{Arc, Mutex};

use pix2seq_wgpu::pipeline::Source;
use pix2seq_wgpu::{Encoded as Borrowing, Generation, Model, Sampling};
use pyo3::prelude::*;

use crate::background::{self, lock};
use crate::errors::raise;
use crate::fork::{self, LeakedInForks};
use crate::pictures::Given;

self_cell::self_cell! {
    /// The library's `Encoded` borrows its model, and a Python object cannot borrow, so this holds both.
    struct WithModel {
        owner: Arc<Model>,
        #[not_covariant]
        dependent: Borrowing,
    }
}

#[pyclass(frozen, module = "pix2seq_wgpu._native")]
pub struct Encoded {
    state: LeakedInForks<Arc<Mutex<WithModel>>>,
    is_on_gpu: bool,
}

impl Encoded {
    pub fn new(py: Python, model: Arc<Model>, given: Given) -> PyResult<Self> {
        let is_on_gpu = model.device().is_gpu();
        let state = background::run(py, is_on_gpu, move || {
            WithModel::try_new(model, |model| model.encode(&given.load()?.pixels))
                .map_err(|error| given.blame(error))
        })?;
        Ok(Self { state: LeakedInForks::new(Arc::new(Mutex::new(state))), is_on_gpu })
    }

    fn read<T: Send>(&self, py: Python, read: impl FnOnce(&Borrowing) -> T + Send) -> PyResult<T> {
        fork::claim()?;
        Ok(py.detach(|| lock(&self.state).with_dependent(|_, encoded| read(encoded))))
    }
}

#[pymethods]
impl Encoded {
    /// Each prompt's new tokens, and their probabilities. `sampling` is the temperature, top-k and top-p.
    fn generate(
        &self,
        py: Python,
        prompts: Vec<Vec<u32>>,
        tokens: usize,
        sampling: (f32, u32, f32),
        seed: u64,
        stop_tokens: Vec<u32>,
    ) -> PyResult<Vec<(Vec<u32>, Vec<f32>)>> {
        let (state, (temperature, top_k, top_p)) = (self.state.clone(), sampling);
        let options =
            Generation { tokens, sampling: Sampling { temperature, top_k, top_p }, seed, stop_tokens };
        let sequences = background::run(py, self.is_on_gpu, move || {
            lock(&state).with_dependent_mut(|_, encoded| encoded.generate(&prompts, &options)).map_err(raise)
        })?;
        Ok(sequences
            .iter()
            .map(|tokens| tokens.iter().map(|token| (token.id, token.probability)).unzip())
            .collect())
    }

    fn point_to_tokens(&self, py: Python, x: f32, y: f32) -> PyResult<(u32, u32)> {
        self.read(py, |encoded| encoded.point_to_tokens([x, y]).into())
    }

    fn tokens_to_point(&self, py: Python, y_token: u32, x_token: u32) -> PyResult<(f32, f32)> {
        self.read(py, |encoded| encoded.tokens_to_point([y_token, x_token]).into())
    }
}
