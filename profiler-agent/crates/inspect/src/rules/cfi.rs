//! From a row of DWARF call frame information to a [`Rule`].

use std::ops::Range;

use gimli::{
    CfaRule, CommonInformationEntry, EndianSlice, LittleEndian, RegisterRule, UnwindExpression,
    UnwindSection, UnwindTableRow,
};
use profiler_common::unwind::{Arch, Ending, Rule, Slot, form};

use super::Span;
use super::expression::{self, Operation, Value};

pub type Reader<'data> = EndianSlice<'data, LittleEndian>;

/// Where x86-64's signal frame holds the interrupted stack pointer.
const SIGNAL_SP_OFFSET: i32 = 160;
const PLT_ENTRY_BYTES: u64 = 16;

pub fn add_row<'data, A: Arch, S: UnwindSection<Reader<'data>>>(
    section: &S,
    common: &CommonInformationEntry<Reader<'data>>,
    row: &UnwindTableRow<usize>,
    addresses: Range<u64>,
    spans: &mut Vec<Span>,
) {
    let operations = |expression: &UnwindExpression<usize>| {
        let operations = expression.get(section).ok()?.operations(common.encoding());
        expression::parse(operations)
    };
    let row = Row {
        row,
        common,
        operations: &operations,
    };
    let mut add = |addresses, cfa: Option<Value>| {
        let rule = row
            .rule::<A>(cfa)
            .unwrap_or(Rule::end(Ending::UnsupportedRule));
        spans.push(Span::new(addresses, rule));
    };

    let operations = match row.row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => {
            return add(addresses, Some(Value::register(register, offset)));
        }
        CfaRule::Expression(expression) => operations(expression).unwrap_or_default(),
    };
    let Some((cfa, pushed_at)) = expression::as_plt(&operations) else {
        return add(addresses, expression::evaluate(&operations));
    };
    // Each stub pushes one word part-way through. Two plain rows a stub say the same.
    let mut start = addresses.start;
    while start < addresses.end {
        let into = start % PLT_ENTRY_BYTES;
        let (length, pushed) = match into < pushed_at {
            true => (pushed_at - into, 0),
            false => (PLT_ENTRY_BYTES - into, 8),
        };
        let end = start.saturating_add(length).min(addresses.end);
        add(start..end, cfa.plus(pushed));
        start = end;
    }
}

struct Row<'a, 'data> {
    row: &'a UnwindTableRow<usize>,
    common: &'a CommonInformationEntry<Reader<'data>>,
    operations: &'a dyn Fn(&UnwindExpression<usize>) -> Option<Vec<Operation<'data>>>,
}

impl Row<'_, '_> {
    fn rule<A: Arch>(&self, cfa: Option<Value>) -> Option<Rule> {
        let column = self.common.return_address_register();
        if self.row.register(column) == Some(RegisterRule::Undefined) {
            return Some(Rule::ROOT);
        }
        let mut rule = cfa?.to_rule::<A>()?;
        let is_like_signal =
            (rule.form, rule.base, rule.offset) == (form::LOADED, A::SP, SIGNAL_SP_OFFSET);
        if is_like_signal && self.common.is_signal_trampoline() {
            return Some(Rule::SIGNAL);
        }

        let mut sp = Slot::UNCHANGED;
        for (register, saved) in self.row.registers() {
            match A::from_dwarf(register.0) {
                _ if *register == column => rule.return_address = self.slot::<A>(&rule, saved),
                Some(register) if register == A::FP => rule.fp = self.slot::<A>(&rule, saved),
                Some(register) if register == A::SECOND => {
                    rule.second = self.slot::<A>(&rule, saved)
                }
                Some(register) if register == A::SP => sp = self.slot::<A>(&rule, saved),
                Some(register) => {
                    if let Some(n) = A::SPARES.iter().position(|spare| *spare == register) {
                        rule.spares = rule.spares.with(n, self.slot::<A>(&rule, saved));
                    }
                }
                None => {}
            }
        }
        if rule.return_address == Slot::UNCHANGED {
            rule.return_address = Slot::in_register(A::from_dwarf(column.0)?);
        }
        if rule.return_address == Slot::UNKNOWN {
            return None;
        }
        match sp {
            Slot::UNCHANGED => Some(rule),
            _ => rule.with_stack_pointer_in(sp),
        }
    }

    fn slot<A: Arch>(&self, rule: &Rule, saved: &RegisterRule<usize>) -> Slot {
        let slot = match saved {
            RegisterRule::SameValue => Some(Slot::UNCHANGED),
            // ARM64 keeps the frame record under a frame's locals, which may be far from its CFA.
            &RegisterRule::Offset(offset) => Slot::at_cfa(offset).or_else(|| {
                let from_base = offset.checked_add(rule.offset.into())?;
                Slot::at_base(from_base).filter(|_| rule.form == form::OFFSET)
            }),
            RegisterRule::Register(register) => A::from_dwarf(register.0).map(Slot::in_register),
            RegisterRule::Expression(expression) => (self.operations)(expression)
                .and_then(|operations| expression::evaluate(&operations)?.to_rule::<A>())
                .filter(|address| address.form == form::OFFSET && address.base == rule.base)
                .and_then(|address| Slot::at_base(address.offset.into())),
            _ => None,
        };
        slot.unwrap_or(Slot::UNKNOWN)
    }
}
