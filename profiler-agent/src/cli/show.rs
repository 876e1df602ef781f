//! Answers as text for people, and as JSON for programs.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use profiler_store::format::{origin_suffix, printable, truncation_frame};
use profiler_store::{Call, Weight, label};
use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

use super::time::show_time;
use crate::api;

/// With the field names of the .proto file, all fields present, and numbers as numbers.
pub fn json<M: Message + Name>(answer: &M) -> Result<Vec<u8>> {
    let descriptor = DescriptorPool::decode(api::DESCRIPTORS)?.get_message_by_name(&M::full_name());
    let descriptor = descriptor.context("the answer has no descriptor")?;
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let mut serializer = serde_json::Serializer::pretty(Vec::new());
    DynamicMessage::decode(descriptor, &answer.encode_to_vec()[..])?
        .serialize_with_options(&mut serializer, &options)?;
    let mut bytes = serializer.into_inner();
    bytes.push(b'\n');
    Ok(bytes)
}

pub fn ends(coverage: &api::Coverage) -> [i64; 2] {
    [coverage.start, coverage.end].map(|time| api::unix_nanos(time.unwrap_or_default()))
}

pub fn show_range(coverage: &api::Coverage) -> String {
    let [start, end] = ends(coverage).map(show_time);
    format!("{start} to {end}")
}

pub fn write_coverage(
    coverage: Option<&api::Coverage>,
    total: Option<api::Weight>,
    out: &mut impl Write,
) -> io::Result<()> {
    let of = api::Coverage::type_of(coverage);
    let (coverage, total) = (
        coverage.cloned().unwrap_or_default(),
        api::Weight::to_store(total),
    );
    let [start, end] = ends(&coverage);
    let observed = api::nanos(coverage.observed.unwrap_or_default()) as f64 / 1e9;
    let span = end.saturating_sub(start) as f64 / 1e9;
    // Some files state no time.
    let is_timeless = observed == 0.0 && total.count > 0;
    if !is_timeless {
        write!(out, "{}, ", show_range(&coverage))?;
        if span - observed < 1.0 {
            writeln!(out, "all of it observed")?;
        } else {
            let rounded = humantime::format_duration(Duration::from_secs(observed.round() as u64));
            writeln!(
                out,
                "{rounded} of it observed: the rest is unknown, not idle"
            )?;
        }
    }
    if total.count > 0 {
        write!(out, "{}", of.describe_with_samples(total))?;
        if !is_timeless {
            let rate = total.nanos as f64 / of.scale().size / observed;
            write!(out, ", {rate:.2} {}", of.rate_name())?;
        }
        let percent = |part| 100.0 - 100.0 * api::Weight::to_store(part).share_of(total);
        let (whole, named) = (percent(coverage.truncated), percent(coverage.unnamed));
        writeln!(out, "; stacks {whole:.1}% whole, {named:.1}% fully named")?;
    }
    let lost = api::Weight::to_store(coverage.lost);
    if !lost.is_zero() {
        write!(out, "{} {}", lost.count, of.counted_when_lost())?;
        if of.counts_samples() {
            write!(out, " ({})", of.scale().amount(lost))?;
        }
        writeln!(out, " were lost")?;
    }
    match coverage.damaged_blocks {
        0 => Ok(()),
        count => writeln!(
            out,
            "Damaged blocks left out: {count}. The agent's log names them"
        ),
    }
}

fn call_name(frame: api::Frame) -> String {
    let call = Call::from(frame);
    format!(
        "{}{}",
        printable(&call.name),
        origin_suffix(call.space, call.origin)
    )
}

pub fn write_more(count: u64, listed: usize, out: &mut impl Write) -> io::Result<()> {
    match count.saturating_sub(listed as u64) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more"),
    }
}

pub fn write_stacks(response: api::HotStacksResponse, out: &mut impl Write) -> io::Result<()> {
    let listed = response.stacks.len();
    if listed == 0 {
        return writeln!(out, "No samples.");
    }
    let scale = api::Coverage::type_of(response.coverage.as_ref()).scale();
    for stack in response.stacks {
        let amount = scale.cell(api::Weight::to_store(stack.weight));
        write!(out, "{:5.1}%  {amount}", 100.0 * stack.share)?;
        if let Some(process) = stack.labels.get(label::PROCESS) {
            write!(out, "  {}", printable(process))?;
        }
        if let Some(service) = stack.labels.get(label::SERVICE_NAME) {
            write!(out, " (service {})", printable(service))?;
        }
        writeln!(out)?;
        for frame in stack.frames {
            writeln!(out, "        {}", call_name(frame))?;
        }
        if !stack.truncated.is_empty() {
            writeln!(
                out,
                "        {}",
                printable(&truncation_frame(&stack.truncated))
            )?;
        }
    }
    write_more(response.stack_count, listed, out)
}

pub fn write_calls(
    function: &str,
    response: api::CallsResponse,
    out: &mut impl Write,
) -> io::Result<()> {
    let function = printable(function);
    let [own, within, all] =
        [response.self_weight, response.total_weight, response.total].map(api::Weight::to_store);
    if within.is_zero() {
        return writeln!(out, "No samples have a function named {function}.");
    }
    let scale = api::Coverage::type_of(response.coverage.as_ref()).scale();
    let figures = |weight: Weight, of| {
        format!(
            "{:5.1}%  {:>9}",
            100.0 * weight.share_of(of),
            scale.cell(weight)
        )
    };
    writeln!(out, "{}  {function}", figures(within, all))?;
    writeln!(out, "{}  of that in itself", figures(own, all))?;
    for (title, neighbours, count) in [
        ("Callers", response.callers, response.caller_count),
        ("Callees", response.callees, response.callee_count),
    ] {
        let listed = neighbours.len();
        if listed > 0 {
            writeln!(out, "\n{title}, by their share of its {}", scale.quantity)?;
        }
        for api::Neighbour { frame, weight } in neighbours {
            let figures = figures(api::Weight::to_store(weight), within);
            writeln!(out, "{figures}  {}", call_name(frame.unwrap_or_default()))?;
        }
        write_more(count, listed, out)?;
    }
    Ok(())
}
