//! Recognises an object's keys without decoding them.
//!
//! Each key remembers the one that followed it last time, so that a tidy object costs one comparison a key.
//! Any other key is found by a hash of its bytes.

use super::run::Lead;
use super::scan;
use super::simd::{self, Lanes};
use crate::Error;

/// How many keys it learns beyond those that it was made for.
const MAX_LEARNT: usize = 1024;
const MAX_LEARNT_LENGTH: usize = 256;
/// The place before an object's first key.
pub(super) const START: usize = 0;

#[derive(Clone, Copy, Debug)]
pub(super) enum Meaning {
    /// The value goes to this column, and nowhere else.
    Column(usize),
    Target(usize),
    OtherCase(usize),
    /// An object here may fill columns whose names start with the key.
    Prefix(usize),
    Unknown,
}

#[derive(Clone, Debug)]
struct Spelling {
    /// The first bytes of `quoted`, and a bit for each of them.
    head: Lanes,
    head_bits: u32,
    quoted: Box<[u8]>,
    follower: usize,
    lead: Lead,
    meaning: Meaning,
    samples: u8,
}

impl Spelling {
    fn new(quoted: &[u8], meaning: Meaning) -> Self {
        let (head, head_bits) = (Lanes::load(quoted, 0), (1 << quoted.len().min(16)) - 1);
        Self { head, head_bits, quoted: quoted.into(), follower: START, lead: Lead::none(), meaning, samples: 0 }
    }

    #[inline(always)]
    fn is_at(&self, lanes: Lanes, input: &[u8], at: usize) -> bool {
        lanes.equal(self.head) & self.head_bits == self.head_bits
            && (self.quoted.len() <= 16 || self.tail_is_at(input, at))
    }

    #[inline(never)]
    fn tail_is_at(&self, input: &[u8], at: usize) -> bool {
        let same = |from: usize| Lanes::load(input, at + from).equal(Lanes::load(&self.quoted, from)) == 0xFFFF;
        let last = self.quoted.len() - 16;
        same(last) && (16..last).step_by(16).all(same)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Keys {
    spellings: Vec<Spelling>,
    /// Indexes into `spellings`, by hash, at most a quarter full. `START` marks a free slot.
    slots: Vec<u32>,
    limit: usize,
}

pub(super) enum Found {
    Expected(usize),
    Known(usize),
    New,
}

impl Default for Keys {
    fn default() -> Self {
        // No input has a 17th bit, so this one matches nothing.
        let start = Spelling { head_bits: 1 << 16, ..Spelling::new(b"", Meaning::Unknown) };
        Self { spellings: vec![start], slots: vec![0; 128], limit: MAX_LEARNT }
    }
}

impl Keys {
    #[inline(always)]
    pub fn meaning(&self, key: usize) -> Meaning {
        self.spellings[key].meaning
    }

    /// The key that followed `previous` last time, and how it was laid out.
    #[inline(always)]
    pub fn expected(&self, previous: usize) -> (usize, &Lead) {
        let key = self.spellings[previous].follower;
        (key, &self.spellings[key].lead)
    }

    /// How many samples have been taken of its values. All keys that could not be learnt share one count.
    #[inline(always)]
    pub fn samples(&mut self, key: usize) -> &mut u8 {
        &mut self.spellings[key].samples
    }

    #[inline(always)]
    pub fn set_lead(&mut self, key: usize, lead: Lead) {
        if key != START {
            self.spellings[key].lead = lead;
        }
    }

    /// The key at `at`, and its end.
    #[inline(always)]
    pub fn find(&mut self, previous: usize, input: &[u8], at: usize) -> Result<(Found, usize), Error> {
        let (lanes, guess) = (Lanes::load(input, at), self.spellings[previous].follower);
        let guessed = &self.spellings[guess];
        if guessed.is_at(lanes, input, at) {
            return Ok((Found::Expected(guess), at + guessed.quoted.len()));
        }
        let end = scan::skip_string(input, scan::key(input, at)?)?;
        let Some(key) = self.look_up(input, at, end) else { return Ok((Found::New, end)) };
        self.spellings[previous].follower = key;
        Ok((Found::Known(key), end))
    }

    /// The key between these positions and its column, if it is known to have just that.
    #[inline(always)]
    pub fn column_of(&self, input: &[u8], start: usize, end: usize) -> Option<(usize, usize)> {
        let key = self.look_up(input, start, end)?;
        if let Meaning::Column(column) = self.meaning(key) { Some((key, column)) } else { None }
    }

    #[inline(always)]
    fn look_up(&self, input: &[u8], start: usize, end: usize) -> Option<usize> {
        let (lanes, length, mut slot) = (Lanes::load(input, start), end.checked_sub(start)?, hash(input, start, end));
        loop {
            slot &= self.slots.len() - 1;
            let key = self.slots[slot] as usize;
            let spelling = &self.spellings[key];
            if spelling.quoted.len() == length && spelling.is_at(lanes, input, start) {
                return Some(key);
            } else if key == START {
                return None;
            }
            slot += 1;
        }
    }

    /// Adds a key that is expected to follow the one added before it.
    pub fn expect(&mut self, quoted: &[u8], meaning: Meaning) {
        self.limit += 1;
        self.add(self.spellings.len() - 1, quoted, meaning);
    }

    /// Adds a key that was met, if there is room.
    pub fn learn(&mut self, previous: usize, quoted: &[u8], meaning: Meaning) -> usize {
        if self.spellings.len() > self.limit || quoted.len() > MAX_LEARNT_LENGTH {
            return START;
        }
        self.add(previous, quoted, meaning)
    }

    fn add(&mut self, previous: usize, quoted: &[u8], meaning: Meaning) -> usize {
        let key = self.spellings.len();
        self.spellings.push(Spelling::new(quoted, meaning));
        self.spellings[previous].follower = key;
        if key * 4 > self.slots.len() {
            self.slots = vec![0; self.slots.len() * 4];
            (1..key).for_each(|earlier| self.place(earlier));
        }
        self.place(key);
        key
    }

    fn place(&mut self, key: usize) {
        let (quoted, mask) = (&self.spellings[key].quoted, self.slots.len() - 1);
        let mut slot = hash(quoted, 0, quoted.len()) & mask;
        while self.slots[slot] as usize != START {
            slot = (slot + 1) & mask;
        }
        self.slots[slot] = key as u32;
    }
}

/// Of the first and the last eight bytes, and the length.
#[inline(always)]
fn hash(input: &[u8], start: usize, end: usize) -> usize {
    let length = end - start;
    let beyond = 64 - 8 * length.min(8) as u32;
    let (head, tail) = (simd::word(input, start) << beyond, simd::word(input, end - length.min(8)) << beyond);
    let mixed = (head ^ head >> 29).wrapping_add(tail.rotate_left(21)) ^ length as u64;
    // A product's bit depends on no higher one, so without the fold, keys such as `field_1234` would share few slots.
    ((mixed ^ mixed >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn numbered_keys_are_spread_over_the_slots() {
        for (before, after) in [("", ""), ("c", ""), ("field_", ""), ("sensor_", "_max"), ("a_long_name_of_part_", "")]
        {
            let keys = (0..2000).map(|number| format!("\"{before}{number}{after}\""));
            let slots = BTreeSet::from_iter(keys.map(|key| hash(key.as_bytes(), 0, key.len()) % 8192));
            assert!(slots.len() > 1400, "{before}N{after}: {}", slots.len());
        }
    }
}
