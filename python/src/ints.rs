//! Ids as Python's integers. This is the only part of encoding that holds the GIL.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList};

/// More would not stay in the cache until they are used.
const MAX_PREFETCHED: usize = 32_768;
/// Threads that share objects pass their reference counts from core to core.
const TABLES: usize = 8;

/// One object for each id, since making new ones would take as long as encoding.
pub struct Ints {
    count: usize,
    tables: [OnceLock<Table>; TABLES],
}

pub struct Table(Vec<Py<PyInt>>);

impl Ints {
    pub fn new(count: usize) -> Self {
        Self { count, tables: Default::default() }
    }

    pub fn for_this_thread(&self, py: Python) -> &Table {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));

        let table = &self.tables[NUMBER.with(|number| number % TABLES)];
        table.get_or_init(|| Table((0..self.count).map(|id| PyInt::new(py, id).unbind()).collect()))
    }
}

impl Table {
    /// `list` mostly waits for memory, and this does that waiting without the GIL.
    pub fn prefetch(&self, ids: &[u32]) {
        let ints = ids.iter().take(MAX_PREFETCHED).filter_map(|&id| self.0.get(id as usize));
        ints.for_each(|int| prefetch(int.as_ptr().cast()));
    }

    pub fn list<'py>(&self, py: Python<'py>, ids: &[u32]) -> PyResult<Bound<'py, PyList>> {
        let int = |&id: &u32| match self.0.get(id as usize) {
            Some(int) => int.bind(py).clone(),
            None => PyInt::new(py, id),
        };
        PyList::new(py, ids.iter().map(int))
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn prefetch(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and a prefetch reads nothing that the program can see.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: *const i8) {}
