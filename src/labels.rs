//! Class names, keypoint names and skeletons, in COCO's `categories` layout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::ensure;
use crate::{Error, Result};

/// One class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// The `class_id` of its detections.
    pub id: u32,
    /// What it is called.
    pub name: String,
    /// Its keypoints' names, in the model's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keypoints: Vec<String>,
    /// Pairs of keypoints to join, counted from 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skeleton: Vec<[usize; 2]>,
}

impl Label {
    pub(crate) fn named(id: u32, name: String) -> Self {
        Self { id, name, keypoints: vec![], skeleton: vec![] }
    }
}

/// A model's classes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Label>")]
pub struct Labels(Vec<Label>);

impl TryFrom<Vec<Label>> for Labels {
    type Error = Error;

    /// They may come in any order, but no id twice.
    fn try_from(mut labels: Vec<Label>) -> Result<Self> {
        labels.sort_by_key(|label| label.id);
        for pair in labels.windows(2) {
            ensure!(pair[0].id != pair[1].id, Model, "class id {} has two labels", pair[0].id);
        }
        Ok(Self(labels))
    }
}

impl Labels {
    pub(crate) fn coco() -> Self {
        let labels = serde_json::from_str(include_str!("../assets/coco-labels.json"));
        Self::from_json(labels.expect("valid JSON")).expect("valid labels")
    }

    /// Takes COCO's `{"categories": [..]}`, that list alone, or `{"1": "name", ..}`.
    pub(crate) fn from_json(mut json: Value) -> Result<Self> {
        let json = json.get_mut("categories").map(Value::take).unwrap_or(json);
        let named = |(id, name)| Label::named(id, name);
        let labels = match json {
            Value::Object(_) => serde_json::from_value::<BTreeMap<u32, String>>(json)
                .map(|map| map.into_iter().map(named).collect()),
            _ => serde_json::from_value::<Vec<Label>>(json),
        };
        let forms = r#"{"categories": [{"id": 1, "name": "cat"}]} or {"1": "cat"}"#;
        labels.map_err(|error| Error::Model(format!("labels must look like {forms} ({error})")))?.try_into()
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Label> {
        self.0.iter()
    }

    /// The label of a class id.
    pub fn get(&self, id: u32) -> Option<&Label> {
        self.0.binary_search_by_key(&id, |label| label.id).ok().map(|index| &self.0[index])
    }

    /// A class's name, or else its id.
    pub fn name(&self, id: u32) -> String {
        self.get(id).map_or_else(|| id.to_string(), |label| label.name.clone())
    }

    /// The id for a name, in any case, or for an id in digits. The error suggests the nearest name.
    pub fn find(&self, text: &str) -> Result<u32> {
        let wanted = text.trim().to_lowercase();
        let named = self
            .iter()
            .find(|label| label.name == text)
            .or(self.iter().find(|label| label.name.to_lowercase() == wanted));
        named.map(|label| label.id).or(wanted.parse().ok()).ok_or_else(|| {
            let nearest = self
                .iter()
                .min_by_key(|label| strsim::damerau_levenshtein(&label.name.to_lowercase(), &wanted));
            let advice = nearest
                .map_or("it has only ids".to_owned(), |label| format!("did you mean {:?}?", label.name));
            Error::Options(format!("the model has no class {text:?}; {advice}"))
        })
    }
}
