//! Tables of times by the size of the input, printed as Markdown while they are measured.

use anyhow::{Context, Result};

use super::clock::median;

/// Small, large, and ten times that.
pub type Sizes<T> = [T; 3];

/// Does `work` for each size.
pub fn each<T, U>(sizes: &Sizes<T>, mut work: impl FnMut(&T) -> Result<U>) -> Result<Sizes<U>> {
    Ok([work(&sizes[0])?, work(&sizes[1])?, work(&sizes[2])?])
}

pub struct Filter(pub Vec<String>);

impl Filter {
    pub fn wants(&self, table: &str, row: &str) -> bool {
        let is_in_either = |text: &String| table.contains(text) || row.contains(text);
        self.0.is_empty() || self.0.iter().any(is_in_either)
    }
}

/// Its heading comes with its first row.
pub struct Table<'a> {
    filter: &'a Filter,
    name: &'static str,
    /// What each column of times is for.
    sizes: Option<Sizes<String>>,
}

impl<'a> Table<'a> {
    pub fn new(filter: &'a Filter, name: &'static str, sizes: Sizes<String>) -> Self {
        let sizes = Some(sizes);
        Self {
            filter,
            name,
            sizes,
        }
    }

    /// Prints the milliseconds that `measure` gives, unless the filter leaves the row out.
    pub fn row(&mut self, name: &str, measure: impl FnOnce() -> Result<Sizes<f64>>) -> Result<()> {
        self.print(name, || {
            let times = measure()?;
            let cells = times.map(figure).join(" | ");
            Ok(format!("{cells} | {:.1}", times[2] / times[1]))
        })
    }

    /// A row for what has no input.
    pub fn fixed(&mut self, name: &str, round: impl FnMut() -> Result<f64>) -> Result<()> {
        self.print(name, || Ok(format!("{} | | |", figure(median(round)?))))
    }

    /// A row of the medians of `round`, on each of the inputs.
    pub fn medians<'i, T: 'i>(
        &mut self,
        name: &str,
        inputs: impl FnOnce() -> Result<&'i Sizes<T>>,
        round: impl Fn(&T) -> Result<f64>,
    ) -> Result<()> {
        self.row(name, || each(inputs()?, |input| median(|| round(input))))
    }

    fn print(&mut self, name: &str, cells: impl FnOnce() -> Result<String>) -> Result<()> {
        if !self.filter.wants(self.name, name) {
            return Ok(());
        }
        let cells = cells().with_context(|| format!("cannot time {name}"))?;
        if let Some(sizes) = self.sizes.take() {
            println!("\n| {}, ms | {} | growth |", self.name, sizes.join(" | "));
            println!("|---|--:|--:|--:|--:|");
        }
        println!("| {name} | {cells} |");
        Ok(())
    }
}

pub fn figure(millis: f64) -> String {
    format!("{millis:.*}", usize::from(millis < 9.95))
}
