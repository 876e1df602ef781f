use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use profiler_store::query::{CallTree, Shape};
use profiler_store::{
    Budget, Call, CodeKind, Module, Origin, Profile, Saved, Selection, Space, Weight,
};

use crate::profiles::{parse, random, weight};

fn tree(profiles: &[&Profile], shape: Shape) -> CallTree {
    let sources = Vec::from_iter(profiles.iter().map(|&profile| Saved::new(profile, 0..1)));
    let all = Selection::default();
    let sides = Vec::from_iter(sources.iter().map(|saved| (saved as _, &all)));
    CallTree::query(&sides, &shape, None, &Budget::default()).unwrap()
}

/// The samples of each path, with `…` where it is cut.
fn paths(tree: &CallTree) -> BTreeMap<String, u64> {
    let (functions, nodes) = (
        Vec::from_iter(tree.functions()),
        Vec::from_iter(tree.nodes()),
    );
    let mut found = BTreeMap::new();
    for (end, weight) in tree.ends() {
        let mut names = Vec::from_iter(end.is_cut.then_some("…"));
        let mut at = end.node as usize;
        while at > 0 {
            names.insert(0, &functions[nodes[at - 1].function as usize].name);
            at = nodes[at - 1].parent as usize;
        }
        *found.entry(names.join(";")).or_default() += weight.count;
    }
    found
}

fn expect(tree: &CallTree, expected: &[(&str, u64)]) {
    let expected = expected.iter().map(|&(path, count)| (path.into(), count));
    assert_eq!(paths(tree), expected.collect());
}

#[test]
fn each_shape_starts_where_it_says_and_is_pruned_at_the_other_end() {
    let profile = parse(&[("a;main;f;f;g", 4), ("a;main;g", 2), ("b;?lost;f", 1)]);
    let of = |shape| tree(&[&profile], shape);
    let (mut down, mut up) = (of(Shape::Down), of(Shape::Up));
    expect(
        &down,
        &[("main;f;f;g", 4), ("main;g", 2), ("[truncated: lost];f", 1)],
    );
    expect(
        &up,
        &[("g;f;f;main", 4), ("g;main", 2), ("f;[truncated: lost]", 1)],
    );
    expect(&of(Shape::Callees("f".into())), &[("f;f;g", 4), ("f", 1)]);
    expect(
        &of(Shape::Callers("f".into())),
        &[("f;main", 4), ("f;[truncated: lost]", 1)],
    );
    down.prune(2);
    expect(&down, &[("main;f;…", 4), ("main;…", 2), ("…", 1)]);
    up.prune(1);
    expect(&up, &[("g;…", 6), ("…", 1)]);

    let source = Saved::new(&profile, 0..1);
    let flat = down.flat((&source, &Selection::default()), &Budget::default());
    let f = down.functions().position(|function| &*function.name == "f");
    assert_eq!(flat.unwrap()[f.unwrap()], [weight(1), weight(5)]);
}

#[test]
fn two_builds_meet_in_one_tree() {
    let before = parse(&[("a;/v1/app!main;/v1/app!f_[i];/lib/libz.so.1!0x10", 1)]);
    let after = parse(&[("a;/v2/app!main;/v2/app!f;/lib/libz.so.2!0x20", 2)]);
    let both = tree(&[&before, &after], Shape::Down);
    expect(&both, &[("main;f;[unnamed in libz.so]", 3)]);
    assert_eq!((both.functions().count(), both.nodes().count()), (3, 3));
}

#[test]
fn interpreted_functions_of_one_name_differ_by_their_files() {
    let mut profile = parse(&[("a;[python]!run;[python]!run", 1)]);
    let files = ["/srv/app.py", "/venv/site-packages/flask/app.py"];
    for (location, file) in profile.locations.iter_mut().zip(files) {
        Arc::make_mut(location).frames[0].file = Some(file.into());
    }
    let tree = tree(&[&profile], Shape::Down);
    let kinds = Vec::from_iter(tree.functions().map(|function| function.kind));
    assert!(kinds.contains(&CodeKind::Own) && kinds.contains(&CodeKind::Library));
}

#[test]
fn every_sample_is_located_and_survives_pruning() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let profile = random(&mut rng);
        let mut tree = tree(&[&profile], Shape::Down);
        let mut sums = vec![Weight::default(); tree.ends().count()];
        for (sample, end) in profile.samples.iter().zip(tree.locate(&profile)) {
            sums[end] += sample.weight;
        }
        assert!(
            tree.ends().map(|(_, weight)| weight).eq(&sums),
            "seed {seed}"
        );

        let limit = rng.usize(..=tree.nodes().count());
        tree.prune(limit);
        assert_eq!(tree.nodes().count(), limit, "seed {seed}");
        let total: Weight = tree.ends().map(|(_, weight)| *weight).sum();
        assert_eq!(total, profile.total(), "seed {seed}");
    }
}

#[test]
fn code_is_told_by_its_module_file_or_package() {
    use CodeKind::{Kernel, Library, Own, Runtime};
    for (path, name, file, expected) in [
        ("/usr/lib/postgresql/15/bin/postgres", "main", "", Own),
        ("/usr/lib/x86_64-linux-gnu/libc.so.6", "read", "", Library),
        (
            "/srv/app",
            "std::sort",
            "/usr/include/c++/12/bits/stl_algo.h",
            Library,
        ),
        (
            "/srv/app",
            "runtime.mallocgc",
            "/usr/local/go/src/runtime/malloc.go",
            Runtime,
        ),
        ("[kernel]", "runtime.x", "", Kernel),
        (
            "/usr/lib/libpython3.12.so.1.0",
            "PyObject_Call",
            "",
            Runtime,
        ),
        ("/usr/bin/python3.11", "main", "", Runtime),
        (
            "/usr/lib/jvm/lib/server/libjvm.so",
            "JavaCalls::call",
            "",
            Runtime,
        ),
        ("/usr/bin/node", "uv_run", "", Runtime),
        ("/usr/bin/node_exporter", "main.main", "", Own),
        ("/venv/site-packages/numpy/_core.so", "add", "", Library),
        ("[python]", "handle", "/srv/app.py", Own),
        (
            "[python]",
            "dumps",
            "/usr/lib/python3.11/json/__init__.py",
            Library,
        ),
        (
            "[python]",
            "_find_and_load",
            "<frozen importlib._bootstrap>",
            Library,
        ),
        ("[java]", "com.shop.Cart.add", "Cart.java", Own),
        ("[java]", "java.util.HashMap.get", "HashMap.java", Library),
        ("[javascript]", "route", "/srv/index.js", Own),
        (
            "[javascript]",
            "next",
            "/srv/node_modules/express/router.js",
            Library,
        ),
        ("[javascript]", "emit", "node:events", Library),
    ] {
        let call = Call {
            name: name.into(),
            module: Arc::new(Module {
                path: path.into(),
                build_id: None,
            }),
            space: if path == "[kernel]" {
                Space::Kernel
            } else {
                Space::User
            },
            origin: Origin::Physical,
        };
        assert_eq!(CodeKind::of(&call, Some(file)), expected, "{path} {name}");
    }
}
