//! A selection's labels and functions, as conditions in SQL. Its texts are bound, never spliced.

use profiler_store::format::truncation_reason;
use profiler_store::{Selector, StackFilter};

use super::database::Parameters;
use super::rows::Days;

/// Conditions on a row of `series`.
pub fn of_series(selector: &Selector, parameters: &mut Parameters) -> Vec<String> {
    let conditions = selector.conditions().map(|condition| {
        let value = format!("labels[{}]", parameters.text(condition.label));
        let pattern = parameters.text(condition.pattern);
        let not = if condition.negated { "NOT " } else { "" };
        match condition.is_regex {
            true => format!("{not}match({value}, {pattern})"),
            false => format!("{not}({value} = {pattern})"),
        }
    });
    conditions.collect()
}

/// The condition on the ID in `stack`.
pub fn of_stack(filter: &StackFilter, days: &Days, parameters: &mut Parameters) -> String {
    let passes = |test: String| {
        format!(
            "arrayExists(at -> at IN (
                SELECT id FROM locations WHERE {days} AND arrayExists(name -> {test}, functions)
            ), locations)"
        )
    };
    let mut marks = Vec::new();
    for (not, pattern) in [("", &filter.focus), ("NOT ", &filter.ignore)] {
        if let Some(pattern) = pattern {
            // In ClickHouse, a dot matches a line break unless it is told not to.
            let pattern = parameters.text(&format!("(?-s){}", pattern.as_str()));
            marks.push(not.to_owned() + &passes(format!("match(name, {pattern})")));
        }
    }
    if let Some(function) = &filter.function {
        marks.push(passes(format!("name = {}", parameters.text(function))));
    }
    let mut conditions = vec!["1".to_owned()];
    if !marks.is_empty() {
        let marks = marks.join(" AND ");
        conditions.push(format!(
            "stack IN (SELECT id FROM stacks WHERE {days} GROUP BY id HAVING argMax({marks}, revision))"
        ));
    }
    if !filter.root.is_empty() {
        let stacks = beginning_with(&filter.root, days, parameters);
        conditions.push(format!("stack IN ({stacks})"));
    }
    conditions.join(" AND ")
}

/// Selects the stacks that begin with `names`, of which the first may be a truncation's.
fn beginning_with(names: &[String], days: &Days, parameters: &mut Parameters) -> String {
    let reason = truncation_reason(&names[0]);
    let calls = &names[usize::from(reason.is_some())..];
    let reason = parameters.text(reason.unwrap_or_default());
    let stacks = format!("FROM stacks WHERE {days} AND truncated = {reason}");
    if calls.is_empty() {
        return format!("SELECT id {stacks}");
    }
    let (depth, calls) = (calls.len(), parameters.texts(calls));
    format!(
        "SELECT id FROM (
            SELECT id, arraySlice(arrayReverse(argMax(locations, revision)), 1, {depth}) AS outer_ones
            {stacks} GROUP BY id
        ) AS beginnings
        ARRAY JOIN outer_ones AS location, arrayEnumerate(outer_ones) AS depth
        ANY LEFT JOIN (
            SELECT id AS found, arrayReverse(functions) AS names FROM locations
            WHERE {days} AND hasAny(functions, {calls})
        ) AS named ON location = found
        GROUP BY id
        HAVING arraySlice(arrayFlatten(arrayMap(
            pair -> if(empty(pair.2), [''], pair.2), arraySort(groupArray((depth, names)))
        )), 1, {depth}) = {calls}"
    )
}
