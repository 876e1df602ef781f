use std::io::{Read, Write};

use fastrand::Rng;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use profiler_store::Profile;
use profiler_store::format::{Format, MAX_PPROF_BYTES, PprofError, read_pprof};

use crate::profiles::{bytes, contents, parse, random};

fn uncompressed(profile: &Profile) -> Vec<u8> {
    let mut plain = Vec::new();
    GzDecoder::new(&bytes(Format::Pprof, profile)[..])
        .read_to_end(&mut plain)
        .unwrap();
    plain
}

#[test]
fn everything_in_a_profile_survives_a_round_trip() {
    let header = |p: &Profile| (p.start_unix_nanos, p.duration_nanos, p.period_nanos, p.lost);
    for seed in 0..300 {
        let profile = random(&mut Rng::with_seed(seed));
        let read = read_pprof(&bytes(Format::Pprof, &profile)).unwrap();
        assert_eq!(contents([&read]), contents([&profile]), "seed {seed}");
        assert_eq!(header(&read), header(&profile), "seed {seed}");
        assert_eq!(
            read_pprof(&uncompressed(&profile)).unwrap(),
            read,
            "seed {seed}"
        );
    }
    let empty = Profile::default();
    assert_eq!(read_pprof(&bytes(Format::Pprof, &empty)).unwrap(), empty);
}

#[test]
fn file_that_is_cut_short_is_an_error() {
    let file = bytes(Format::Pprof, &random(&mut Rng::with_seed(1)));
    for length in 0..file.len() {
        assert!(read_pprof(&file[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn damaged_file_is_refused_or_can_be_written_in_every_format() {
    let (mut refused, mut read) = (0, 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let mut file = uncompressed(&random(&mut rng));
        let at = rng.usize(..file.len());
        file[at] = rng.u8(..);
        match read_pprof(&file) {
            Err(_) => refused += 1,
            Ok(profile) => {
                read += 1;
                Format::ALL
                    .iter()
                    .filter(|&&format| format != Format::Html)
                    // A layout is slow without optimization.
                    .filter(|&&format| format != Format::CallGraph || seed % 30 == 0)
                    .for_each(|&format| drop(bytes(format, &profile)));
            }
        }
    }
    assert!(
        refused > 100 && read > 100,
        "{refused} refused, {read} read"
    );
}

#[test]
fn file_that_inflates_without_end_is_refused() {
    let mut mebibyte = GzEncoder::new(Vec::new(), Compression::default());
    mebibyte.write_all(&vec![0; 1 << 20]).unwrap();
    let bomb = mebibyte
        .finish()
        .unwrap()
        .repeat(100 * (MAX_PPROF_BYTES >> 20));
    assert!(matches!(read_pprof(&bomb), Err(PprofError::TooLarge)));
}

#[test]
fn small_file_that_stands_for_gigabytes_is_refused() {
    let sound = bytes(Format::Pprof, &parse(&[("app;main", 1)]));
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&sound[..]), &mut plain).unwrap();
    // Empty functions, and one sample of two million frames.
    let functions = [0x2a, 0].repeat(2 << 20);
    let sample = [
        &[0x12, 0x85, 0x80, 0x80, 0x01, 0x0a, 0x80, 0x80, 0x80, 0x01][..],
        &[1; 2 << 20],
    ]
    .concat();
    for (tail, complaint) in [
        (functions, "512 MiB of memory"),
        (sample, "larger than 1 MiB"),
    ] {
        let error = read_pprof(&[&plain[..], &tail].concat()).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}
