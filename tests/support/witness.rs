//! Reads a file that runs sign, with their mode and name, for as long as they can write.

use std::collections::BTreeMap;

/// The first and last line of each signature.
pub fn spans(witness: &str) -> BTreeMap<&str, (usize, usize)> {
    let mut spans = BTreeMap::new();
    for (number, signature) in witness.lines().enumerate() {
        spans.entry(signature).or_insert((number, number)).1 = number;
    }
    spans
}

pub fn count_overlaps(spans: &BTreeMap<&str, (usize, usize)>) -> usize {
    let pairs = spans.iter().flat_map(|a| spans.iter().map(move |b| (a, b)));
    pairs
        .filter(|((_, (first, last)), (_, (other_first, _)))| {
            first < other_first && other_first < last
        })
        .filter(|((a, _), (b, _))| a.starts_with("exclusive") || b.starts_with("exclusive"))
        .inspect(|((a, _), (b, _))| eprintln!("overlap: {a} and {b}"))
        .count()
}

#[test]
fn only_readers_may_interleave() {
    for (witness, overlaps) in [
        ("exclusive 1\nexclusive 1\nshared 2\nshared 3\nshared 2\nexclusive 4", 0),
        ("exclusive 1\nexclusive 2\nexclusive 1", 1),
        ("exclusive 1\nshared 2\nexclusive 1\nshared 2", 1),
        ("shared 1\nexclusive 2\nshared 1", 1),
    ] {
        assert_eq!(count_overlaps(&spans(witness)), overlaps, "{witness}");
    }
}
