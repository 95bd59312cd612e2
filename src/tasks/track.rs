//! Follows objects from frame to frame. As in ByteTrack, confident detections are matched to the tracks first, and
//! doubtful ones then continue the tracks that are left. It goes by the frames' times rather than their count, so it
//! holds where frames are uneven, skipped or dropped; the tracking crates all step one frame at a time.

mod motion;

use std::collections::BTreeMap;

use pathfinding::prelude::{Matrix, kuhn_munkres};

use super::CONFIDENT;
use super::boxes::overlap;
use crate::Detection;
use motion::Motion;

/// A track outlasts a gap of this many seconds, or of this many frames if that is longer.
const GAP_SECONDS: f64 = 2.0;
const GAP_FRAMES: u32 = 4;
/// A doubtful object gets an id once it has been seen in this many frames in a row.
const PROOF_FRAMES: u32 = 3;
/// Boxes that overlap this much may be one object, however unlikely the move: a box jumps when its object is hidden.
const PLAINLY_NEAR: f32 = 0.15;
/// A model can waver between two classes, such as car and truck. That is believed only where the boxes overlap this much.
const SAME_PLACE: f32 = 0.3;

/// Gives each object in a video's frames a [`track_id`](Detection::track_id).
///
/// ```
/// # use pix2seq_wgpu::{Model, Tracker, picture};
/// # let (model, frame) = (Model::load("shapes")?, picture::open("examples/shapes.png")?);
/// let mut tracker = Tracker::default();
/// for time in [0.0, 0.04] {
///     let mut objects = model.detect(&frame)?;
///     tracker.update(time, &mut objects);
///     assert_eq!(objects[0].track_id, Some(1));
/// }
/// # Ok::<(), pix2seq_wgpu::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    tracks: Vec<Track>,
    /// That of the last frame.
    time: f64,
    ids: u32,
    /// The tracks that are over.
    ended: Seen,
}

/// How many distinct objects a [`Tracker`] has given ids to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Seen {
    /// By label. An object counts under the one that it had most often.
    pub classes: BTreeMap<String, u32>,
    /// How many of them were in one frame only, and so may be the model's mistakes.
    pub fleeting: u32,
}

#[derive(Clone, Debug)]
struct Track {
    id: Option<u32>,
    motion: Motion,
    /// The frames in which it had each label.
    labels: BTreeMap<String, u32>,
    last_seen: f64,
    /// Frames since then.
    misses: u32,
}

impl Tracker {
    /// Takes the objects of the frame at `time`, in seconds, and sets their ids. One that scores under 0.5 gets an id
    /// only if it continues a track, or once it has lasted three frames.
    pub fn update(&mut self, time: f64, objects: &mut [Detection]) {
        let elapsed = (time - std::mem::replace(&mut self.time, time)).max(0.0);
        let is_over = |track: &mut Track| match track.id {
            Some(_) => time - track.last_seen > GAP_SECONDS && track.misses > GAP_FRAMES,
            None => track.misses > 0,
        };
        self.tracks.extract_if(.., is_over).for_each(|track| self.ended.count(&track));
        for track in &mut self.tracks {
            track.motion.advance(elapsed);
            track.misses += 1;
        }

        let (confident, doubtful): (Vec<_>, Vec<_>) =
            objects.iter_mut().partition(|object| object.score >= CONFIDENT);
        for objects in [confident, doubtful] {
            for (place, object) in self.matches(&objects).into_iter().zip(objects) {
                let place = place.unwrap_or_else(|| {
                    let motion = Motion::new(object.bounds);
                    self.tracks.push(Track {
                        id: None,
                        motion,
                        labels: BTreeMap::new(),
                        last_seen: time,
                        misses: 0,
                    });
                    self.tracks.len() - 1
                });
                let track = &mut self.tracks[place];
                if track.misses > 0 {
                    track.motion.correct(object.bounds, object.score);
                }
                (track.last_seen, track.misses) = (time, 0);
                *track.labels.entry(object.label.clone()).or_default() += 1;
                if track.id.is_none() && (object.score >= CONFIDENT || track.frames() >= PROOF_FRAMES) {
                    self.ids += 1;
                    track.id = Some(self.ids);
                }
                object.track_id = track.id;
            }
        }
    }

    /// The objects so far.
    pub fn seen(&self) -> Seen {
        let mut seen = self.ended.clone();
        self.tracks.iter().for_each(|track| seen.count(track));
        seen
    }

    /// For each object, the track that it continues, among those not yet seen in this frame. The pairs are those whose
    /// affinities add up to the most.
    fn matches(&self, objects: &[&mut Detection]) -> Vec<Option<usize>> {
        let open: Vec<_> = (0..self.tracks.len()).filter(|&place| self.tracks[place].misses > 0).collect();
        // Spare columns, with no affinity, are for the objects that continue no track.
        let affinities = Matrix::from_fn(objects.len(), open.len().max(objects.len()), |(row, column)| {
            open.get(column).map_or(0, |&place| self.tracks[place].affinity(objects[row]))
        });
        let (_, columns) = kuhn_munkres(&affinities);
        let track = |(row, column)| (affinities[(row, column)] > 0).then(|| open[column]);
        columns.into_iter().enumerate().map(track).collect()
    }
}

impl Track {
    fn frames(&self) -> u32 {
        self.labels.values().sum()
    }

    fn label(&self) -> &String {
        self.labels.iter().max_by_key(|(_, frames)| **frames).expect("a track starts with a label").0
    }

    /// How likely it is that this is the track's object, as a whole number for the matching. Zero is impossible.
    fn affinity(&self, object: &Detection) -> i64 {
        // Like the motion's surprise, these are negative logarithms of probabilities.
        const NEW_OBJECT: f64 = 14.0;
        const OTHER_CLASS: f64 = 5.0;
        // A track of a few frames is often a mistake, which should not take an object from its old track.
        const YOUNG: f64 = 6.0;

        let overlap = overlap(self.motion.bounds(), object.bounds);
        let is_known = self.labels.contains_key(&object.label);
        if (!is_known && overlap < SAME_PLACE)
            || (overlap < PLAINLY_NEAR && !self.motion.can_reach(object.bounds))
        {
            return 0;
        }
        let surprise = self.motion.surprise(object.bounds, object.score)
            + if *self.label() == object.label { 0.0 } else { OTHER_CLASS }
            + YOUNG / f64::from(self.frames()).sqrt();
        ((1000.0 * (NEW_OBJECT - surprise)) as i64).max(i64::from(overlap >= PLAINLY_NEAR))
    }
}

impl Seen {
    fn count(&mut self, track: &Track) {
        if track.id.is_some() {
            *self.classes.entry(track.label().clone()).or_default() += 1;
            self.fleeting += u32::from(track.frames() == 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(label: &str, x: f64, score: f32) -> Detection {
        let bounds = [x as f32, 100.0, x as f32 + 40.0, 180.0];
        Detection { bounds, label: label.into(), score, ..Detection::default() }
    }

    fn ids(tracker: &mut Tracker, time: f64, mut objects: Vec<Detection>) -> Vec<Option<u32>> {
        tracker.update(time, &mut objects);
        objects.iter().map(|object| object.track_id).collect()
    }

    #[test]
    fn two_alike_keep_their_ids_through_each_other_at_uneven_times() {
        let mut tracker = Tracker::default();
        for time in (0..60).map(|step| f64::from(step) * 0.07 + f64::from(step % 3) * 0.03) {
            let (left, right) = (100.0 * time, 400.0 - 100.0 * time);
            let count = if (left - right).abs() < 40.0 { 1 } else { 2 };
            let objects = [object("person", left, 0.9), object("person", right, 0.9)];
            assert_eq!(
                ids(&mut tracker, time, objects[..count].to_vec()),
                [Some(1), Some(2)][..count],
                "{time}"
            );
        }
    }

    #[test]
    fn an_id_outlasts_a_short_gap_but_not_a_long_one() {
        let mut tracker = Tracker::default();
        for frame in 0..200 {
            let (time, is_hidden) =
                (f64::from(frame) / 25.0, (20..45).contains(&frame) || (80..160).contains(&frame));
            let found = ids(
                &mut tracker,
                time,
                Vec::from_iter((!is_hidden).then(|| object("car", 60.0 * time, 0.9))),
            );
            assert!(is_hidden || found == [Some(if frame < 80 { 1 } else { 2 })], "{frame}: {found:?}");
        }
        assert_eq!(tracker.seen().classes, [("car".to_owned(), 2)].into());
    }

    #[test]
    fn doubtful_objects_continue_tracks_and_start_one_only_if_they_last() {
        let mut tracker = Tracker::default();
        let mut step =
            |time, score| ids(&mut tracker, time, vec![object("a", 0.0, score), object("a", 300.0, 0.2)]);
        assert_eq!(step(0.0, 0.9), [Some(1), None]);
        assert_eq!(step(0.1, 0.2), [Some(1), None]);
        assert_eq!(step(0.2, 0.2), [Some(1), Some(2)]);
    }

    #[test]
    fn a_wavering_class_is_one_object_of_its_usual_class() {
        let mut tracker = Tracker::default();
        for (frame, label) in (0..).zip(["truck", "car", "car", "truck", "car"]) {
            assert_eq!(ids(&mut tracker, f64::from(frame) / 25.0, vec![object(label, 0.0, 0.9)]), [Some(1)]);
        }
        assert_eq!(ids(&mut tracker, 0.2, vec![object("dog", 25.0, 0.9)]), [Some(2)]);
        let classes = [("car".to_owned(), 1), ("dog".to_owned(), 1)].into();
        assert_eq!(tracker.seen(), Seen { classes, fleeting: 1 });
    }
}
