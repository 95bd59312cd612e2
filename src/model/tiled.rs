//! Runs the tasks on a picture in tiles. Objects are found and merged first, so that each then gets one mask and one
//! pose, from a view that holds all of it.

use std::collections::BTreeMap;

use image::RgbImage;
use rayon::prelude::*;

use super::predict::empty;
use super::{Input, Model};
use crate::picture::Region;
use crate::tasks::detect;
use crate::tasks::tiles::{Grid, Sighting, from_view, merge};
use crate::{Batch, Detection, Options, Prediction, Result, Task};

impl Model {
    pub(super) async fn predict_tiled(
        &self,
        input: &Input,
        side: u32,
        options: &Options,
    ) -> Result<Prediction> {
        let picture = input.picture.as_ref().expect("inputs were checked");
        let grid = Grid::new(input.frame.original, side, options.overlap)?;
        // What follows detection takes one picture at a time, and objects that the options have already kept.
        let later = |tasks: Vec<Task>| Options {
            tasks,
            tile: None,
            batch: Batch::Auto,
            boxes: vec![],
            confidence: 0.0,
            classes: vec![],
            ..options.clone()
        };
        let mut prediction = empty(input);
        if input.objects.is_none() && options.wants(Task::Detect) {
            (prediction.detections, prediction.is_full) =
                self.detect_in_tiles(picture, &grid, options).await?;
        } else {
            let boxes = detect::chosen(input.objects.as_deref(), options);
            prediction.detections = detect::clipped(boxes, input.frame, self.file.labels())?;
        }

        let on_whole = [Task::Keypoints, Task::Caption].into_iter().filter(|&task| options.wants(task));
        let on_whole = later(on_whole.collect());
        if !on_whole.tasks.is_empty() {
            let whole = Input {
                picture: on_whole.crops().then(|| picture.clone()),
                objects: Some(prediction.detections),
                ..self.prepare_region(picture, grid.whole())?
            };
            let found = self.predict_whole(&[whole], &[], &on_whole).await?.remove(0)?;
            prediction = Prediction { is_full: prediction.is_full, sequences: vec![], ..found };
        }
        if options.wants(Task::Segment) {
            self.segment_in_tiles(picture, &grid, &mut prediction.detections, &later(vec![Task::Segment]))
                .await?;
        }
        Ok(prediction)
    }

    /// The merged objects, and whether any tile's list was full.
    async fn detect_in_tiles(
        &self,
        picture: &RgbImage,
        grid: &Grid,
        options: &Options,
    ) -> Result<(Vec<Detection>, bool)> {
        let mut views = grid.tiles();
        let tiles = views.len();
        views.extend((tiles > 1).then(|| grid.whole()));
        // Classes are chosen after merging, since a piece can be taken for another class than its whole.
        let mut plain = Options { tasks: vec![Task::Detect], tile: None, classes: vec![], ..options.clone() };
        let batch = match options.batch {
            Batch::Exact(size) => size,
            _ => {
                let size = self.batch_size(views.len(), &plain);
                plain.batch = Batch::Preferred(size);
                size
            }
        };
        let (mut sightings, mut full) = (vec![], vec![]);
        for views in views.chunks(batch) {
            let inputs: Vec<_> =
                views.par_iter().map(|&view| self.prepare_region(picture, view)).collect::<Result<_>>()?;
            for (&view, found) in views.iter().zip(self.predict_whole(&inputs, &[], &plain).await?) {
                let found = found?;
                full.push(found.is_full);
                sightings.extend(found.detections.into_iter().map(|detection| Sighting {
                    view,
                    detection: Detection { bounds: from_view(detection.bounds, view), ..detection },
                }));
            }
        }
        let mut objects = merge(sightings, grid);
        objects.retain(|object| options.keeps(object.class_id, object.score));
        Ok((objects, full[..tiles].contains(&true)))
    }

    async fn segment_in_tiles(
        &self,
        picture: &RgbImage,
        grid: &Grid,
        objects: &mut [Detection],
        options: &Options,
    ) -> Result<()> {
        let mut views = BTreeMap::<_, Vec<_>>::new();
        for object in objects {
            let Region { corner, size } = grid.view_of(object.bounds);
            views.entry((corner, size)).or_default().push(object);
        }
        for ((corner, size), mut objects) in views {
            let within = |object: &&mut Detection| Detection {
                bounds: [0, 1, 2, 3].map(|i| object.bounds[i] - corner[i % 2] as f32),
                class_id: object.class_id,
                ..Detection::default()
            };
            let input = self.prepare_region(picture, Region { corner, size })?;
            let input = input.with_objects(objects.iter().map(within).collect());
            for found in self.predict_whole(&[input], &[], options).await?.remove(0)?.detections {
                objects[found.index].mask = found.mask.map(|mask| mask.placed(corner, grid.whole().size));
            }
        }
        Ok(())
    }
}
