//! Which rule holds where, as sources are laid one under another.

use std::ops::Range;

use profiler_common::unwind::Rule;

/// What compilers pad to, when they optimize for speed.
pub const FUNCTION_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub rule: Rule,
}

impl Span {
    pub fn new(Range { start, end }: Range<u64>, rule: Rule) -> Self {
        Self { start, end, rule }
    }

    /// The one of the ordered `spans` that holds `address`.
    pub fn find(spans: &[Self], address: u64) -> Option<&Self> {
        let n = spans.partition_point(|span| span.end <= address);
        spans.get(n).filter(|span| span.start <= address)
    }
}

/// Ordered spans that do not overlap, within the addresses that are wanted.
pub struct Coverage {
    pub wanted: Range<u64>,
    spans: Vec<Span>,
}

impl Coverage {
    pub fn new(wanted: Range<u64>) -> Self {
        let spans = Vec::new();
        Self { wanted, spans }
    }

    /// Takes from `lower` the parts that are wanted and have no rule yet. Of two that overlap
    /// there, the one that starts first wins.
    pub fn fill(&mut self, mut lower: Vec<Span>) {
        if lower.is_empty() {
            return;
        }
        lower.sort_by_key(|span| span.start);
        let mut merged = Vec::with_capacity(self.spans.len() + lower.len());
        let mut upper = self.spans.iter().copied().peekable();
        let mut done = self.wanted.start;
        for span in lower {
            let end = span.end.min(self.wanted.end);
            let mut start = span.start.max(done);
            while start < end {
                if let Some(kept) = upper.next_if(|kept| kept.start <= start) {
                    merged.push(kept);
                    done = kept.end;
                } else {
                    done = upper.peek().map_or(end, |next| next.start.min(end));
                    merged.push(Span::new(start..done, span.rule));
                }
                start = start.max(done);
            }
        }
        merged.extend(upper);
        self.spans = merged;
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn span_at(&self, address: u64) -> Option<&Span> {
        Span::find(&self.spans, address)
    }

    pub fn bytes_within(&self, addresses: &Range<u64>) -> u64 {
        let within = |span: &Span| {
            span.end
                .min(addresses.end)
                .saturating_sub(span.start.max(addresses.start))
        };
        self.spans.iter().map(within).sum()
    }

    /// The wanted addresses that have no rule yet, less those that can only be the padding before
    /// a function. Leaving those out saves reading the pages that they lie in.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        let starts = [self.wanted.start]
            .into_iter()
            .chain(self.spans.iter().map(|span| span.end));
        let ends = self
            .spans
            .iter()
            .map(|span| span.start)
            .chain([self.wanted.end]);
        let gaps = starts.zip(ends).map(|(start, end)| start..end);
        gaps.filter(|gap| {
            gap.end - gap.start >= FUNCTION_ALIGNMENT
                || !gap.is_empty() && gap.end % FUNCTION_ALIGNMENT != 0
        })
        .collect()
    }

    /// Puts `upper` in the place of the rules that it overlaps.
    pub fn replace(&mut self, upper: Vec<Span>) {
        if !upper.is_empty() {
            let lower = std::mem::take(&mut self.spans);
            self.fill(upper);
            self.fill(lower);
        }
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.spans
    }
}
