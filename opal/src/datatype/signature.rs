//! Which primitives a datatype's packed bytes are. It does not know where they lie in memory.
//!
//! A signature describes an endless array, so repeating a type leaves its signature as it is,
//! and only a struct of different members makes a new one.

use std::sync::Arc;

use super::Primitive;

#[derive(Clone, Debug)]
pub(super) enum Signature {
    Uniform(Primitive),
    /// The runs of one period, which is never empty.
    Mixed(Arc<Period>),
}

#[derive(Debug)]
pub(super) struct Period {
    bytes: usize,
    elements: usize,
    external_bytes: usize,
    pub runs: Vec<Run>,
}

/// A whole number of periods of another signature.
#[derive(Debug)]
pub(super) struct Run {
    pub signature: Signature,
    pub bytes: usize,
}

impl Run {
    fn elements(&self) -> usize {
        let (bytes, elements) = self.signature.period();
        self.bytes / bytes * elements
    }
}

/// Adds `bytes` of `signature` to the end of `runs`.
pub(super) fn extend(runs: &mut Vec<Run>, signature: &Signature, bytes: usize) {
    match runs.last_mut() {
        Some(last) if last.signature.is(signature) => last.bytes += bytes,
        _ if bytes == 0 => {}
        _ => runs.push(Run { signature: signature.clone(), bytes }),
    }
}

impl Signature {
    pub fn of_runs(mut runs: Vec<Run>) -> Signature {
        if runs.len() <= 1 {
            return runs.pop().map_or(Signature::Uniform(Primitive::Byte), |run| run.signature);
        }
        let bytes = runs.iter().map(|run| run.bytes).sum();
        let elements = runs.iter().map(Run::elements).sum();
        let external_bytes = runs.iter().map(|run| run.signature.external_bytes(run.bytes)).sum();
        Signature::Mixed(Arc::new(Period { bytes, elements, external_bytes, runs }))
    }

    #[inline]
    pub fn primitive(&self) -> Option<Primitive> {
        match self {
            Signature::Uniform(primitive) => Some(*primitive),
            Signature::Mixed(_) => None,
        }
    }

    fn is(&self, other: &Signature) -> bool {
        match (self, other) {
            (Signature::Uniform(a), Signature::Uniform(b)) => a == b,
            (Signature::Mixed(a), Signature::Mixed(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    /// The bytes and the basic elements after which the signature repeats.
    pub fn period(&self) -> (usize, usize) {
        match self {
            Signature::Uniform(it) => (it.size(), if it.pair().is_some() { 2 } else { 1 }),
            Signature::Mixed(period) => (period.bytes, period.elements),
        }
    }

    /// The length in external32 of `bytes` packed bytes, which are whole periods.
    pub fn external_bytes(&self, bytes: usize) -> usize {
        match self {
            Signature::Uniform(it) => bytes / it.size() * it.external_size(),
            Signature::Mixed(period) => bytes / period.bytes * period.external_bytes,
        }
    }

    /// How many of `bytes` packed bytes, in whole primitives, fit in `room` if each primitive
    /// takes `width`. It lessens `room` by what they take.
    pub fn fitting(
        &self,
        bytes: usize,
        room: &mut usize,
        width: &dyn Fn(Primitive) -> usize,
    ) -> usize {
        match self {
            Signature::Uniform(it) => {
                let count = (bytes / it.size()).min(*room / width(*it).max(1));
                *room -= count * width(*it);
                count * it.size()
            }
            Signature::Mixed(period) => {
                let mut fitted = 0;
                for run in (0..bytes / period.bytes).flat_map(|_| &period.runs) {
                    let more = run.signature.fitting(run.bytes, room, width);
                    fitted += more;
                    if more < run.bytes {
                        break;
                    }
                }
                fitted
            }
        }
    }

    /// Adds the primitives of `bytes` packed bytes, which are whole periods, to `runs`. Each
    /// addition uses up one of `steps`, and the result is `None` if those run out.
    pub fn append_runs(
        &self,
        bytes: usize,
        runs: &mut Vec<(Primitive, usize)>,
        steps: &mut usize,
    ) -> Option<()> {
        let mut add = |primitive, count| {
            *steps = steps.checked_sub(1)?;
            match runs.last_mut() {
                Some((last, so_far)) if *last == primitive => *so_far += count,
                _ => runs.push((primitive, count)),
            }
            Some(())
        };
        match self {
            Signature::Uniform(it) => match (it.pair(), bytes / it.size()) {
                (_, 0) => Some(()),
                (None, count) => add(*it, count),
                (Some((value, index)), count) if value == index => add(value, 2 * count),
                (Some((value, index)), count) => {
                    (0..count).try_for_each(|_| add(value, 1).and_then(|()| add(index, 1)))
                }
            },
            Signature::Mixed(period) => (0..bytes / period.bytes)
                .flat_map(|_| &period.runs)
                .try_for_each(|run| run.signature.append_runs(run.bytes, runs, steps)),
        }
    }

    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let (period_bytes, period_elements) = self.period();
        let mut elements = bytes / period_bytes * period_elements;
        let mut rest = bytes % period_bytes;
        match self {
            _ if rest == 0 => Some(elements),
            Signature::Uniform(it) => (it.pair()?.0.size() == rest).then_some(elements + 1),
            Signature::Mixed(period) => {
                for run in &period.runs {
                    if rest < run.bytes {
                        return Some(elements + run.signature.elements_in(rest)?);
                    }
                    rest -= run.bytes;
                    elements += run.elements();
                }
                unreachable!("the runs add up to the period")
            }
        }
    }

    pub fn bytes_of(&self, elements: usize) -> Option<usize> {
        let (period_bytes, period_elements) = self.period();
        let mut bytes = (elements / period_elements).checked_mul(period_bytes)?;
        let mut rest = elements % period_elements;
        match self {
            _ if rest == 0 => Some(bytes),
            Signature::Uniform(it) => bytes.checked_add(it.pair()?.0.size()),
            Signature::Mixed(period) => {
                for run in &period.runs {
                    if rest < run.elements() {
                        return bytes.checked_add(run.signature.bytes_of(rest)?);
                    }
                    rest -= run.elements();
                    bytes = bytes.checked_add(run.bytes)?;
                }
                unreachable!("the runs add up to the period")
            }
        }
    }
}
