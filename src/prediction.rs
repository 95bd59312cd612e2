//! What a model finds. These types serialise to and from the command line's JSON.

mod attention;

use std::ops::Range;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use attention::{AttentionMap, AttentionMaps};

use crate::{Labels, Task};

/// Everything found in one picture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The picture's width, in pixels.
    pub width: u32,
    /// The picture's height, in pixels.
    pub height: u32,
    /// Best score first.
    pub detections: Vec<Detection>,
    /// With [`Task::Caption`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caption: Option<String>,
    /// Detection's tokens as generated, without the prompt.
    #[serde(skip)]
    pub tokens: Vec<u32>,
    /// Each of those tokens' probability, as in [`Token`].
    #[serde(skip)]
    pub probabilities: Vec<f32>,
    /// The passes of the decoder that those tokens took.
    #[serde(skip)]
    pub passes: usize,
    /// What the other tasks generated, in the order of the detections.
    #[serde(skip)]
    pub sequences: Vec<Sequence>,
    /// Whether every place in the model's list went to an object that scores 0.5 or more, so that others were probably
    /// left out. With tiles, whether that happened in any of them.
    #[serde(skip)]
    pub is_full: bool,
}

/// Where a frame lies in its video.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// Counted from 0, with the frames that were skipped or dropped.
    pub frame: u64,
    /// Seconds from the video's start.
    pub time: f64,
    /// Whether the video ends here, and was whole.
    pub is_last: bool,
    /// Whether it is from a camera or a stream, which has no end.
    pub is_live: bool,
}

/// One object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Detection {
    /// `[x0, y0, x1, y1]` in the picture's pixels.
    #[serde(rename = "box")]
    pub bounds: [f32; 4],
    /// As in the model's [`Labels`](crate::Labels).
    pub class_id: u32,
    /// The class's name, or else its id.
    pub label: String,
    /// The class's probability.
    pub score: f32,
    /// The same in every frame that shows this object, if they were tracked. It counts from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub track_id: Option<u32>,
    /// With [`Task::Segment`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,
    /// With [`Task::Keypoints`], for class 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keypoints: Vec<Keypoint>,
    /// The mean of the keypoints' scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keypoints_score: Option<f32>,
    /// Its place in the model's own order. A Pix2Seq object's tokens start at five times this.
    #[serde(skip)]
    pub index: usize,
}

impl Detection {
    /// The pairs of its keypoints that its class's skeleton joins.
    pub fn bones(&self, labels: &Labels) -> impl Iterator<Item = [&Keypoint; 2]> {
        let point = |number: usize| self.keypoints.get(number.wrapping_sub(1));
        let skeleton = labels.get(self.class_id).map_or(&[][..], |label| &label.skeleton);
        skeleton.iter().filter_map(move |&[from, to]| Some([point(from)?, point(to)?]))
    }
}

/// One point of a pose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Keypoint {
    /// From the labels, or else its number, counted from 1.
    pub name: String,
    /// In the picture's pixels.
    pub x: f32,
    /// In the picture's pixels.
    pub y: f32,
    /// The mean probability of its two tokens.
    pub score: f32,
}

/// The pixels of one object. It serialises as COCO's compressed RLE.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mask {
    /// The picture's width, in pixels.
    pub width: u32,
    /// The picture's height, in pixels.
    pub height: u32,
    /// Lengths of runs down the columns, outside and inside by turns, starting outside.
    pub runs: Vec<u32>,
}

impl Mask {
    /// How many pixels are inside.
    pub fn area(&self) -> u32 {
        self.runs.iter().skip(1).step_by(2).sum()
    }

    /// Each run inside, as an `x` and its rows.
    pub fn columns(&self) -> impl Iterator<Item = (u32, Range<u32>)> {
        let inside = self.runs.as_chunks::<2>().0.iter().scan(0, |end, pair| {
            *end += pair[0] + pair[1];
            Some(*end - pair[1]..*end)
        });
        let height = self.height;
        inside.flat_map(move |run| {
            let rows = move |x: u32| run.start.saturating_sub(x * height)..(run.end - x * height).min(height);
            (run.start / height..run.end.div_ceil(height)).map(move |x| (x, rows(x)))
        })
    }

    /// The same pixels in a larger picture of `[width, height]`, in which this one's corner is at `[x, y]`.
    pub(crate) fn placed(&self, [left, top]: [u32; 2], [width, height]: [u32; 2]) -> Self {
        let (mut runs, mut end) = (vec![], 0);
        for (x, rows) in self.columns() {
            let (start, length) = ((left + x) * height + top + rows.start, rows.end - rows.start);
            match runs.last_mut() {
                Some(run) if start == end => *run += length,
                _ => runs.extend([start - end, length]),
            }
            end = start + length;
        }
        runs.extend(Some(width * height - end).filter(|&rest| rest > 0));
        Self { width, height, runs }
    }

    /// The runs, in COCO's compressed form.
    pub(crate) fn counts(&self) -> String {
        hotcoco::mask::rle_to_string(&hotcoco::Rle {
            h: self.height,
            w: self.width,
            counts: self.runs.clone(),
        })
    }

    /// The `(x, y)` of every pixel inside.
    pub fn pixels(&self) -> impl Iterator<Item = (u32, u32)> {
        self.columns().flat_map(|(x, rows)| rows.map(move |y| (x, y)))
    }
}

impl Serialize for Mask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Mask", 2)?;
        fields.serialize_field("size", &[self.height, self.width])?;
        fields.serialize_field("counts", &self.counts())?;
        fields.end()
    }
}

impl<'de> Deserialize<'de> for Mask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Compressed {
            size: [u32; 2],
            counts: String,
        }
        let Compressed { size: [height, width], counts } = Compressed::deserialize(deserializer)?;
        let rle = hotcoco::mask::rle_from_string(&counts, height, width).map_err(serde::de::Error::custom)?;
        Ok(Self { width, height, runs: rle.counts })
    }
}

/// A prompt and the tokens that followed it. Equality leaves out the probabilities, which differ by rounding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sequence {
    /// What it was for.
    pub task: Task,
    /// What the model was given.
    pub prompt: Vec<u32>,
    /// What it wrote, up to and including its end.
    pub tokens: Vec<u32>,
    /// Each of those tokens' probability, as in [`Token`].
    pub probabilities: Vec<f32>,
}

impl PartialEq for Sequence {
    fn eq(&self, other: &Self) -> bool {
        (self.task, &self.prompt, &self.tokens) == (other.task, &other.prompt, &other.tokens)
    }
}

/// A generated token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Token {
    /// Its place in the vocabulary.
    pub id: u32,
    /// In the softmax of the raw logits, before temperature, top-k and top-p.
    pub probability: f32,
}
