use profiler_store::{CappedSeries, Weight};

use crate::profiles::{SECOND, parse, weight};

fn counts(series: &CappedSeries) -> Vec<(&str, u64)> {
    series
        .iter()
        .map(|(name, weight)| (name, weight.count))
        .collect()
}

#[test]
fn fifty_thousand_services_make_few_series_with_an_exact_sum() {
    let mut series = CappedSeries::new("service_name", 200);
    for batch in 0..50 {
        let names: Vec<String> = (0..1000).map(|n| format!("worker-{batch}-{n}")).collect();
        series.add(&parse(&Vec::from_iter(
            names.iter().map(|name| (&**name, 3)),
        )));
    }
    assert_eq!(series.iter().count(), 200);
    assert_eq!(
        series.iter().map(|(_, weight)| weight).sum::<Weight>(),
        weight(150_000)
    );
}

#[test]
fn heaviest_newcomers_get_the_places_and_keep_them() {
    let mut series = CappedSeries::new("service_name", 3);
    series.add(&parse(&[
        ("small", 1),
        ("large", 9),
        ("other", 20),
        ("medium", 5),
    ]));
    series.add(&parse(&[("small", 100), ("medium", 1)]));
    assert_eq!(
        counts(&series),
        [("large", 9), ("medium", 6), ("other", 121)]
    );
}

#[test]
fn idle_series_gives_up_its_place_without_a_jump_in_the_remainder() {
    let mut series = CappedSeries::new("service_name", 3);
    series.add(&parse(&[("gone", 7), ("steady", 1)]));
    let mut later = parse(&[("new", 2), ("steady", 1)]);
    later.start_unix_nanos += 7200 * SECOND;
    series.add(&later);
    assert_eq!(counts(&series), [("steady", 2), ("new", 2), ("other", 0)]);
}
