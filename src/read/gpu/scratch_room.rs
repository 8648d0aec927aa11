//! Bounds the scratch memory of all waves that are under way. Only a wave's page headers tell how much it needs, and one
//! huge page may need as much as many waves.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

pub struct ScratchRoom {
    most_bytes: u64,
    /// The bytes of each wave that is under way, by its index.
    taken: Mutex<BTreeMap<usize, u64>>,
    freed: Condvar,
}

/// A wave's share of the room, which it gives back when it is dropped.
pub struct ScratchShare<'a> {
    room: &'a ScratchRoom,
    wave: usize,
}

impl ScratchRoom {
    pub fn new(most_bytes: u64) -> Self {
        Self { most_bytes, taken: Mutex::default(), freed: Condvar::new() }
    }

    /// Waves must enter in order. `loaded_bytes` are granted at once.
    pub fn enter(&self, wave: usize, loaded_bytes: u64) -> ScratchShare<'_> {
        self.taken.lock().insert(wave, loaded_bytes);
        ScratchShare { room: self, wave }
    }
}

impl ScratchShare<'_> {
    /// Waits until so many more bytes fit. The earliest wave never waits, since later ones may be waiting for its place.
    pub fn grow(&self, num_bytes: u64) {
        let ScratchRoom { most_bytes, taken, freed } = self.room;
        let mut taken = taken.lock();
        freed.wait_while(&mut taken, |taken| {
            taken.range(..self.wave).next().is_some() && taken.values().sum::<u64>() + num_bytes > *most_bytes
        });
        *taken.entry(self.wave).or_default() += num_bytes;
    }
}

impl Drop for ScratchShare<'_> {
    fn drop(&mut self) {
        self.room.taken.lock().remove(&self.wave);
        self.room.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_wave_that_does_not_fit_waits_for_the_earlier_ones_alone() {
        let room = ScratchRoom::new(100);
        let (first, second, third) = (room.enter(0, 10), room.enter(1, 10), room.enter(2, 10));
        third.grow(70);
        first.grow(500);
        let has_first_ended = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                second.grow(50);
                assert!(has_first_ended.load(SeqCst));
            });
            std::thread::sleep(std::time::Duration::from_millis(20));
            has_first_ended.store(true, SeqCst);
            drop(first);
        });
    }
}
