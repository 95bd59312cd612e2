//! Where a box is heading: a Kalman filter with a steady speed for each of its centre's x and y, its width and its
//! height. Every amount is in units of the box's size, so that near and far objects behave alike.

use crate::tasks::boxes::Bounds;

/// How far a detector's box is from the truth, at best.
const MEASURING: f64 = 0.07;
/// For the centre and for the size: how fast a new object may be moving, per second.
const FIRST_SPEED: [f64; 2] = [8.0, 0.2];
/// And how much that speed drifts in a second.
const DRIFT: [f64; 2] = [0.45, 0.07];
/// How much a box wanders in a second, as when the camera shakes.
const WANDER: f64 = 0.06;
/// A centre may be this many standard deviations from where it was expected, and this many times the box's size.
const REACH: [f64; 2] = [4.5, 4.0];
/// The weight of the latest box in `roughness`.
const FORGETTING: f64 = 0.3;

#[derive(Clone, Debug)]
pub struct Motion {
    estimates: [Estimate; 4],
    /// The variance that its recent boxes add to `MEASURING`. A size changes slowly, so errors in it show that the
    /// boxes have become rough, as they do while an object is partly hidden. They then move the track less.
    roughness: f64,
}

/// One quantity and its speed, with how unsure they are.
#[derive(Clone, Copy, Debug)]
struct Estimate {
    value: f64,
    speed: f64,
    variance: f64,
    covariance: f64,
    speed_variance: f64,
}

fn quantities(bounds: Bounds) -> [f64; 4] {
    let [x0, y0, x1, y1] = bounds.map(f64::from);
    [(x0 + x1) / 2.0, (y0 + y1) / 2.0, x1 - x0, y1 - y0]
}

/// The unit of a box's amounts, in pixels. A box of a few pixels is no surer than a somewhat larger one.
fn unit([_, _, width, height]: [f64; 4]) -> f64 {
    (width * height).abs().sqrt().max(8.0)
}

/// The least variance of a detection's quantities. A doubtful box is also a rougher one.
fn least_noise(unit: f64, score: f32) -> f64 {
    (MEASURING * unit * (2.0 - f64::from(score))).powi(2)
}

impl Motion {
    pub fn new(bounds: Bounds) -> Self {
        let values = quantities(bounds);
        let estimates = [0, 1, 2, 3].map(|i| Estimate {
            value: values[i],
            speed: 0.0,
            variance: least_noise(unit(values), 1.0),
            covariance: 0.0,
            speed_variance: (FIRST_SPEED[i / 2] * unit(values)).powi(2),
        });
        Self { estimates, roughness: 0.0 }
    }

    fn values(&self) -> [f64; 4] {
        self.estimates.map(|estimate| estimate.value)
    }

    fn noise(&self, score: f32) -> f64 {
        let unit = unit(self.values());
        least_noise(unit, score) + self.roughness * unit * unit
    }

    /// How far a box's quantities are from the expected ones.
    fn errors(&self, bounds: Bounds) -> [f64; 4] {
        let measured = quantities(bounds);
        [0, 1, 2, 3].map(|i| measured[i] - self.estimates[i].value)
    }

    pub fn bounds(&self) -> Bounds {
        let [x, y, width, height] = self.values().map(|value| value as f32);
        [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
    }

    pub fn advance(&mut self, seconds: f64) {
        let unit = unit(self.values());
        for (i, it) in self.estimates.iter_mut().enumerate() {
            let [drift, wander] = [DRIFT[i / 2], WANDER].map(|rate| (rate * unit).powi(2) * seconds);
            it.value += it.speed * seconds;
            it.variance +=
                seconds * (2.0 * it.covariance + seconds * (it.speed_variance + drift / 3.0)) + wander;
            it.covariance += seconds * (it.speed_variance + drift / 2.0);
            it.speed_variance += drift;
        }
    }

    pub fn correct(&mut self, bounds: Bounds, score: f32) {
        let errors = self.errors(bounds);
        let latest = 2.0 * (errors[2].hypot(errors[3]) / unit(self.values())).powi(2);
        self.roughness += FORGETTING * (latest - self.roughness);
        let noise = self.noise(score);
        for (it, error) in self.estimates.iter_mut().zip(errors) {
            let (gain, speed_gain) =
                (it.variance / (it.variance + noise), it.covariance / (it.variance + noise));
            it.value += gain * error;
            it.speed += speed_gain * error;
            it.speed_variance -= speed_gain * it.covariance;
            it.covariance *= 1.0 - gain;
            it.variance *= 1.0 - gain;
        }
    }

    /// Whether the object can have come to this box.
    pub fn can_reach(&self, bounds: Bounds) -> bool {
        let (unit, [across, down, ..]) = (unit(self.values()), self.errors(bounds));
        let deviation = (self.estimates[0].variance + least_noise(unit, 0.0)).sqrt();
        across.hypot(down) <= (REACH[0] * deviation).min(REACH[1] * unit)
    }

    /// The negative logarithm of this box's probability, about 0 for the best fit there can be. It is Student's
    /// distribution rather than the normal one, so that one edge that jumps does not outweigh the rest.
    pub fn surprise(&self, bounds: Bounds, score: f32) -> f64 {
        const FREEDOM: f64 = 2.0;
        let (least, noise) = (least_noise(unit(self.values()), 1.0), self.noise(score));
        let of_one = |(it, error): (&Estimate, f64)| {
            let spread = it.variance + noise;
            ((FREEDOM + 1.0) * (error * error / (FREEDOM * spread)).ln_1p() + (spread / least).ln()) / 2.0
        };
        self.estimates.iter().zip(self.errors(bounds)).map(of_one).sum()
    }
}
