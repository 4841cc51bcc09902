//! Waiting for other PEs to change our variables, and testing whether they have.

use std::sync::atomic::Ordering::Relaxed;

use super::watch::{Comparison, Valid, Values, Watch, Watched};
use crate::engine::misuse::check_aligned;
use crate::engine::{Checked, Misuse, Pe};
use ompi::osc;

/// How many times a wait polls its variable before it enters the engine: a few microseconds' worth.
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

    /// Waits until `done` returns true. Spinning first pays only if the memory is `mapped` by all
    /// PEs, since a change that comes by the network needs the engine to make progress.
    #[inline(always)]
    pub(super) fn wait(&self, mapped: bool, mut done: impl FnMut() -> bool) {
        let spins = if mapped && !self.oversubscribed { SPINS } else { 1 };
        for _ in 0..spins {
            if done() {
                return;
            }
            std::hint::spin_loop();
        }
        self.wait_in_engine(&mut done);
    }

    #[inline(never)]
    fn wait_in_engine(&self, done: &mut dyn FnMut() -> bool) {
        self.or_end_job(osc::wait_for_memory(&mut self.engine.enter_as(&"shmem_wait_until"), done));
    }

    /// Calls `look`, and if that finds nothing, makes progress and calls it once more.
    #[inline(always)]
    fn test<R>(&self, mut look: impl FnMut() -> Option<R>) -> Option<R> {
        look().or_else(|| {
            self.progress();
            look()
        })
    }

    /// Refuses variables that are not symmetric or not aligned, and returns whether all PEs have
    /// them mapped.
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

    /// Returns a pseudo-random start for a search, so that repeated searches find every variable
    /// that meets its condition.
    fn random_start(&self) -> usize {
        let random_state = self.random_state.load(Relaxed);
        self.random_state
            .store(random_state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223), Relaxed);
        (random_state ^ (random_state >> 16)) as usize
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

    /// Waits until `ivar` compares with `value` as `comparison` says, and returns what it held
    /// then.
    #[inline]
    pub fn wait_until<T: Watched>(
        &self,
        ivar: *const T,
        comparison: Comparison,
        value: T,
    ) -> Checked<T> {
        self.wait_for_one("ivar", ivar, comparison, value)
    }

    /// Waits until the signal of a put compares with `value` as `comparison` says, and returns it.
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
            self.count_poll();
        }
        Ok(value)
    }

    /// Whether `ivar` compares with `value` as `comparison` says.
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

    /// Waits until a watched variable meets its condition, and returns its index. Returns `None` if
    /// no variable is watched.
    pub fn wait_any<T: Watched>(&self, watch: Watch<'_, T>) -> Checked<Option<usize>> {
        let (watch, mapped) = self.validate(watch)?;
        let (start, mut found) = (self.random_start(), None);
        if !watch.is_empty() {
            self.wait(mapped, || {
                found = watch.any(start);
                found.is_some()
            });
        }
        Ok(found)
    }

    /// Waits until a watched variable meets its condition, lists all that do in `indices`, and
    /// returns their number. Returns 0 if no variable is watched.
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

    /// The index of a watched variable that meets its condition, if there is one.
    pub fn test_any<T: Watched>(&self, watch: Watch<'_, T>) -> Checked<Option<usize>> {
        let (watch, _) = self.validate(watch)?;
        Ok(self.test(|| watch.any(self.random_start())))
    }

    /// Lists the watched variables that meet their conditions in `indices`, and returns their
    /// number.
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
