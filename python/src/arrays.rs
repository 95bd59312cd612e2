//! Reads the pixels of a numpy array.

use pix2seq_wgpu::image::{DynamicImage, ImageBuffer, Pixel, Rgb, RgbImage};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A contiguous array in the machine's byte order. It is read through its address, since Python 3.10's stable ABI lacks
/// the buffer protocol, and a copy would cost more than all the rest of the binding.
pub struct Pixels {
    /// Keeps the memory alive.
    _array: Py<PyAny>,
    address: usize,
    length: usize,
    /// The height, width and channels.
    shape: (u32, u32, u8),
    sample_bytes: usize,
    bgr: bool,
}

impl Pixels {
    pub fn new(array: Bound<PyAny>, bgr: bool) -> PyResult<Self> {
        let interface = array.getattr("__array_interface__")?;
        let (address, _is_read_only): (usize, bool) = interface.get_item("data")?.extract()?;
        if address == 0 || !interface.get_item("strides")?.is_none() {
            return Err(PyValueError::new_err("the array is not contiguous"));
        }
        Ok(Self {
            address,
            length: array.getattr("nbytes")?.extract()?,
            shape: interface.get_item("shape")?.extract()?,
            sample_bytes: array.getattr("itemsize")?.extract()?,
            bgr,
            _array: array.unbind(),
        })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: an array whose interface has no strides holds its `nbytes` bytes from this address on, and numpy
        // neither frees nor moves them while we hold a reference. As with numpy's own functions, which also release the
        // GIL, the caller's other threads must not write to it meanwhile. No index depends on its values.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.length) }
    }

    /// The pixels in place, if they are 8-bit RGB.
    pub fn as_rgb(&self) -> Option<ImageBuffer<Rgb<u8>, &[u8]>> {
        let (height, width, channels) = self.shape;
        let is_rgb = (channels, self.sample_bytes, self.bgr) == (3, 1, false);
        ImageBuffer::from_raw(width, height, self.bytes()).filter(|_| is_rgb)
    }

    pub fn to_image(&self) -> Option<DynamicImage> {
        let narrow = || self.bytes().to_vec();
        let wide = || self.bytes().as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect();
        Some(match (self.shape.2, self.sample_bytes) {
            (1, 1) => DynamicImage::ImageLuma8(self.buffer(narrow())?),
            (3, 1) if self.bgr => DynamicImage::ImageRgb8(self.swapped()?),
            (3, 1) => DynamicImage::ImageRgb8(self.buffer(narrow())?),
            (4, 1) => DynamicImage::ImageRgba8(self.buffer(narrow())?),
            (1, 2) => DynamicImage::ImageLuma16(self.buffer(wide())?),
            (3, 2) => DynamicImage::ImageRgb16(self.buffer(wide())?),
            (4, 2) => DynamicImage::ImageRgba16(self.buffer(wide())?),
            _ => return None,
        })
    }

    /// OpenCV's usual arrays are worth a swap in vector instructions, made while copying.
    fn swapped(&self) -> Option<RgbImage> {
        let ((height, width, _), mut samples) = (self.shape, vec![0; self.length]);
        let row = width.checked_mul(3)?;
        if self.length > 0 {
            yuv::bgr_to_rgb(self.bytes(), row, &mut samples, row, width, height).ok()?;
        }
        RgbImage::from_raw(width, height, samples)
    }

    fn buffer<P: Pixel>(&self, samples: Vec<P::Subpixel>) -> Option<ImageBuffer<P, Vec<P::Subpixel>>> {
        let mut image = ImageBuffer::from_raw(self.shape.1, self.shape.0, samples)?;
        if self.bgr {
            swap_red_and_blue(&mut image);
        }
        Some(image)
    }
}

pub fn swap_red_and_blue<P: Pixel>(image: &mut ImageBuffer<P, Vec<P::Subpixel>>) {
    if P::CHANNEL_COUNT >= 3 {
        image.chunks_exact_mut(P::CHANNEL_COUNT.into()).for_each(|pixel| pixel.swap(0, 2));
    }
}
