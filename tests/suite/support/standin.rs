//! The full-size fixtures' weights, from the formula in `benches/peers/standin.py`.

use std::collections::BTreeMap;

use super::fixture;

pub struct Row {
    pub shape: Vec<usize>,
    seed: u32,
    centre: f32,
    scale: f32,
}

pub struct StandIn(pub BTreeMap<String, Row>);

impl StandIn {
    pub fn open(name: &str) -> Self {
        let table = std::fs::read_to_string(fixture(&format!("full-size/{name}/tensors.tsv"))).unwrap();
        let row = |line: &str| {
            let [key, shape, seed, centre, scale] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let shape = shape.split('x').map(|side| side.parse().unwrap()).collect();
            let row = Row {
                shape,
                seed: seed.parse().unwrap(),
                centre: centre.parse().unwrap(),
                scale: scale.parse().unwrap(),
            };
            (key.strip_prefix("model/").unwrap().to_owned(), row)
        };
        Self(table.lines().skip(1).map(row).collect())
    }
}

impl Row {
    pub fn values(&self) -> Vec<f32> {
        let value = |index: u32| {
            let mut x = index.wrapping_add(self.seed);
            x = (x ^ (x >> 16)).wrapping_mul(0x7FEB_352D);
            x = (x ^ (x >> 15)).wrapping_mul(0x846C_A68B);
            self.centre + self.scale * (((x ^ (x >> 16)) >> 8) as f32 / (1 << 23) as f32 - 1.0)
        };
        (0..self.shape.iter().product::<usize>() as u32).map(value).collect()
    }
}
