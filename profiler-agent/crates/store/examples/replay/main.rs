//! The parts of `cargo xtask bench` that need the store itself. They print `NAME NUMBER` lines.
//!
//! ```text
//! replay write FOLDER START END RAW.parquet RECORDING.pb.gz...
//! replay query FOLDER START END
//! replay backlog FOLDER START END PROFILE.pb.gz
//! replay profile PROFILE.pb.gz STACKS RECORDING.pb.gz...
//! replay firefox PROFILE.pb.gz
//! ```
//!
//! Times are in seconds since the epoch.

mod files;
mod host;

use std::error::Error;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use parquet::basic::Encoding;
use parquet::data_type::Int64Type;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use profiler_store::format::read_pprof;
use profiler_store::query::{Grouping, Timeline};
use profiler_store::{
    Budget, HotFunctions, Limits, Profile, ProfileType, Selection, Source, Stacks, Store,
    WINDOW_NANOS, label,
};
use rustix::time::{ClockId, clock_gettime};

use host::{CORES, Host, Raw};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SECOND: i64 = 1_000_000_000;
const ROUNDS: usize = 5;
const WINDOWS_A_ROW_GROUP: usize = 30;

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words[..] {
        [task, path, stacks, recordings @ ..] if task == "profile" => {
            files::write_profile(path, stacks.parse()?, host(recordings)?)
        }
        [task, path] if task == "firefox" => files::time_firefox(read(path)?),
        [task, folder, start, end, rest @ ..] => on_store(task, folder, [start, end], rest),
        _ => Err("see the top of this program's source for its arguments".into()),
    }
}

fn on_store(task: &str, folder: &str, [start, end]: [&str; 2], rest: &[String]) -> Result<()> {
    let range = start.parse::<i64>()? * SECOND..end.parse::<i64>()? * SECOND;
    let limits = Limits {
        age: Duration::from_secs(14 * 86_400),
        // So that nothing is coarsened, whatever the day turns out to take.
        disk_bytes: u64::MAX,
        memory_bytes: u64::MAX,
        head_bytes: Limits::head_bytes_for(CORES),
    };
    let store = Store::open(Path::new(folder), limits, range.end)?;
    match (task, rest) {
        ("write", [raw, recordings @ ..]) => write(store, range, raw, recordings),
        ("query", []) => query(&store, range),
        ("backlog", [path]) => files::leave_backlog(store, range, read(path)?),
        _ => Err(format!("unknown task {task}").into()),
    }
}

fn read(path: &str) -> Result<Profile> {
    Ok(read_pprof(&fs::read(path)?)?)
}

fn host(recordings: &[String]) -> Result<Host> {
    let recordings = recordings.iter().map(|path| read(path));
    Ok(Host::new(recordings.collect::<Result<_>>()?))
}

/// The CPU time of `work`. It has one thread and waits for nothing but the disk.
fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let start = now();
    (work(), now() - start)
}

fn write(mut store: Store, range: Range<i64>, raw_path: &str, recordings: &[String]) -> Result<()> {
    let mut host = host(recordings)?;
    let (samples, stacks) = host.recorded();
    println!("recorded_samples {samples}\nrecorded_stacks {stacks}");
    let mut raw_file = raw_file(raw_path)?;

    let starts: Vec<i64> = range.step_by(WINDOW_NANOS as usize).collect();
    let (mut times, mut samples, mut memory) = (Vec::new(), 0, 0);
    for starts in starts.chunks(WINDOWS_A_ROW_GROUP) {
        let (mut raw, mut seconds) = (Vec::new(), Vec::new());
        for &start in starts {
            let profile = host.window(start, &mut raw);
            seconds.resize(raw.len(), start / SECOND);
            let (appended, time) = timed(|| store.append(&ProfileType::CPU, &profile));
            appended?;
            times.push(time);
            memory = store.status().memory_bytes.max(memory);
        }
        samples += raw.len();
        write_raw(&mut raw_file, seconds, &raw)?;
    }
    raw_file.close()?;

    let status = store.status();
    if let Some(problem) = status.problem {
        return Err(problem.into());
    }
    let seconds = |times: &[Duration]| times.iter().sum::<Duration>().as_secs_f64();
    println!("samples {samples}");
    println!("disk_bytes {}", status.disk_bytes);
    println!("written_bytes {}", status.written_bytes);
    println!("blocks {}", status.blocks);
    println!("head_bytes {memory}");
    println!("append_seconds {}", seconds(&times));
    println!(
        "append_tenth_seconds {}",
        seconds(&times[..times.len() / 10])
    );
    Ok(())
}

fn raw_file(path: &str) -> Result<SerializedFileWriter<File>> {
    let columns =
        ["time", "service", "stack", "nanos"].map(|name| format!("required int64 {name};"));
    let schema = parse_message_type(&format!("message raw {{ {} }}", columns.concat()))?;
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_BINARY_PACKED);
    Ok(SerializedFileWriter::new(
        File::create(path)?,
        schema.into(),
        properties.build().into(),
    )?)
}

fn write_raw(file: &mut SerializedFileWriter<File>, seconds: Vec<i64>, raw: &[Raw]) -> Result<()> {
    let values = |field: fn(&Raw) -> i64| raw.iter().map(field).collect();
    let mut group = file.next_row_group()?;
    for values in [
        seconds,
        values(|r| r.service),
        values(|r| r.stack),
        values(|r| r.nanos),
    ] {
        let mut column = group.next_column()?.ok_or("the schema lacks a column")?;
        column
            .typed::<Int64Type>()
            .write_batch(&values, None, None)?;
        column.close()?;
    }
    Ok(group.close().map(drop)?)
}

fn query(store: &Store, range: Range<i64>) -> Result<()> {
    let selection = Selection {
        range,
        ..Selection::default()
    };
    let (by, budget) = ([label::SERVICE_NAME, label::PROCESS], Budget::default());
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        let (found, time) = timed(|| {
            let hottest = store.snapshot().hottest(&selection, &by, 20, &budget)?;
            Result::Ok((Stacks::new(&hottest.profile, &by), hottest.count))
        });
        let (listed, count) = found?;
        times.push(time);
        if round == 0 {
            println!("stacks {count}");
            println!(
                "listed_nanos {}",
                listed.stacks.iter().map(|s| s.weight.nanos).sum::<u64>()
            );
        }
    }
    times.sort();
    println!("stacks_seconds {}", times[ROUNDS / 2].as_secs_f64());

    let snapshot = store.snapshot();
    let (found, time) =
        timed(|| HotFunctions::query(&snapshot, &selection, Grouping::Function, 20, &budget));
    found?;
    println!("functions_seconds {}", time.as_secs_f64());
    let (found, time) = timed(|| Timeline::query(&snapshot, &selection, None, &by[..1], &budget));
    found?;
    println!("series_seconds {}", time.as_secs_f64());
    Ok(())
}
