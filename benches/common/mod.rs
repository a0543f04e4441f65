//! What the benchmarks and the comparison with peers both measure.

// Each of them uses only a part.
#![allow(dead_code)]

pub mod cases;
pub mod observer;
pub mod real_backlog;
pub mod stage;

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
