//! What the property tests share: a seed, and damaged input for parsers.
//!
//! `PROPTEST_CASES=100000 PROPTEST_RNG_SEED=1 cargo test --lib fuzz` searches further.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// One of `samples`, with a few stretches cut, repeated, or replaced by a token or by any byte.
pub fn mutated(
    samples: &'static [&str],
    tokens: &'static [&str],
) -> impl Strategy<Value = Vec<u8>> {
    let insertion = prop_oneof![
        6 => select(tokens).prop_map(|token| Some(token.as_bytes().to_vec())),
        1 => any::<u8>().prop_map(|byte| Some(vec![byte])),
        2 => Just(Some(Vec::new())),
        1 => Just(None),
    ];
    let length = prop_oneof![3 => 0..2usize, 1 => 2..40usize];
    let edits = prop::collection::vec((any::<Index>(), length, insertion), 0..4);
    (select(samples), edits).prop_map(|(sample, edits)| {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, length, insertion) in edits {
            let start = at.index(bytes.len() + 1);
            let stretch = start..bytes.len().min(start + length);
            let insertion = insertion.unwrap_or_else(|| bytes[stretch.clone()].repeat(2));
            bytes.splice(stretch, insertion);
        }
        bytes
    })
}

pub fn mutated_text(
    samples: &'static [&str],
    tokens: &'static [&str],
) -> impl Strategy<Value = String> {
    mutated(samples, tokens).prop_map(|bytes| String::from_utf8_lossy(&bytes).into())
}

/// Property tests draw the same cases on every run, unless `PROPTEST_RNG_SEED` is set.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
