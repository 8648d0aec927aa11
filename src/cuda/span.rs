//! A typed range of device memory, laid out as the kernels' `Span`.

use std::marker::PhantomData;

#[repr(C)]
pub struct Span<T> {
    pub address: u64,
    pub len: u64,
    item: PhantomData<fn() -> T>,
}

impl<T> Span<T> {
    pub const EMPTY: Self = Self::new(0, 0);

    pub const fn new(address: u64, len: u64) -> Self {
        Self { address, len, item: PhantomData }
    }

    pub fn slice(self, first: u64, len: u64) -> Self {
        assert!(first + len <= self.len);
        Self::new(self.address.wrapping_add(first * size_of::<T>() as u64), len)
    }

    pub fn from(self, first: u64) -> Self {
        self.slice(first, self.len - first)
    }

    /// Cuts items off the front.
    pub fn take(&mut self, len: u64) -> Self {
        let taken = self.slice(0, len);
        *self = self.from(len);
        taken
    }

    pub fn cast<U>(self) -> Span<U> {
        Span::new(self.address, self.len * size_of::<T>() as u64 / size_of::<U>() as u64)
    }
}

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<T> {}

impl<T> Default for Span<T> {
    fn default() -> Self {
        Self::EMPTY
    }
}

// SAFETY: two integers, with no padding.
unsafe impl<T: 'static> bytemuck::NoUninit for Span<T> {}
