//! Makes pictures and clips of shapes, and looks into videos with ffmpeg's own tools.

use std::io::Write;
use std::process::{Command, Stdio};

use image::{Rgb, RgbImage};
use serde_json::Value;

use super::command::{Scratch, finish};

pub const RED: [u8; 3] = [230, 60, 50];
pub const BLUE: [u8; 3] = [35, 70, 220];
pub const PAPER: [u8; 3] = [235, 235, 225];

/// Its class's name, its colour, and its corner and side in pixels.
pub type Shape = (&'static str, [u8; 3], [f32; 3]);

pub fn paint(size: [u32; 2], shapes: &[Shape]) -> RgbImage {
    let mut picture = RgbImage::from_pixel(size[0], size[1], Rgb(PAPER));
    for &(kind, colour, [left, top, side]) in shapes {
        let pixels = |start: f32, end: u32| start as u32..((start + side) as u32 + 1).min(end);
        for (x, y) in pixels(top, size[1]).flat_map(|y| pixels(left, size[0]).map(move |x| (x, y))) {
            // From -1 to 1 across the shape.
            let [u, v] = [x as f32 - left, y as f32 - top].map(|offset| 2.0 * (offset + 0.5) / side - 1.0);
            let is_inside = match kind {
                "circle" => u.hypot(v) <= 1.0,
                "square" => u.abs().max(v.abs()) <= 1.0,
                _ => 2.0 * u.abs() <= v + 1.0 && v <= 1.0,
            };
            if is_inside {
                picture[(x, y)] = Rgb(colour);
            }
        }
    }
    picture
}

/// A circle that goes right along the top of 128×96 pixels, and a square that goes left along the bottom.
pub fn passing(frame: usize) -> [Shape; 2] {
    let step = frame as f32 % 80.0;
    [("circle", RED, [6.0 + step, 6.0, 36.0]), ("square", BLUE, [86.0 - step, 54.0, 36.0])]
}

/// The objects are those shapes, each within three pixels.
#[track_caller]
pub fn assert_shows(line: &Value, shapes: &[Shape]) {
    let objects = line["detections"].as_array().unwrap();
    let is_found = |&(kind, _, [x, y, side]): &Shape| {
        let edges = [x, y, x + side, y + side];
        let is_near = |object: &Value| {
            (0..4).all(|i| (object["box"][i].as_f64().unwrap() as f32 - edges[i]).abs() <= 3.0)
        };
        objects.iter().any(|object| object["label"] == kind && is_near(object))
    };
    assert!(objects.len() == shapes.len() && shapes.iter().all(is_found), "{shapes:?} are not {line}");
}

impl Scratch {
    /// `arguments` are split at spaces.
    pub fn tool(&self, name: &str, arguments: &str) -> Command {
        let mut command = Command::new(name);
        command
            .args(["-v", "error"])
            .args(arguments.split_whitespace())
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
    }

    pub fn ffmpeg(&self, arguments: &str) {
        finish(&mut self.tool("ffmpeg", &format!("-y {arguments}"))).ok();
    }

    /// Encodes `count` frames of [`passing`], at 25 a second. `arguments` follow that input.
    pub fn clip(&self, count: usize, arguments: &str) {
        let arguments = format!("-y -f rawvideo -pix_fmt rgb24 -s 128x96 -r 25 -i - {arguments}");
        let mut child =
            self.tool("ffmpeg", &arguments).stdin(Stdio::piped()).spawn().expect("the tests need ffmpeg");
        let mut input = child.stdin.take().unwrap();
        (0..count).for_each(|frame| input.write_all(&paint([128, 96], &passing(frame))).unwrap());
        drop(input);
        assert!(child.wait().unwrap().success());
    }

    /// Its first stream of a kind, `v` or `a`, as ffprobe describes it. Null if it has none.
    pub fn stream(&self, name: &str, kind: &str) -> Value {
        let arguments = format!("-select_streams {kind}:0 -show_streams -of json file:{name}");
        finish(&mut self.tool("ffprobe", &arguments)).json()["streams"][0].take()
    }

    /// When each frame is shown, in order. It fails unless all of them decode.
    pub fn times(&self, name: &str) -> Vec<f64> {
        let ran = finish(
            &mut self.tool("ffprobe", &format!("-select_streams v:0 -show_frames -of json file:{name}")),
        );
        assert_eq!(ran.stderr, "");
        ran.json()["frames"]
            .as_array()
            .unwrap()
            .iter()
            .map(|frame| seconds(&frame["best_effort_timestamp_time"]))
            .collect()
    }

    pub fn first_frame(&self, name: &str) -> RgbImage {
        self.ffmpeg(&format!("-i {name} -frames:v 1 -pix_fmt rgb24 first.png"));
        image::open(self.path("first.png")).unwrap().into_rgb8()
    }
}

/// ffprobe writes them as text.
pub fn seconds(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}
