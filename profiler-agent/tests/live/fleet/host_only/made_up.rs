//! Windows of made-up hosts, with every kind of frame, stack and label.

use std::sync::Arc;

use fastrand::Rng;
use profiler_store::{
    Frame, Labels, Location, Module, Origin, Profile, ProfileType, Sample, Space, WINDOW_NANOS,
    Weight,
};

/// It would end a string of SQL, or a parameter, that was not escaped.
pub const AWKWARD: &str = "it's \\ a\t\"{p1:String}\" `é`\n') OR 1 --";

fn location(path: &str, address: u64, calls: &[(&str, Origin)]) -> Arc<Location> {
    let is_kernel = path == "[kernel]";
    let frames = calls.iter().map(|&(function, origin)| Frame {
        function: function.into(),
        file: (!is_kernel).then(|| "src/shop.c".into()),
        line: address as u32 % 97,
        start_line: 3,
        origin,
    });
    Arc::new(Location {
        space: if is_kernel {
            Space::Kernel
        } else {
            Space::User
        },
        module: Arc::new(Module {
            path: path.into(),
            build_id: (!is_kernel).then(|| format!("{:040x}", path.len()).into()),
        }),
        address,
        frames: frames.collect(),
    })
}

/// The samples depend on nothing but the arguments.
pub fn window(of: &ProfileType, start_unix_nanos: i64, host: &str, seed: u64) -> Profile {
    use Origin::{Inlined, Physical, Restored};
    let locations = vec![
        location("/bin/shop", 0x100, &[("main", Physical)]),
        location("/bin/shop", 0x200, &[("parse", Physical)]),
        location("/bin/shop", 0x208, &[("parse", Physical)]),
        location(
            "/bin/shop",
            0x300,
            &[("hash", Inlined), ("serve", Physical)],
        ),
        location("/bin/shop", 0x400, &[("forward", Restored)]),
        location("/bin/shop", 0x500, &[(AWKWARD, Physical)]),
        location("/lib/libc.so.6", 0x600, &[("malloc", Physical)]),
        location("/lib/libz.so.1", 0x700, &[]),
        location("[kernel]", 0, &[("do_syscall_64", Physical)]),
    ];
    let label_sets = [("api", "1"), ("api", "2"), (AWKWARD, "")].map(|(service, version)| {
        let pod = format!("pod-{host}{version}");
        let pairs = [
            ("host", host),
            ("pod", &pod),
            ("service_name", service),
            ("process", "shop"),
            ("version", version),
        ];
        let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        Arc::new(Labels::from_iter(
            pairs.map(|(name, value)| (name.into(), value.into())),
        ))
    });
    let mut rng = Rng::with_seed(seed);
    let mut sample = || {
        let count = rng.u64(1..9);
        let mut stack = Vec::from_iter((0..rng.usize(..3)).map(|_| rng.u32(1..9)));
        let truncated = (rng.u8(..8) == 0).then(|| "no rule".into());
        stack.extend(truncated.is_none().then_some(0));
        Sample {
            labels: rng.u32(..3),
            stack,
            truncated,
            weight: Weight {
                count,
                nanos: count * 50_000_000 + rng.u64(..3_000_000),
            },
        }
    };
    let lost = u64::from(seed.is_multiple_of(11));
    Profile {
        profile_type: of.clone(),
        start_unix_nanos,
        duration_nanos: WINDOW_NANOS as u64,
        period_nanos: 50_000_000,
        locations,
        label_sets: label_sets.into(),
        samples: (0..12).map(|_| sample()).collect(),
        lost: Weight {
            count: lost,
            nanos: lost * 50_000_000,
        },
        ticks: Vec::new(),
    }
}
