//! The page in Chromium.

use std::cell::OnceCell;

use anyhow::Result;

use super::inputs::once;
use super::node;
use super::table::{Sizes, Table};
use crate::bench::store::Figures;

/// The times until the flame graph and the table at each of the `addresses` are drawn.
pub fn first_paint(
    table: &mut Table,
    page: &str,
    addresses: impl Fn() -> Result<Sizes<String>>,
) -> Result<()> {
    let times = OnceCell::new();
    for (clock, title) in [("wall", "wall"), ("thread", "its main thread")] {
        table.row(&format!("{page}'s first paint, {title}"), || {
            let times = once(&times, || Figures::of(node("paint.mjs").args(addresses()?)))?;
            Ok([0, 1, 2].map(|number| times.get(&format!("{clock}_{number}"))))
        })?;
    }
    Ok(())
}
