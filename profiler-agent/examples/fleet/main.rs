//! Plays a fleet of agents to a gateway, for `cargo xtask bench fleet`.
//!
//! ```text
//! fleet URL TOKEN HOSTS RECORDING...
//! ```
//!
//! It prints `ready`. Then for each line of input, which holds a window's start in seconds, every
//! host sends that window. It answers with the samples and bytes that were sent, and the longest wait
//! for an answer in milliseconds.

mod hosts;

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use profiler::export::otlp::ExportProfilesServiceRequest as Request;
use profiler::export::{HTTP_PATH, pieces};
use profiler_store::format::read_pprof;
use profiler_store::{Batch, WINDOW_NANOS};
use prost::Message;

use hosts::Hosts;

/// Agents spread their exports over this much of each window.
const SPREAD: Duration = Duration::from_secs(5);

/// A host sends the same samples in each window, since encoding them costs more than receiving.
struct Host {
    client: ureq::Agent,
    samples: u64,
    /// Each request without its dictionary, and that in gzip. Both formats allow joining the two.
    requests: Vec<(Request, Vec<u8>)>,
}

#[derive(Default)]
struct Sent {
    bytes: usize,
    longest: Duration,
}

fn gzip(request: &Request) -> io::Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&request.encode_to_vec())?;
    gzip.finish()
}

impl Host {
    fn new(hosts: &Hosts, number: usize) -> Result<Self> {
        let batch = Batch {
            number: 0,
            range: 0..WINDOW_NANOS,
            profile: hosts.window(number),
            pieces_done: 0,
        };
        let requests = pieces(&batch).map(|mut piece| {
            let dictionary = Request {
                dictionary: piece.request.dictionary.take(),
                ..Request::default()
            };
            Ok((piece.request, gzip(&dictionary)?))
        });
        Ok(Self {
            client: ureq::Agent::config_builder().proxy(None).build().into(),
            samples: batch.profile.total().count,
            requests: requests.collect::<Result<_>>()?,
        })
    }

    fn send(&mut self, url: &str, token: &str, unix_seconds: u64) -> Result<Sent> {
        let mut sent = Sent::default();
        for (request, dictionary) in &mut self.requests {
            for resource in &mut request.resource_profiles {
                resource.scope_profiles[0].profiles[0].time_unix_nano =
                    unix_seconds * 1_000_000_000;
            }
            let body = [&gzip(request)?[..], dictionary].concat();
            let started = Instant::now();
            let post = || {
                (self.client.post(format!("{url}{HTTP_PATH}")))
                    .header("authorization", format!("Bearer {token}"))
                    .header("content-type", "application/x-protobuf")
                    .header("content-encoding", "gzip")
                    .send(&body[..])
            };
            loop {
                match post() {
                    Err(ureq::Error::StatusCode(503)) => {
                        thread::sleep(SPREAD.mul_f64(fastrand::f64()))
                    }
                    answer => break answer?.body_mut().read_to_vec().map(drop)?,
                }
            }
            sent.longest = sent.longest.max(started.elapsed());
            sent.bytes += body.len();
        }
        Ok(sent)
    }
}

/// Runs each job on a thread of its own.
fn at_once<T: Send>(
    jobs: impl Iterator<Item = impl FnOnce() -> Result<T> + Send>,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(jobs.map(|job| scope.spawn(job)));
        let results = threads.into_iter().map(|thread| thread.join().ok());
        results
            .map(|result| result.context("a thread panicked")?)
            .collect()
    })
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [url, token, count, files @ ..] = &arguments[..] else {
        bail!("usage: fleet URL TOKEN HOSTS RECORDING...");
    };
    let count: usize = count.parse()?;
    let recordings = files.iter().map(|file| Ok(read_pprof(&fs::read(file)?)?));
    let model = &Hosts::new(&recordings.collect::<Result<Vec<_>>>()?);
    let cores = thread::available_parallelism()?.get();
    let shares = at_once((0..cores).map(|first| {
        let numbers = (first..count).step_by(cores);
        move || {
            numbers
                .map(|number| Host::new(model, number))
                .collect::<Result<Vec<_>>>()
        }
    }))?;
    let mut hosts = Vec::from_iter(shares.into_iter().flatten());
    fastrand::Rng::with_seed(1).shuffle(&mut hosts);
    println!("ready");

    for line in io::stdin().lines() {
        let unix_seconds = line?.parse()?;
        let sent = at_once((0..).zip(&mut hosts).map(|(number, host)| {
            move || {
                thread::sleep(SPREAD * number / count as u32);
                host.send(url, token, unix_seconds)
            }
        }))?;
        let samples: u64 = hosts.iter().map(|host| host.samples).sum();
        let bytes: usize = sent.iter().map(|sent| sent.bytes).sum();
        let longest = sent.iter().map(|sent| sent.longest).max();
        println!(
            "{samples} {bytes} {}",
            longest.unwrap_or_default().as_millis()
        );
    }
    Ok(())
}
