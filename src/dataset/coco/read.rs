//! Reads COCO as labelling tools write it. Each field stays unparsed text until the task asks for it, so one that is
//! not needed cannot refuse a file.

use std::borrow::Cow;
use std::collections::HashMap;

use hotcoco::{Annotation, Segmentation};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::dataset::collection::{Class, Collection, Entry, Kind, Object, id_text, pose_rank};
use crate::error::ensure;
use crate::{Error, Result, Task};

type Field<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct RawDataset<'a> {
    images: Vec<RawListed<'a>>,
    annotations: Vec<RawObject<'a>>,
    categories: Option<Vec<RawListed<'a>>>,
}

/// An image or a category.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "an image or a category")]
struct RawListed<'a> {
    id: Field<'a>,
    name: Field<'a>,
    file_name: Field<'a>,
    coco_url: Field<'a>,
    width: Field<'a>,
    height: Field<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "an annotation")]
struct RawObject<'a> {
    image_id: Field<'a>,
    category_id: Field<'a>,
    bbox: Field<'a>,
    segmentation: Field<'a>,
    keypoints: Field<'a>,
    num_keypoints: Field<'a>,
    area: Field<'a>,
    iscrowd: Field<'a>,
    score: Field<'a>,
    box_score: Field<'a>,
    keypoints_score: Field<'a>,
}

/// A list's name and a place in it, for errors.
#[derive(Clone, Copy)]
struct Item(&'static str, usize);

impl Item {
    fn wrong(self, name: &str, field: Field, expected: &str) -> Error {
        let found = field.map_or("missing".to_owned(), |raw| {
            raw.get().split_whitespace().flat_map(|word| word.chars().chain([' '])).take(48).collect()
        });
        Error::Dataset(format!(
            "{}[{}].{name} should be {expected}, but is {}",
            self.0,
            self.1,
            found.trim_end()
        ))
    }

    fn id(self, name: &str, field: Field) -> Result<Value> {
        let id = value(field);
        if id.is_number() || id.is_string() {
            Ok(id)
        } else {
            Err(self.wrong(name, field, "a number or a text"))
        }
    }
}

fn value(field: Field) -> Value {
    field.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

/// A list of numbers, or of lists of them as in `[[x, y], [x, y]]`.
fn numbers(list: &Value) -> Option<Vec<f64>> {
    let items = list.as_array()?.iter();
    items
        .flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice))
        .map(number)
        .collect()
}

/// Tools write an empty list where an object has no box, mask or pose.
fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(|items| items.iter().all(is_empty))
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. They become null, and so matter only where a number is needed.
fn without_non_finite(text: &str) -> Cow<'_, str> {
    const WORDS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];
    if !WORDS.iter().any(|word| text.contains(word)) {
        return text.into();
    }
    let (mut cleaned, mut is_quoted) = (String::with_capacity(text.len()), false);
    for piece in text.split_inclusive('"') {
        match is_quoted {
            true => cleaned += piece,
            false => {
                cleaned += &WORDS.iter().fold(piece.to_owned(), |piece, word| piece.replace(word, "null"))
            }
        }
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_quoted ^= backslashes % 2 == 0;
    }
    cleaned.into()
}

pub fn read(text: &str, task: Task) -> Result<Collection> {
    let text = &*without_non_finite(text);
    let malformed = |error| Error::Dataset(format!("not COCO's JSON: {error}"));
    let mut collection = Collection::default();
    let (mut pictures, mut classes) = (HashMap::new(), HashMap::new());
    let (list, objects) = if text.trim_start().starts_with('[') {
        collection.kind = Kind::List;
        ("", serde_json::from_str(text).map_err(malformed)?)
    } else {
        let RawDataset { images, annotations, categories } = serde_json::from_str(text).map_err(malformed)?;
        for (index, image) in images.iter().enumerate() {
            let (item, entry) = (Item("images", index), image.entry(Item("images", index))?);
            list_once(&mut collection.pictures, &mut pictures, entry, |entry| {
                (&entry.id, entry.name.clone())
            })
            .ok_or_else(|| item.wrong("id", image.id, "different from every other picture's"))?;
        }
        for (index, category) in categories.iter().flatten().enumerate() {
            let item = Item("categories", index);
            let class = Class::new(
                item.id("id", category.id)?,
                category.name.map(|name| id_text(&value(Some(name)))),
            );
            list_once(&mut collection.classes, &mut classes, class, |class| (&class.id, class.title()))
                .ok_or_else(|| item.wrong("id", category.id, "different from every other category's"))?;
        }
        ("annotations", annotations)
    };

    let (has_classes, mut strays) = (!classes.is_empty(), [0, 0]);
    for (index, raw) in objects.iter().enumerate() {
        let item = Item(list, index);
        let (image, category) =
            (item.id("image_id", raw.image_id)?, item.id("category_id", raw.category_id)?);
        let picture = match collection.kind {
            Kind::List => {
                let entry = Entry { id: image, ..Entry::default() };
                list_once(&mut collection.pictures, &mut pictures, entry, |entry| (&entry.id, String::new()))
            }
            _ => pictures.get(&id_text(&image)).copied(),
        };
        let class = match has_classes {
            true => classes.get(&id_text(&category)).copied(),
            false => {
                let class = Class::new(category, None);
                list_once(&mut collection.classes, &mut classes, class, |class| (&class.id, String::new()))
            }
        };
        match picture.zip(class) {
            Some((picture, class)) => {
                collection.objects.push(Object { picture, class, ..raw.object(item, task)? })
            }
            None => strays[usize::from(picture.is_some())] += 1,
        }
    }
    // pycocotools leaves these out too, and people make subsets by shortening one of the lists.
    for (count, field) in strays.into_iter().zip(["image_id", "category_id"]).filter(|(count, _)| *count > 0)
    {
        ensure!(
            !collection.objects.is_empty(),
            Dataset,
            "no annotation's {field} is among those that it lists"
        );
        collection
            .notes
            .push(format!("left out {count} annotations whose {field} is not listed in their file"));
    }
    Ok(collection)
}

/// The item's place in the list, to which it is added if its id is new. None if the id has another name there.
fn list_once<T>(
    list: &mut Vec<T>,
    places: &mut HashMap<String, usize>,
    item: T,
    id_and_name: impl Fn(&T) -> (&Value, String),
) -> Option<usize> {
    let (id, name) = id_and_name(&item);
    let place = *places.entry(id_text(id)).or_insert(list.len());
    if place == list.len() {
        list.push(item);
    }
    (id_and_name(&list[place]).1 == name).then_some(place)
}

impl RawListed<'_> {
    fn entry(&self, item: Item) -> Result<Entry> {
        let side = |field| number(&value(field)).filter(|side| *side >= 1.0).map(|side| side.round() as u32);
        let name =
            self.file_name.or(self.coco_url).map(|name| id_text(&value(Some(name)))).unwrap_or_default();
        let size = side(self.width).zip(side(self.height)).map(Into::into);
        Ok(Entry { id: item.id("id", self.id)?, name, size, ..Entry::default() })
    }
}

impl RawObject<'_> {
    fn object(&self, item: Item, task: Task) -> Result<Object> {
        let optional = |field: Field| number(&value(field));
        let mut shape =
            Annotation { area: optional(self.area).filter(|area| *area > 0.0), ..Annotation::default() };
        shape.iscrowd = match value(self.iscrowd) {
            Value::String(word) if word.eq_ignore_ascii_case("true") => true,
            flag => flag == true || number(&flag).is_some_and(|flag| flag != 0.0),
        };
        shape.bbox =
            self.bbox(item).or_else(|error| if task == Task::Detect { Err(error) } else { Ok(None) })?;
        if task == Task::Segment || (task == Task::Detect && shape.bbox.is_none()) {
            shape.segmentation = self.mask(item)?;
        } else if shape.area.is_none() || shape.bbox.is_none() {
            shape.segmentation = self.mask(item).unwrap_or(None);
        }
        let points = if task == Task::Keypoints { value(self.keypoints) } else { Value::Null };
        if !is_empty(&points) {
            let triples = numbers(&points).filter(|values| values.len() % 3 == 0);
            shape.keypoints =
                Some(triples.ok_or_else(|| {
                    item.wrong("keypoints", self.keypoints, "triples of x, y and visibility")
                })?);
            shape.num_keypoints = optional(self.num_keypoints).map(|count| count as u32);
        }
        let (score, pose) =
            (optional(self.score), optional(self.keypoints_score).filter(|_| task == Task::Keypoints));
        shape.score = score.map(|score| pose.map_or(score, |pose| pose_rank(score, pose)));
        Ok(Object { shape, box_score: optional(self.box_score).or(score), ..Object::default() })
    }

    fn bbox(&self, item: Item) -> Result<Option<[f64; 4]>> {
        let list = value(self.bbox);
        match numbers(&list).as_deref() {
            _ if is_empty(&list) => Ok(None),
            // A box that was dragged up or to the left has a negative size.
            Some(&[x, y, width, height]) => {
                Ok(Some([x + width.min(0.0), y + height.min(0.0), width.abs(), height.abs()]))
            }
            _ => Err(item.wrong("bbox", self.bbox, "four numbers")),
        }
    }

    fn mask(&self, item: Item) -> Result<Option<Segmentation>> {
        let (mask, wrong) =
            (value(self.segmentation), || item.wrong("segmentation", self.segmentation, "polygons or RLE"));
        if is_empty(&mask) {
            return Ok(None);
        }
        let Some(parts) = mask.as_array() else {
            let rle = Segmentation::deserialize(&mask).ok().filter(|rle| rle.to_rle(0, 0).is_ok());
            return rle.map(Some).ok_or_else(wrong);
        };
        // A lone polygon may go without the list around it.
        let is_lone = parts
            .iter()
            .all(|part| part.as_array().is_none_or(|pair| pair.len() == 2 && !pair[0].is_array()));
        let parts = if is_lone { std::slice::from_ref(&mask) } else { parts };
        let polygons: Option<Vec<_>> =
            parts.iter().map(|part| numbers(part).filter(|xy| xy.len() % 2 == 0)).collect();
        let polygons: Vec<_> = polygons.ok_or_else(wrong)?.into_iter().filter(|xy| xy.len() >= 6).collect();
        Ok((!polygons.is_empty()).then_some(Segmentation::Polygon(polygons)))
    }
}
