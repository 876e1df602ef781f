use fastrand::Rng;
use profiler_store::Selector;

use crate::profiles::labels;

#[test]
fn selectors_match_as_in_prometheus() {
    let labels = labels(&[
        ("service_name", "api"),
        ("thread", "gc é\n\"1\""),
        ("k8s.app", "x"),
    ]);
    for (selector, expected) in [
        ("", true),
        (" { } ", true),
        (r#"{service_name="api"}"#, true),
        (r#"service_name = 'api' , pod = "","#, true),
        (r#"{service_name="ap"}"#, false),
        (r#"{service_name!="api"}"#, false),
        (r#"{service_name=~"ap"}"#, false),
        (r#"{service_name=~"a|pi"}"#, false),
        (r#"{service_name=~"db|api",}"#, true),
        (r#"{service_name=~"(?i)API"}"#, true),
        (r#"{service_name=~`\w+`}"#, true),
        (r#"{service_name="api", thread!~"gc.*"}"#, false),
        (r#"{pod!~".+"}"#, true),
        (r#"{thread="gc \u00e9\n\"1\""}"#, true),
        (r#"{thread="gc\040\xc3\xa9\012\x221\x22"}"#, true),
        (r#"{"k8s.app"="x"}"#, true),
    ] {
        let parsed: Selector = selector.parse().unwrap();
        assert_eq!(parsed.matches(&labels), expected, "{selector}");
    }
}

#[test]
fn mistakes_are_named_with_their_column() {
    for (selector, column, problem) in [
        ("{a=b}", 4, "expected a value in quotes"),
        ("api", 4, "expected `=`"),
        (r#"{a="é" b="c"}"#, 8, "expected `,` or `}`"),
        (r#"{a="b""#, 7, "expected `,` or `}`"),
        (r#"{a="b}"#, 4, "does not end"),
        (r#"{a="b"} x"#, 9, "expected the end"),
        (r#"{1a="b"}"#, 2, "expected a label name"),
        ("{,}", 2, "expected a label name"),
        (r#"{a=~"\d"}"#, 6, "bad escape"),
        (r#"{a="\xff"}"#, 4, "not UTF-8"),
        (r#"{a=~ "x)|(y"}"#, 6, "bad regular expression"),
        (r#"{a=~"(x{999}){999}"}"#, 5, "size limit"),
        (&"a='b',".repeat(65), 385, "more than 64"),
    ] {
        let error = selector.parse::<Selector>().unwrap_err();
        assert_eq!(error.column, column, "{selector}: {error}");
        assert!(error.problem.contains(problem), "{selector}: {error}");
    }
}

#[test]
fn any_text_parses_or_fails_at_a_place_within_it() {
    let pieces = [
        "{", "}", "a", "=", "!", "~", "\"", "'", "`", "\\", "x", "u", "7", "é", ",", " ",
    ];
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let tail = (0..rng.usize(..10)).map(|_| pieces[rng.usize(..pieces.len())]);
        let text: String = [["", "{a=~\""][seed as usize % 2]]
            .into_iter()
            .chain(tail)
            .collect();
        if let Err(error) = text.parse::<Selector>() {
            assert!(
                (1..=text.chars().count() + 1).contains(&error.column),
                "{text}"
            );
        }
    }
}
