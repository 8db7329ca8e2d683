//! Finds the end of a string, object or array with vector instructions, across chunks.
//!
//! Everything is inlined into the scanner, which is compiled once per instruction set.

use fearless_simd::{prelude::*, u8x32, u8x64};

const BLOCK: usize = 64;

/// Where the last chunk left off inside the value being skipped.
#[derive(Debug, Default)]
pub struct Skip {
    /// Open brackets. A count is all that nesting costs, however deep.
    depth: u64,
    in_string: bool,
    /// The next byte follows a backslash.
    escaped: bool,
}

/// The offset of the first quote or backslash.
#[inline(always)]
pub fn quote_or_backslash<S: Simd>(simd: S, bytes: &[u8]) -> Option<usize> {
    let (blocks, tail) = bytes.as_chunks::<32>();
    for (number, block) in blocks.iter().enumerate() {
        let block = u8x32::from_slice(simd, block);
        let found = (block.simd_eq(b'"') | block.simd_eq(b'\\')).to_bitmask();
        if found != 0 {
            return Some(number * 32 + found.trailing_zeros() as usize);
        }
    }
    let in_tail = tail.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
    Some(blocks.len() * 32 + in_tail)
}

impl Skip {
    /// The length of the rest of a string, with its closing quote, if that is in `bytes`.
    #[inline(always)]
    pub fn string<S: Simd>(&mut self, simd: S, bytes: &[u8]) -> Option<usize> {
        let mut at = usize::from(std::mem::take(&mut self.escaped));
        loop {
            let Some(rest) = bytes.get(at..) else {
                self.escaped = true;
                return None;
            };
            let found = quote_or_backslash(simd, rest)?;
            if rest[found] == b'"' {
                return Some(at + found + 1);
            }
            at += found + 2;
        }
    }

    /// Call after the opening bracket, before [`Skip::container`].
    #[inline(always)]
    pub fn enter_container(&mut self) {
        *self = Self {
            depth: 1,
            ..Self::default()
        };
    }

    /// The length of the rest of a container, with its closing bracket, if that is in `bytes`.
    #[inline(always)]
    pub fn container<S: Simd>(&mut self, simd: S, bytes: &[u8]) -> Option<usize> {
        let (blocks, tail) = bytes.as_chunks::<BLOCK>();
        for (number, block) in blocks.iter().enumerate() {
            if let Some(length) = self.block(simd, block, BLOCK) {
                return Some(number * BLOCK + length);
            }
        }
        if tail.is_empty() {
            return None;
        }
        let mut padded = [b' '; BLOCK];
        padded[..tail.len()].copy_from_slice(tail);
        Some(blocks.len() * BLOCK + self.block(simd, &padded, tail.len())?)
    }

    /// Works on bit masks, where bit `n` stands for byte `n` of the block.
    #[inline(always)]
    fn block<S: Simd>(&mut self, simd: S, block: &[u8; BLOCK], length: usize) -> Option<usize> {
        let block = u8x64::from_slice(simd, block);
        let quotes = block.simd_eq(b'"').to_bitmask()
            & !self.escapes(block.simd_eq(b'\\').to_bitmask(), length);
        let strings = between(quotes) ^ if self.in_string { u64::MAX } else { 0 };
        self.in_string = strings >> 63 == 1;

        // Setting one bit turns square brackets into curly ones.
        let curly = block | 0x20;
        let opening = curly.simd_eq(b'{').to_bitmask() & !strings;
        let mut closing = curly.simd_eq(b'}').to_bitmask() & !strings;
        while closing != 0 {
            let at = closing.trailing_zeros();
            if self
                .depth
                .wrapping_add((opening & ((1 << at) - 1)).count_ones().into())
                == 1
            {
                self.escaped = false;
                return Some(at as usize + 1);
            }
            // It may dip below zero until this block's opening brackets are added.
            self.depth = self.depth.wrapping_sub(1);
            closing &= closing - 1;
        }
        self.depth = self.depth.wrapping_add(opening.count_ones().into());
        None
    }

    /// The bytes that a backslash escapes. They are rare enough to take one by one.
    #[inline(always)]
    fn escapes(&mut self, backslashes: u64, length: usize) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        let mut escaping = backslashes & !escaped;
        while escaping != 0 {
            let first = escaping & escaping.wrapping_neg();
            escaped |= first << 1;
            escaping &= !(first | first << 1);
            self.escaped = first == 1 << (length - 1);
        }
        escaped
    }
}

/// Sets each bit that has an odd number of set bits at or below it: from quotes, the strings.
#[inline(always)]
fn between(quotes: u64) -> u64 {
    [1, 2, 4, 8, 16, 32]
        .into_iter()
        .fold(quotes, |mask, shift| mask ^ mask << shift)
}
