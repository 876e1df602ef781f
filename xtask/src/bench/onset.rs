//! How soon each profiler has a whole stack, and how much time its interrupts take from a program.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::floor::Floor;
use super::profilers::{Profiler, Session, Tools};
use super::quality::is_rooted;
use super::table::spread;
use super::workloads::{Workload, compile};
use crate::command::CommandExt;
use crate::folded::Stack;

/// As in `clock.c`, which needs four seconds.
const TICK_MILLIS: f64 = 2.0;
const DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Way {
    Alone,
    Floor,
    Under(Profiler),
}

#[derive(Default)]
struct Figures {
    first_stack_millis: Vec<f64>,
    stolen_percent: Vec<f64>,
    bpf_micros: Vec<f64>,
}

pub fn report(tools: Tools, profilers: &[Profiler], frequency: u32, rounds: u32) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let clock = compile("clock", include_str!("clock.c"), folder.path())?;
    let native = profilers.iter().filter(|it| it.can_profile(Workload::Xz));
    let ways = [Way::Alone, Way::Floor].into_iter();
    let ways = ways.chain(native.copied().map(Way::Under));
    let mut rows = Vec::from_iter(ways.map(|way| (way, Figures::default())));
    for round in 1..=rounds {
        for (way, figures) in &mut rows {
            eprintln!("round {round}: the clock under {}", way.title());
            way.run(tools, &clock, frequency, figures)?;
        }
    }
    let mut text = format!(
        "\nA small C program, at {frequency} Hz.\n\n\
         | profiler | first whole stack, ms | time in interrupts, % | BPF a sample, µs |\n\
         |---|--:|--:|--:|\n"
    );
    for (way, figures) in rows {
        text += &format!(
            "| {} | {} | {} | {} |\n",
            way.title(),
            spread(figures.first_stack_millis, 0),
            spread(figures.stolen_percent, 2),
            spread(figures.bpf_micros, 1),
        );
    }
    Ok(text)
}

impl Way {
    fn title(self) -> String {
        match self {
            Self::Alone => "none".into(),
            Self::Floor => "an empty BPF program".into(),
            Self::Under(profiler) => profiler.to_string(),
        }
    }

    fn run(self, tools: Tools, clock: &Path, frequency: u32, figures: &mut Figures) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut running = Command::new(clock).stdout(Stdio::piped()).start()?;
        // Until it has its handler, the signal would be lost.
        std::thread::sleep(Duration::from_millis(200));
        let floor = matches!(self, Self::Floor).then(|| Floor::start(frequency));
        let floor = floor.transpose()?;
        if let Self::Under(profiler) = self {
            let run = profiler.profile(&Session {
                tools,
                folder: folder.path(),
                pid: running.id(),
                frequency,
                duration: DURATION,
            })?;
            (figures.first_stack_millis).extend(first_whole_millis(&run.stacks));
            figures.bpf_micros.extend(run.bpf_micros());
        } else {
            kill(Pid::from_raw(running.id().cast_signed()), Signal::SIGURG)?;
        }
        let mut line = String::new();
        BufReader::new(running.stdout.take().expect("it is piped")).read_line(&mut line)?;
        (figures.stolen_percent).push(line.trim().parse::<f64>()? / 1e4);
        if let Some(floor) = floor {
            figures.bpf_micros.push(floor.micros_a_sample()?);
        }
        Ok(())
    }
}

/// To the end of the earliest tick that a whole stack shows.
fn first_whole_millis(stacks: &[Stack]) -> Option<f64> {
    let whole = stacks.iter().filter(|stack| is_rooted(&stack.frames));
    let ticks = (whole.flat_map(|stack| &stack.frames))
        .filter_map(|frame| frame.strip_prefix("tick_")?.get(..3)?.parse::<u32>().ok());
    Some(f64::from(ticks.min()? + 1) * TICK_MILLIS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_stack_is_not_the_first_whole_one() -> Result<()> {
        let text = "tick_002;spin 1\n__libc_start_main;main;tick_040;spin 1\n\
                    __libc_start_main;main;tick_011;spin 1";
        assert_eq!(first_whole_millis(&crate::folded::parse(text)?), Some(24.0));
        Ok(())
    }
}
