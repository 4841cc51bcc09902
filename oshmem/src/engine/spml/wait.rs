//! Waiting for other PEs to change our variables, and testing whether they have.

use std::sync::atomic::Ordering::Relaxed;

use super::watch::{Comparison, Valid, Values, Watch, Watched};
use crate::engine::misuse::check_aligned;
use crate::engine::{Checked, Misuse, Pe};

/// Looks at a variable before a wait enters the engine: some microseconds.
const SPINS: usize = 256;

fn check_len(argument: &'static str, len: usize, count: usize) -> Checked<()> {
    if len >= count {
        return Ok(());
    }
    Err(Misuse::new(argument, format_args!("has {len} elements, but there are {count} variables")))
}

impl Pe {
    /// Serves other PEs without waiting, and yields if the host is oversubscribed.
    #[inline(never)]
    pub fn progress(&self) {
        self.engine.enter_as(&"shmem_test").progress();
    }

    /// Waits for `done`. Only if all PEs store straight into the memory is it worth spinning first.
    #[inline(always)]
    pub(super) fn wait(&self, mapped: bool, mut done: impl FnMut() -> bool) {
        let spins = if mapped && !self.oversubscribed { SPINS } else { 1 };
        for _ in 0..spins {
            if done() {
                return;
            }
            std::hint::spin_loop();
        }
        self.wait_inside(&mut done);
    }

    #[inline(never)]
    fn wait_inside(&self, done: &mut dyn FnMut() -> bool) {
        self.engine.enter_as(&"shmem_wait_until").wait_for_memory(done);
    }

    /// Looks, and if that finds nothing makes progress and looks again.
    #[inline(always)]
    fn test<R>(&self, mut look: impl FnMut() -> Option<R>) -> Option<R> {
        look().or_else(|| {
            self.progress();
            look()
        })
    }

    /// Refuses variables that nobody could change, and says if all PEs have them mapped.
    #[inline(always)]
    fn check_watched<T>(
        &self,
        argument: &'static str,
        at: *const T,
        count: usize,
    ) -> Checked<bool> {
        let (mapped, _) = self.locate(argument, at.cast(), count.saturating_mul(size_of::<T>()))?;
        check_aligned(argument, at)?;
        Ok(mapped)
    }

    fn validate<'a, T: Watched>(&'a self, watch: Watch<'a, T>) -> Checked<(Valid<'a, T>, bool)> {
        let mapped = watch.count == 0 || self.check_watched("ivars", watch.ivars, watch.count)?;
        check_len("status", watch.status.map_or(watch.count, <[_]>::len), watch.count)?;
        if let Values::Each(values) = watch.values {
            check_len("cmp_values", values.len(), watch.count)?;
        }
        // SAFETY: the variables are aligned and symmetric, so they live as long as we do.
        Ok((unsafe { Valid::new(watch) }, mapped))
    }

    /// A pseudo-random number, so that a series of searches finds every variable that holds.
    fn roll(&self) -> usize {
        let dice = self.dice.load(Relaxed);
        self.dice.store(dice.wrapping_mul(1_664_525).wrapping_add(1_013_904_223), Relaxed);
        (dice ^ (dice >> 16)) as usize
    }

    #[inline(always)]
    fn wait_for_one<T: Watched>(
        &self,
        argument: &'static str,
        at: *const T,
        comparison: Comparison,
        value: T,
    ) -> Checked<T> {
        let mapped = self.check_watched(argument, at, 1)?;
        let mut seen = value;
        self.wait(mapped, || {
            // SAFETY: the variable is symmetric and aligned.
            seen = unsafe { T::load(at) };
            comparison.holds(seen, value)
        });
        Ok(seen)
    }

    /// Waits until `ivar` compares so with `value`, and returns what it held then.
    #[inline]
    pub fn wait_until<T: Watched>(
        &self,
        ivar: *const T,
        comparison: Comparison,
        value: T,
    ) -> Checked<T> {
        self.wait_for_one("ivar", ivar, comparison, value)
    }

    /// As [`Pe::wait_until`], for the signal of a put.
    #[inline]
    pub fn signal_wait_until(
        &self,
        signal: *const u64,
        comparison: Comparison,
        value: u64,
    ) -> Checked<u64> {
        self.wait_for_one("sig_addr", signal, comparison, value)
    }

    #[inline(always)]
    fn load<T: Watched>(&self, argument: &'static str, at: *const T) -> Checked<(T, bool)> {
        let mapped = self.check_watched(argument, at, 1)?;
        // SAFETY: the variable is symmetric and aligned.
        Ok((unsafe { T::load(at) }, mapped))
    }

    /// The value of a signal.
    #[inline]
    pub fn signal_fetch(&self, signal: *const u64) -> Checked<u64> {
        let (value, mapped) = self.load("sig_addr", signal)?;
        if self.oversubscribed || !mapped {
            self.polled();
        }
        Ok(value)
    }

    /// Whether `ivar` compares so with `value`.
    #[inline]
    pub fn test_one<T: Watched>(
        &self,
        ivar: *const T,
        comparison: Comparison,
        value: T,
    ) -> Checked<bool> {
        if comparison.holds(self.load("ivar", ivar)?.0, value) {
            return Ok(true);
        }
        self.progress();
        Ok(comparison.holds(self.load("ivar", ivar)?.0, value))
    }

    /// Waits until each watched variable has met its condition.
    pub fn wait_all<T: Watched>(&self, watch: Watch<'_, T>) -> Checked<()> {
        let (watch, mapped) = self.validate(watch)?;
        let mut next = 0;
        self.wait(mapped, || watch.all(&mut next));
        Ok(())
    }

    /// Waits for one to meet its condition, and returns its index. None if none is watched.
    pub fn wait_any<T: Watched>(&self, watch: Watch<'_, T>) -> Checked<Option<usize>> {
        let (watch, mapped) = self.validate(watch)?;
        let (start, mut found) = (self.roll(), None);
        if !watch.is_empty() {
            self.wait(mapped, || {
                found = watch.any(start);
                found.is_some()
            });
        }
        Ok(found)
    }

    /// Waits for at least one, lists all that hold and returns their number. 0 if none is watched.
    pub fn wait_some<T: Watched>(
        &self,
        watch: Watch<'_, T>,
        indices: &mut [usize],
    ) -> Checked<usize> {
        check_len("indices", indices.len(), watch.count)?;
        let (watch, mapped) = self.validate(watch)?;
        let mut found = 0;
        if !watch.is_empty() {
            self.wait(mapped, || {
                found = watch.some(indices);
                found != 0
            });
        }
        Ok(found)
    }

    /// Whether all watched variables meet their conditions. True if none is watched.
    pub fn test_all<T: Watched>(&self, watch: Watch<'_, T>) -> Checked<bool> {
        let (watch, _) = self.validate(watch)?;
        Ok(self.test(|| watch.all(&mut 0).then_some(())).is_some())
    }

    /// The index of one that meets its condition.
    pub fn test_any<T: Watched>(&self, watch: Watch<'_, T>) -> Checked<Option<usize>> {
        let (watch, _) = self.validate(watch)?;
        Ok(self.test(|| watch.any(self.roll())))
    }

    /// Lists those that meet their conditions, and returns their number.
    pub fn test_some<T: Watched>(
        &self,
        watch: Watch<'_, T>,
        indices: &mut [usize],
    ) -> Checked<usize> {
        check_len("indices", indices.len(), watch.count)?;
        let (watch, _) = self.validate(watch)?;
        Ok(self.test(|| Some(watch.some(indices)).filter(|&found| found != 0)).unwrap_or(0))
    }
}
