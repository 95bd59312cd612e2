//! Where a box is heading: a Kalman filter with a steady speed for each of its centre's x and y, its width and its
//! height. Every amount is in units of the box's size, so that near and far objects behave alike.

use crate::tasks::boxes::Bounds;

/// How far a detector's box is from the truth.
const MEASURING: f64 = 0.04;
/// For the centre and for the size: how fast a new object may be moving, per second.
const FIRST_SPEED: [f64; 2] = [2.5, 0.3];
/// And how much that speed drifts in a second.
const DRIFT: [f64; 2] = [0.8, 0.15];
/// And how much the box itself wanders in a second, as when the camera shakes.
const WANDER: [f64; 2] = [0.12, 0.08];
/// A centre may be this many standard deviations from where it was expected, and this many times the box's size.
const REACH: [f64; 2] = [4.0, 2.5];

#[derive(Clone, Debug)]
pub struct Motion([Estimate; 4]);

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

/// The variance of a detection's quantities. A doubtful box is also a rougher one.
fn noise(unit: f64, score: f32) -> f64 {
    (MEASURING * unit * (2.0 - f64::from(score))).powi(2)
}

impl Motion {
    pub fn new(bounds: Bounds) -> Self {
        let values = quantities(bounds);
        Self([0, 1, 2, 3].map(|i| Estimate {
            value: values[i],
            speed: 0.0,
            variance: noise(unit(values), 1.0),
            covariance: 0.0,
            speed_variance: (FIRST_SPEED[i / 2] * unit(values)).powi(2),
        }))
    }

    fn unit(&self) -> f64 {
        unit(self.0.map(|estimate| estimate.value))
    }

    pub fn bounds(&self) -> Bounds {
        let [x, y, width, height] = self.0.map(|estimate| estimate.value as f32);
        [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
    }

    pub fn advance(&mut self, seconds: f64) {
        let unit = self.unit();
        for (i, it) in self.0.iter_mut().enumerate() {
            let [drift, wander] = [DRIFT, WANDER].map(|rates| (rates[i / 2] * unit).powi(2) * seconds);
            it.value += it.speed * seconds;
            it.variance +=
                seconds * (2.0 * it.covariance + seconds * (it.speed_variance + drift / 3.0)) + wander;
            it.covariance += seconds * (it.speed_variance + drift / 2.0);
            it.speed_variance += drift;
        }
    }

    pub fn correct(&mut self, bounds: Bounds, score: f32) {
        let noise = noise(self.unit(), score);
        for (it, measured) in self.0.iter_mut().zip(quantities(bounds)) {
            let (error, spread) = (measured - it.value, it.variance + noise);
            let (gain, speed_gain) = (it.variance / spread, it.covariance / spread);
            it.value += gain * error;
            it.speed += speed_gain * error;
            it.speed_variance -= speed_gain * it.covariance;
            it.covariance *= 1.0 - gain;
            it.variance *= 1.0 - gain;
        }
    }

    /// Whether the object can have come to this box.
    pub fn can_reach(&self, bounds: Bounds) -> bool {
        let (unit, measured) = (self.unit(), quantities(bounds));
        let distance = (measured[0] - self.0[0].value).hypot(measured[1] - self.0[1].value);
        distance <= (REACH[0] * (self.0[0].variance + noise(unit, 0.0)).sqrt()).min(REACH[1] * unit)
    }

    /// The negative logarithm of this box's probability, about 0 for the best fit there can be. It is Student's
    /// distribution rather than the normal one, so that one edge that jumps does not outweigh the rest.
    pub fn surprise(&self, bounds: Bounds, score: f32) -> f64 {
        const FREEDOM: f64 = 4.0;
        let (least, noise) = (noise(self.unit(), 1.0), noise(self.unit(), score));
        let of_one = |(it, measured): (&Estimate, f64)| {
            let spread = it.variance + noise;
            let misfit = ((measured - it.value).powi(2) / (FREEDOM * spread)).ln_1p();
            ((FREEDOM + 1.0) * misfit + (spread / least).ln()) / 2.0
        };
        self.0.iter().zip(quantities(bounds)).map(of_one).sum()
    }
}
