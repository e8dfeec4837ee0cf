//! Where a lane's first play begins. Other start points are another workload, so these are
//! aiperf's to the last bit: the first double of NumPy's default generator, seeded by a hash.

use std::time::Duration;

use rand::Rng;
use rand_pcg::Pcg64;
use sha2::{Digest, Sha256};
use tokendyno_plan::StartRange;

use super::Trace;

impl Trace {
    pub fn start_point(&self, range: StartRange, seed: u64, lane: u64) -> Duration {
        let times = || self.turns.iter().map(|turn| turn.start);
        let (first, last) = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
        let digest = Sha256::digest(format!("{seed}:{}:{lane}", self.id));
        let uniform =
            first_double(u64::from_be_bytes(digest[..8].try_into().expect("it has 32 bytes")));
        let point = first + (range.min + uniform * (range.max - range.min)) * (last - first);
        Duration::from_secs_f64(point.clamp(first, last))
    }
}

fn first_double(seed: u64) -> f64 {
    let words = seed_sequence(seed).map(u128::from);
    // NumPy joins the words low end first into halves, and the halves high end first.
    let join = |words: &[u128]| words[0] << 64 | words[1] << 96 | words[2] | words[3] << 32;
    let mut generator = Pcg64::new(join(&words[..4]), join(&words[4..]));
    (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64
}

/// NumPy's `SeedSequence(seed).generate_state(8)`.
fn seed_sequence(seed: u64) -> [u32; 8] {
    let fold = |value: u32| value ^ value >> 16;
    let hasher = |mut constant: u32, multiplier: u32| {
        move |value: u32| {
            let mixed = value ^ constant;
            constant = constant.wrapping_mul(multiplier);
            fold(mixed.wrapping_mul(constant))
        }
    };
    let mut hash = hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed as u32, (seed >> 32) as u32, 0, 0].map(&mut hash);
    for source in 0..4 {
        for target in (0..4).filter(|&target| target != source) {
            let own = pool[target].wrapping_mul(0xca01_f9dd);
            pool[target] = fold(own.wrapping_sub(hash(pool[source]).wrapping_mul(0x4973_f715)));
        }
    }
    let mut hash = hasher(0x8b51_f9dd, 0x58f3_8ded);
    std::array::from_fn(|index| hash(pool[index % 4]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_draws_are_numpys() {
        assert_eq!(
            [14322779862050157408, 5455050004541897606, 42].map(super::first_double),
            [0.9648737449776035, 0.9991842346951498, 0.7739560485559633]
        );
    }
}
