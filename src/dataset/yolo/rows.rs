//! One object's line: its class number, then a box, a polygon, or a box and a pose, as fractions of the picture.

use hotcoco::Segmentation;

use super::config::Config;
use super::outline::outline;
use crate::Detection;
use crate::dataset::collection::Object;

#[derive(Clone, Copy)]
pub enum Rows {
    Boxes,
    Polygons,
    /// Of this many points.
    Poses(usize),
}

pub fn spell(class: usize, detection: &Detection, size: [u32; 2], rows: Rows) -> String {
    let fraction = |point: [f32; 2]| [0, 1].map(|axis| (point[axis] / size[axis] as f32).clamp(0.0, 1.0));
    let pair = |[x, y]: [f32; 2]| format!(" {x:.6} {y:.6}");
    let [left, top, right, bottom] = detection.bounds;
    let ([x0, y0], [x1, y1]) = (fraction([left, top]), fraction([right, bottom]));
    let bounds = || pair([(x0 + x1) / 2.0, (y0 + y1) / 2.0]) + &pair([x1 - x0, y1 - y0]);
    let numbers = match rows {
        Rows::Boxes => bounds(),
        // A file cannot mix boxes with polygons, so an empty mask becomes its box's corners.
        Rows::Polygons => {
            let polygon = detection.mask.as_ref().map(outline).filter(|polygon| !polygon.is_empty());
            let corners = || vec![[left, top], [right, top], [right, bottom], [left, bottom]];
            polygon.unwrap_or_else(corners).into_iter().map(|point| pair(fraction(point))).collect()
        }
        Rows::Poses(points) => {
            let visible = detection.keypoints.iter().map(|point| pair(fraction([point.x, point.y])) + " 2");
            bounds() + &visible.chain(std::iter::repeat(" 0 0 0".into())).take(points).collect::<String>()
        }
    };
    format!("{class}{numbers}\n")
}

pub fn parse(line: &str, size: [u32; 2], config: &Config) -> Result<Object, String> {
    let number = |word: &str| {
        word.parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
            .ok_or_else(|| format!("{word:?} is not a number"))
    };
    let numbers: Vec<f64> = line.split_whitespace().map(number).collect::<Result<_, _>>()?;
    let (&class, numbers) = numbers.split_first().ok_or("it is empty")?;
    if class.fract() != 0.0 || !(0.0..config.names.len() as f64).contains(&class) {
        return Err(format!("class {class} is not one of the {} names", config.names.len()));
    }
    let pixels = |fractions: &[f64]| {
        // Boxes may reach a little past the picture. Anything further is in other units.
        if let Some(value) = fractions.iter().find(|value| !(-0.5..=1.5).contains(*value)) {
            return Err(format!("{value} is not a fraction of the picture's size"));
        }
        Ok(Vec::from_iter(
            fractions.iter().zip(size.iter().cycle()).map(|(value, &side)| value * f64::from(side)),
        ))
    };
    let mut object = Object { class: class as usize, ..Object::default() };
    let pose = config.pose.filter(|[points, each]| numbers.len() == 4 + points * each);
    match (numbers.len(), pose) {
        (4 | 5, _) | (_, Some(_)) => {
            let bounds = pixels(&numbers[..4])?;
            let (width, height) = (bounds[2].abs(), bounds[3].abs());
            object.shape.bbox = Some([bounds[0] - width / 2.0, bounds[1] - height / 2.0, width, height]);
            object.shape.score = numbers.get(4).copied().filter(|_| pose.is_none());
        }
        (count @ 6.., None) if count % 2 == 0 && config.pose.is_none() => {
            object.shape.segmentation = Some(Segmentation::Polygon(vec![pixels(numbers)?]));
        }
        (count, None) => return Err(format!("{count} numbers are no box, polygon, or pose of `kpt_shape`")),
    }
    if let Some([_, each]) = pose {
        let triple = |point: &[f64]| {
            let placed = if point[0] < 0.0 || point[1] < 0.0 || point[..2] == [0.0; 2] { 0.0 } else { 2.0 };
            [
                point[0] * f64::from(size[0]),
                point[1] * f64::from(size[1]),
                point.get(2).copied().unwrap_or(placed),
            ]
        };
        object.shape.keypoints = Some(numbers[4..].chunks(each).flat_map(triple).collect());
    }
    Ok(object)
}
