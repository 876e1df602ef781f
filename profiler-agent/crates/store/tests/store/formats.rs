use std::path::Path;

use fastrand::Rng;
use profiler_store::Profile;
use profiler_store::format::{Format, printable};

use crate::profiles::{HOSTILE_NAMES, parse, random, text};

#[test]
fn formats_are_found_by_name_and_by_extension() {
    for format in Format::ALL {
        assert_eq!(format.to_string().parse::<Format>().unwrap(), format);
    }
    let error = "png".parse::<Format>().unwrap_err().to_string();
    assert!(error.contains("folded, pprof, svg, table"), "{error}");
    for (path, format) in [
        ("out/cpu.pb.gz", Some(Format::Pprof)),
        ("cpu.pb.gz.txt", Some(Format::Folded)),
        ("FLAME.SVG", Some(Format::Svg)),
        ("cpu.callgraph.svg", Some(Format::CallGraph)),
        ("out/callgraph.svg", Some(Format::CallGraph)),
        ("callgrind.out.42", Some(Format::Callgrind)),
        ("cpu.gz", None),
        ("svg", None),
    ] {
        assert_eq!(Format::from_path(Path::new(path)), format, "{path}");
    }
}

#[test]
fn folded_stacks_are_marked_merged_and_sorted() {
    let profile = parse(&[
        ("app;main;work;step_[i]", 3),
        ("app;?no rule;/usr/lib/libz.so.1!0x1a2b", 1),
        ("app;main;hop_[t];write;[kernel]!vfs_write;[kernel]!0x0", 2),
        ("app;main;work;step_[i]", 4),
        ("worker 12", 5),
    ]);
    assert_eq!(
        text(Format::Folded, &profile),
        "app;[truncated: no rule];libz.so.1+0x1a2b 1\n\
         app;main;hop_[t];write;vfs_write_[k];[kernel]_[k] 2\n\
         app;main;work;step_[i] 7\n\
         worker_12 5\n"
    );
}

#[test]
fn hostile_names_leave_folded_stacks_their_depths_and_counts() {
    for seed in 0..200 {
        let profile = random(&mut Rng::with_seed(seed));
        let (mut count, mut frames) = (0, 0);
        for line in text(Format::Folded, &profile).lines() {
            assert!(!line.contains(char::is_control), "seed {seed}: {line:?}");
            let (stack, samples) = line.rsplit_once(' ').unwrap();
            let samples: u64 = samples.parse().unwrap();
            count += samples;
            frames += samples * stack.split(';').count() as u64;
        }
        let expected = profile.samples.iter().map(|sample| {
            let locations = sample
                .stack
                .iter()
                .map(|&at| &profile.locations[at as usize]);
            let calls: usize = locations.map(|at| at.frames.len().max(1)).sum();
            sample.weight.count * (1 + sample.truncated.iter().count() + calls) as u64
        });
        assert_eq!(
            (count, frames),
            (profile.total().count, expected.sum()),
            "seed {seed}"
        );
    }
}

/// The class, title, x and width of each frame.
fn bars(svg: &str) -> Vec<[String; 4]> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let scripts = document
        .descendants()
        .filter(|node| node.has_tag_name("script"));
    assert_eq!(scripts.count(), 1);
    let frames = document
        .descendants()
        .find(|node| node.attribute("id") == Some("frames"));
    let bars = frames
        .unwrap()
        .children()
        .filter(|node| node.is_element())
        .map(|bar| {
            let title = bar.first_child().unwrap().text();
            [
                bar.attribute("class"),
                title,
                bar.attribute("x"),
                bar.attribute("width"),
            ]
            .map(|text| text.unwrap().to_owned())
        });
    bars.collect()
}

#[test]
fn flame_graph_gives_each_frame_its_share_and_kind() {
    let profile = parse(&[
        ("app;main;a_[i]", 3),
        ("app;main;[kernel]!b", 1),
        ("app;?deep", 4),
    ]);
    let mut bars = bars(&text(Format::Svg, &profile));
    bars.sort();
    assert_eq!(
        bars,
        [
            [
                "inlined",
                "a_[i] (3 samples, 0.030 s, 37.50%)",
                "50.00000%",
                "37.50000%"
            ],
            [
                "kernel",
                "b_[k] (1 samples, 0.010 s, 12.50%)",
                "87.50000%",
                "12.50000%"
            ],
            [
                "process",
                "app (8 samples, 0.080 s, 100.00%)",
                "0.00000%",
                "100.00000%"
            ],
            [
                "program",
                "main (4 samples, 0.040 s, 50.00%)",
                "50.00000%",
                "50.00000%"
            ],
            [
                "truncated",
                "[truncated: deep] (4 samples, 0.040 s, 50.00%)",
                "0.00000%",
                "50.00000%"
            ],
        ]
    );
}

#[test]
fn hostile_names_stay_text_in_a_flame_graph() {
    let profiles = (0..100).map(|seed| random(&mut Rng::with_seed(seed)));
    let bars: Vec<_> = profiles
        .flat_map(|profile| bars(&text(Format::Svg, &profile)))
        .collect();
    for name in HOSTILE_NAMES {
        let found = bars
            .iter()
            .any(|[_, title, ..]| title.starts_with(&*printable(name)));
        assert!(found, "{name:?}");
    }
}

#[test]
fn hostile_names_cannot_steer_a_terminal() {
    for seed in 0..200 {
        let table = text(Format::Table, &random(&mut Rng::with_seed(seed)));
        let steers = |c: char| (c.is_control() && c != '\n') || "\u{202e}\u{2066}".contains(c);
        assert!(!table.contains(steers), "seed {seed}: {table:?}");
        assert!(!table.contains("\nlines"), "seed {seed}: {table}");
    }
}

#[test]
fn table_gives_inlined_functions_their_own_rows() {
    let profile = parse(&[("app;main;step_[i]", 3), ("app;main", 1)]);
    assert_eq!(
        text(Format::Table, &profile).lines().collect::<Vec<_>>(),
        [
            "  SELF   TOTAL  SELF TIME  MODULE  FUNCTION",
            " 75.0%   75.0%     0.030s  app     step (inlined)",
            " 25.0%  100.0%     0.010s  app     main",
        ]
    );
}

#[test]
fn table_leads_with_own_code_when_the_loader_dominates() {
    let profile = parse(&[
        ("app;/lib64/ld-linux-x86-64.so.2!_dl_relocate", 90),
        (
            "app;main;greet;/usr/lib/libc.so.6!puts;[kernel]!tty_write",
            7,
        ),
        ("app;main;count", 3),
    ]);
    let table = text(Format::Table, &profile);
    let functions = table.lines().filter(|line| line.contains('%'));
    let functions: Vec<_> = functions
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    assert_eq!(
        functions[..3],
        ["greet", "count", "_dl_relocate"],
        "{table}"
    );
}

#[test]
fn empty_profile_is_valid_in_every_format() {
    let empty = Profile::default();
    assert_eq!(text(Format::Folded, &empty), "");
    assert_eq!(text(Format::Table, &empty), "No samples.\n");
    assert!(bars(&text(Format::Svg, &empty)).is_empty());
}
