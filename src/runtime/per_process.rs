//! A value of which a forked child gets a new one, since the child has none of its parent's threads.

use std::sync::atomic::{AtomicPtr, Ordering};

/// No lock is used, as one might be held at the fork. A value is never dropped.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get(&self) -> &'static T {
        let process = std::process::id();
        let seen = self.0.load(Ordering::Acquire);
        // SAFETY: what is published is never freed.
        if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(owner, _)| *owner == process) {
            return value;
        }
        let fresh = Box::into_raw(Box::new((process, T::default())));
        _ = self.0.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
        self.get()
    }
}
