//! Statistics as NumPy computes them.

/// Finite values in ascending order. There is at least one.
pub struct Sorted(Vec<f64>);

impl Sorted {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        values.sort_unstable_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, index: usize) -> Option<f64> {
        self.0.get(index).copied()
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.count() as f64
    }

    /// `percent` is from 0 to 100.
    pub fn percentile(&self, percent: f64) -> f64 {
        tokendyno_analysis::percentile(&self.0, percent / 100.0)
    }

    /// The standard deviation. `lost_degrees` is NumPy's `ddof`.
    pub fn deviation(&self, lost_degrees: usize) -> f64 {
        let mean = self.mean();
        let squares: f64 = self.0.iter().map(|value| (value - mean).powi(2)).sum();
        (squares / self.count().saturating_sub(lost_degrees).max(1) as f64).sqrt()
    }
}
