//! Pictures as people have them. Every file here is generated.

use std::io::Cursor;

use pix2seq_wgpu::image::codecs::jpeg::JpegEncoder;
use pix2seq_wgpu::image::codecs::webp::WebPEncoder;
use pix2seq_wgpu::image::metadata::Orientation;
use pix2seq_wgpu::image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use pix2seq_wgpu::{ModelFile, Options, Task, picture};

use crate::shapes::assert_same_objects;
use crate::support::command::Scratch;
use crate::support::{On, fixture, json_fixture, scene};

pub fn encode(picture: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(vec![]);
    picture.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn exif(orientation: u8) -> Vec<u8> {
    [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[orientation], &[0; 7]].concat()
}

fn with_exif(picture: &DynamicImage, mut encoder: impl ImageEncoder, exif: Vec<u8>) {
    encoder.set_exif_metadata(exif).unwrap();
    picture.write_with_encoder(encoder).unwrap();
}

#[track_caller]
fn assert_is_scene_3(name: &str, bytes: &[u8]) {
    let (model, options) =
        (On::Cpu.model(ModelFile::shapes()), Options { greedy: true, ..Options::default() });
    let prediction = model.predict(&picture::decode(bytes).unwrap(), &options).unwrap();
    assert_eq!([prediction.width, prediction.height], [128, 73], "{name}");
    assert_same_objects(name, &prediction.detections, &json_fixture("shapes/expected.json")["03.png"]);
}

#[test]
fn all_eight_orientations_give_the_upright_scene() {
    for (tag, inverse) in (1..=8).zip([1, 2, 3, 4, 5, 8, 7, 6]) {
        let (mut stored, mut jpeg, mut webp, mut marked) = (scene("03.png"), vec![], vec![], vec![]);
        stored.apply_orientation(Orientation::from_exif(inverse).unwrap());
        with_exif(&stored, JpegEncoder::new_with_quality(&mut jpeg, 98), exif(tag));
        with_exif(&stored, WebPEncoder::new_lossless(&mut webp), exif(tag));
        with_exif(
            &stored,
            WebPEncoder::new_lossless(&mut marked),
            [b"Exif\0\0".to_vec(), exif(tag)].concat(),
        );
        [jpeg, webp, marked].iter().for_each(|bytes| assert_is_scene_3(&format!("orientation {tag}"), bytes));
    }
}

#[test]
fn every_format_and_depth_gives_the_scene() {
    let original = scene("03.png");
    for format in [ImageFormat::Bmp, ImageFormat::Gif, ImageFormat::Tiff, ImageFormat::WebP, ImageFormat::Pnm]
    {
        assert_is_scene_3(&format!("{format:?}"), &encode(&original, format));
    }
    for (name, copy) in [
        ("16-bit", original.to_rgb16().into()),
        ("16-bit alpha", original.to_rgba16().into()),
        ("alpha", original.to_rgba8().into()),
    ] {
        [ImageFormat::Png, ImageFormat::Tiff]
            .into_iter()
            .for_each(|format| assert_is_scene_3(name, &encode(&copy, format)));
    }
}

#[test]
fn a_sensors_low_bits_are_stretched_to_full_range() {
    let original = scene("03.png").into_rgb8();
    for (bits, format) in
        [8, 10, 12, 14].into_iter().zip([ImageFormat::Png, ImageFormat::Tiff].into_iter().cycle())
    {
        let mut low = DynamicImage::from(original.clone()).into_rgba16();
        low.iter_mut().for_each(|value| *value >>= 16 - bits);
        let picture = picture::Picture::decode(&encode(&low.into(), format)).unwrap();
        assert_eq!((picture.bits_used, picture.pixels.as_rgb8()), (Some(bits), Some(&original)));
    }
    let ppm = [&b"P6 2 1 1023\n"[..], &[3, 255, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]].concat();
    assert_eq!(picture::decode(&ppm).unwrap().as_bytes(), [255, 0, 128, 0, 0, 0]);
}

#[test]
fn palette_grey_alpha_and_big_tiffs_are_read() {
    let index = |x: u32, y: u32| ((x + 3 * y) % 16) as u8;
    let coloured = RgbImage::from_fn(21, 18, |x, y| {
        Rgb([index(x, y), 15 - index(x, y), index(x, y) * 5 % 16].map(|v| v * 17))
    });
    let grey = RgbImage::from_fn(21, 18, |x, y| Rgb([if x < 7 { 255 } else { index(x, y) * 17 }; 3]));
    let paths: Vec<_> = fixture("tiff").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), 6);
    for path in paths {
        let expected =
            if path.file_name().unwrap().to_str().unwrap().starts_with("grey") { &grey } else { &coloured };
        assert!(picture::open(&path).unwrap().as_rgb8() == Some(expected), "{path:?}");
        assert!(picture::is_picture(&path) && picture::Header::read(&path).unwrap().size == [21, 18]);
    }
}

#[test]
fn a_jpeg_needs_its_pixels_but_not_its_end_marker() {
    let original = scene("08.png").crop_imm(30, 30, 48, 40);
    for (is_progressive, restart_interval) in [(false, 0), (false, 2), (true, 0), (true, 2)] {
        let mut bytes = vec![];
        let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, 85);
        encoder.set_progressive(is_progressive);
        encoder.set_restart_interval(restart_interval);
        encoder.encode(original.as_bytes(), 48, 40, jpeg_encoder::ColorType::Rgb).unwrap();
        let whole = picture::decode(&bytes).unwrap();
        for (length, zeros) in (0..bytes.len() - 1).flat_map(|length| [(length, 0), (length, 3000)]) {
            let what = format!(
                "{length} of {} bytes and {zeros} zeros, {is_progressive}, {restart_interval}",
                bytes.len()
            );
            match picture::decode(&[&bytes[..length], &vec![0; zeros]].concat()) {
                Ok(decoded) => assert!(decoded == whole, "{what}"),
                Err(error) => assert!(length < bytes.len() - 2, "{what}: {error}"),
            }
        }
    }
}

#[test]
fn cmyk_and_ycck_give_the_scene() {
    let separate = |&Rgb(rgb): &Rgb<u8>| {
        let light = u32::from(rgb.into_iter().max().unwrap().max(1));
        let [c, m, y] = rgb.map(|channel| (255 - u32::from(channel) * 255 / light) as u8);
        [c, m, y, 255 - light as u8]
    };
    let inks: Vec<_> = scene("03.png").into_rgb8().pixels().flat_map(separate).collect();
    for colours in [jpeg_encoder::ColorType::Cmyk, jpeg_encoder::ColorType::CmykAsYcck] {
        let mut bytes = vec![];
        jpeg_encoder::Encoder::new(&mut bytes, 98).encode(&inks, 128, 73, colours).unwrap();
        assert_is_scene_3(&format!("{colours:?}"), &bytes);
    }
}

#[test]
fn transparency_goes_over_white_and_grey_stays_grey() {
    let pixels = RgbaImage::from_fn(3, 1, |x, _| Rgba([200, 0, 100, [0, 128, 255][x as usize]]));
    let decoded = picture::decode(&encode(&pixels.into(), ImageFormat::Png)).unwrap();
    assert_eq!(decoded.as_bytes(), [255, 255, 255, 227, 127, 177, 200, 0, 100]);
    let grey = DynamicImage::from(RgbImage::from_pixel(8, 8, Rgb([90; 3]))).into_luma8().into();
    assert_eq!(picture::decode(&encode(&grey, ImageFormat::Jpeg)).unwrap().as_bytes(), [90; 192]);
}

#[test]
fn a_truncated_file_is_an_error() {
    let (original, mut progressive) = (scene("08.png"), vec![]);
    let mut encoder = jpeg_encoder::Encoder::new(&mut progressive, 90);
    encoder.set_progressive(true);
    encoder.encode(original.as_bytes(), 128, 128, jpeg_encoder::ColorType::Rgb).unwrap();
    let formats = [
        ImageFormat::Jpeg,
        ImageFormat::Png,
        ImageFormat::WebP,
        ImageFormat::Tiff,
        ImageFormat::Bmp,
        ImageFormat::Gif,
    ];
    for bytes in formats.map(|format| encode(&original, format)).into_iter().chain([progressive]) {
        picture::decode(&bytes).unwrap();
        for percent in [1, 10, 35, 50, 80, 97] {
            assert!(
                picture::decode(&bytes[..bytes.len() * percent / 100]).is_err(),
                "{:?} at {percent}%",
                &bytes[..4]
            );
        }
    }
}

#[test]
fn a_jpegs_harmless_quirks_are_accepted() {
    let clean = encode(&scene("08.png"), ImageFormat::Jpeg);
    let after_first_segment = 4 + usize::from(clean[5]);
    let padded = [&clean[..after_first_segment], &[0; 5], &clean[after_first_segment..]].concat();
    for bytes in [padded, [&clean[..], b"a motion photo's video"].concat()] {
        assert_eq!(picture::decode(&bytes).unwrap(), picture::decode(&clean).unwrap());
    }
}

#[test]
fn other_formats_and_absurd_sizes_are_refused_by_name() {
    let mut huge = encode(&scene("01.png"), ImageFormat::Jpeg);
    let frame = huge.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame + 5..frame + 9].fill(0x7f);
    let cases: [(&[u8], &str); 5] = [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC/HEIF is not supported; convert"),
        (b"\0\0\0\x18ftypavif\0\0\0\0mif1avif", "AVIF is not supported; convert"),
        (b"", "empty"),
        (b"<html>", "HTML is not supported"),
        (&huge, "32639×32639 is over the limit of 250 megapixels"),
    ];
    for (bytes, words) in cases {
        let message = picture::decode(bytes).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_file_that_will_be_refused_is_not_read_whole() {
    let (scratch, mut huge) = (Scratch::new(), encode(&scene("01.png"), ImageFormat::Bmp));
    huge[18..26].copy_from_slice(bytemuck::bytes_of(&[20_000u32; 2]));
    for (bytes, words) in [(huge, "over the limit"), (vec![0; 1 << 20], "not in a supported format")] {
        let start = picture::read(scratch.write("file", bytes)).unwrap();
        assert!(start.len() <= 4096 && picture::decode(&start).unwrap_err().to_string().contains(words));
    }
}

#[test]
fn a_label_stays_within_the_picture_at_any_size_and_place() {
    let model = On::Cpu.model(ModelFile::shapes());
    for (width, height) in [(1, 1), (96, 64), (3000, 2000)] {
        let white = DynamicImage::from(RgbImage::from_pixel(width, height, Rgb([255; 3])));
        let ink = |[x, y]: [f32; 2]| {
            let options = Options {
                tasks: vec![Task::Segment],
                boxes: vec![([x, y, x + 1.0, y + 1.0], 2)],
                greedy: true,
                ..Options::default()
            };
            let drawn =
                picture::draw(&white, &model.predict(&white, &options).unwrap(), model.file().labels());
            assert_eq!(drawn.dimensions(), (width, height));
            drawn.pixels().filter(|pixel| pixel[0] < 100).count()
        };
        let [first, last] = [[0.0; 2], [width as f32 - 1.0, height as f32 - 1.0]].map(ink);
        assert!(first == last && (first > 25) == (width > 1), "{first} and {last} at {width}");
    }
}
