//! The page in Chromium.

use anyhow::Result;

use super::node;
use super::table::{Sizes, each};
use crate::bench::store::Figures;

/// For each address, the wall time in milliseconds until its flame graph and table are drawn.
pub fn first_paint(addresses: &Sizes<String>) -> Result<Sizes<f64>> {
    let times = Figures::of(node("paint.mjs").args(addresses))?;
    each(&["0", "1", "2"], |number| Ok(times.get(number)))
}
