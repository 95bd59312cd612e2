//! A record as its line.

use serde::Serialize;

use super::Run;
use crate::dataset::Record;
use crate::{Detection, Sequence};

#[derive(Serialize)]
struct Line<'a> {
    image: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<f64>,
    width: u32,
    height: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    bits_used: Option<u8>,
    detections: Vec<Listed<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caption: Option<&'a str>,
    #[serde(flatten)]
    tokens: Option<Tokens<'a>>,
    #[serde(flatten)]
    place: Option<Place<'a>>,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    detection: &'a Detection,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
}

#[derive(Serialize)]
struct Tokens<'a> {
    tokens: &'a [u32],
    probabilities: &'a [f32],
    #[serde(skip_serializing_if = "Option::is_none")]
    passes: Option<usize>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    sequences: &'a [Sequence],
}

/// What a journal adds to a line.
#[derive(Serialize)]
pub struct Place<'a> {
    pub id: u64,
    pub name: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub last: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<&'a Run>,
}

pub fn spell(record: &Record, with_tokens: bool, place: Option<Place>) -> Vec<u8> {
    let found = &record.prediction;
    let listed = |detection| Listed { detection, index: with_tokens.then_some(detection.index) };
    let line = Line {
        image: &record.image.to_string_lossy(),
        frame: record.moment.map(|moment| moment.frame),
        time: record.moment.map(|moment| moment.time),
        width: found.width,
        height: found.height,
        bits_used: record.bits_used,
        detections: found.detections.iter().map(listed).collect(),
        caption: found.caption.as_deref(),
        tokens: with_tokens.then_some(Tokens {
            tokens: &found.tokens,
            probabilities: &found.probabilities,
            passes: Some(found.passes).filter(|&passes| passes > 0),
            sequences: &found.sequences,
        }),
        place,
    };
    let mut bytes = serde_json::to_vec(&line).expect("plain data");
    bytes.push(b'\n');
    bytes
}
