//! DWARF expressions, evaluated over symbols instead of numbers to see which form of rule they are.

use gimli::{OperationIter, Register};
use profiler_common::unwind::{Arch, Rule, Slot, form};

use super::cfi::Reader;

pub type Operation<'data> = gimli::Operation<Reader<'data>>;

/// No expression that fits a rule is longer.
const MAX_OPERATIONS: usize = 16;

/// `base + 8 × index + offset`. With an `addend`, the word at that address plus the addend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    base: Option<Register>,
    index: Option<Register>,
    offset: i64,
    addend: Option<i64>,
}

impl Value {
    pub fn register(register: Register, offset: i64) -> Self {
        Self {
            base: Some(register),
            ..Self::constant(offset)
        }
    }

    fn constant(offset: i64) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }

    fn as_constant(self) -> Option<i64> {
        (self == Self::constant(self.offset)).then_some(self.offset)
    }

    pub fn plus(mut self, number: i64) -> Option<Self> {
        let term = self.addend.as_mut().unwrap_or(&mut self.offset);
        *term = term.checked_add(number)?;
        Some(self)
    }

    fn sum(self, other: Self) -> Option<Self> {
        if let Some(number) = other.as_constant() {
            return self.plus(number);
        }
        let fits = self.index.is_none() && self.addend.is_none() && other.base.is_none();
        let index = other.index.filter(|_| fits && other.addend.is_none())?;
        Self {
            index: Some(index),
            ..self
        }
        .plus(other.offset)
    }

    fn times(self, factor: Self) -> Option<Self> {
        let register = self
            .base
            .filter(|&base| self == Self::register(base, self.offset))?;
        (factor.as_constant()? == 8).then_some(Self {
            index: Some(register),
            ..Self::constant(self.offset.checked_mul(8)?)
        })
    }

    /// A rule with this value as its CFA, that has yet to be given its slots.
    pub fn to_rule<A: Arch>(self) -> Option<Rule> {
        let base = A::from_dwarf(self.base?.0)?;
        let mut rule = Rule::offset(base, self.offset.try_into().ok()?, Slot::UNCHANGED);
        let Some(addend) = self.addend else {
            return self.index.is_none().then_some(rule);
        };
        rule.form = form::LOADED;
        rule.addend = u8::try_from(addend / 8).ok().filter(|_| addend % 8 == 0)?;
        if let Some(index) = self.index {
            rule.form = form::LOADED_INDEXED;
            rule.index = A::from_dwarf(index.0)?;
        }
        Some(rule)
    }
}

pub fn parse(mut operations: OperationIter<Reader<'_>>) -> Option<Vec<Operation<'_>>> {
    let mut parsed = Vec::new();
    while let Some(operation) = operations.next().ok()? {
        if parsed.len() == MAX_OPERATIONS {
            return None;
        }
        parsed.push(operation);
    }
    Some(parsed)
}

pub fn evaluate(operations: &[Operation]) -> Option<Value> {
    let mut stack: Vec<Value> = Vec::new();
    for operation in operations {
        let value = match *operation {
            Operation::RegisterOffset {
                register, offset, ..
            } => Value::register(register, offset),
            Operation::UnsignedConstant { value } => Value::constant(value.try_into().ok()?),
            Operation::SignedConstant { value } => Value::constant(value),
            Operation::PlusConstant { value } => stack.pop()?.plus(value.try_into().ok()?)?,
            Operation::Plus | Operation::Mul => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                let combine = match operation {
                    Operation::Plus => Value::sum,
                    _ => Value::times,
                };
                combine(left, right).or_else(|| combine(right, left))?
            }
            Operation::Minus => {
                let number = stack.pop()?.as_constant()?;
                stack.pop()?.plus(number.checked_neg()?)?
            }
            Operation::Deref { size: 8, .. } => Value {
                addend: Some(0),
                ..stack.pop().filter(|address| address.addend.is_none())?
            },
            _ => return None,
        };
        stack.push(value);
    }
    stack.pop()
}

/// Matches the expression that linkers give x86-64's PLT: `cfa + 8 × (rip % 16 >= pushed_at)`.
pub fn as_plt(operations: &[Operation]) -> Option<(Value, u64)> {
    match *operations {
        [
            Operation::RegisterOffset {
                register, offset, ..
            },
            Operation::RegisterOffset {
                register: gimli::X86_64::RA,
                offset: 0,
                ..
            },
            Operation::UnsignedConstant { value: 15 },
            Operation::And,
            Operation::UnsignedConstant {
                value: pushed_at @ ..16,
            },
            Operation::Ge,
            Operation::UnsignedConstant { value: 3 },
            Operation::Shl,
            Operation::Plus,
        ] => Some((Value::register(register, offset), pushed_at)),
        _ => None,
    }
}
