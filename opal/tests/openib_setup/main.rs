//! What the verbs transport settles before any traffic: parameters, queues and device files.

mod config;
mod ini;
mod queues;

/// `text` after a few random edits, which insert pieces of `words`.
fn mutated(rng: &mut fastrand::Rng, text: &str, words: &[&str]) -> String {
    let mut pieces: Vec<String> = text.chars().map(String::from).collect();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=pieces.len());
        let end = (start + rng.usize(..4)).min(pieces.len());
        let word = rng.bool().then(|| words[rng.usize(..words.len())].to_owned());
        pieces.splice(start..end, word);
    }
    pieces.concat()
}

#[track_caller]
fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} is not in: {message}");
}
