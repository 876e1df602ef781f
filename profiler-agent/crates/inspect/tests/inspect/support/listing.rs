//! Machine code without unwind data, each instruction beside the rule that it must get.

use profiler_common::unwind::{Aarch64, Arch, Ending, Place, Rule, X86_64, form};
use profiler_inspect::Machine;

use super::image::{Image, TEXT};
use super::rules::FileRules;

/// Each line is `BYTES | ASSEMBLY | RULE`. A program starts at the line with the label `_start`.
///
/// A rule is given by its CFA, then by the return address if that is in a register, and then by
/// any special form. Padding has none.
#[track_caller]
pub fn check(machine: Machine, listing: &str) {
    let mut image = Image {
        machine,
        code: Vec::new(),
        entry: 0,
        frames: Vec::new(),
    };
    let mut expected = Vec::new();
    for line in listing.lines().filter(|line| !line.trim().is_empty()) {
        let [bytes, assembly, rule] = Vec::from_iter(line.split('|').map(str::trim))[..] else {
            panic!("not three columns: {line}");
        };
        let address = TEXT + image.code.len() as u64;
        if assembly.starts_with("_start:") {
            image.entry = address;
        }
        let digits = (0..bytes.len()).step_by(2);
        image
            .code
            .extend(digits.map(|at| u8::from_str_radix(&bytes[at..at + 2], 16).unwrap()));
        expected.extend((!rule.is_empty()).then_some((address, assembly, rule)));
    }

    let rules = FileRules::of(&image.bytes());
    let wrong = expected
        .into_iter()
        .filter_map(|(address, assembly, rule)| {
            let found = text(machine, &rules.at(address).unwrap());
            (found != rule).then(|| format!("{assembly}: {found}, not {rule}"))
        });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

fn text(machine: Machine, rule: &Rule) -> String {
    let name = |register| match (machine, register) {
        (Machine::X86_64, X86_64::SP) | (Machine::Aarch64, Aarch64::SP) => "sp",
        (Machine::X86_64, X86_64::FP) | (Machine::Aarch64, Aarch64::FP) => "fp",
        (Machine::Aarch64, Aarch64::LR) => "lr",
        _ => "other",
    };
    let mut text = format!("{}{:+}", name(rule.base), rule.offset);
    if let Place::InRegister(register) = rule.return_address.place() {
        text = format!("{text} {}", name(register));
    }
    match rule.form {
        form::OFFSET => text,
        form::LOADED => format!("[{text}]+{}", 8 * rule.addend),
        form::AFTER_CLONE => format!("{text} clone"),
        form::BEFORE_FIBER_ENTRY => format!("{text} fiber"),
        form::SIGNAL => "signal".into(),
        _ if rule.ending() == Some(Ending::Root) => "root".into(),
        _ => "none".into(),
    }
}
