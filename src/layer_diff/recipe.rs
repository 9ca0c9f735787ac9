//! How to deflate a segment's text as it was: the headers of its blocks, an encoder, and where that encoder is wrong.
//!
//! ```text
//! recipe     = block count, (position, field(header))..., encoder, correction...
//! correction = predictions to keep, predictions to drop, match count, (gap, length, distance)...
//! ```

use super::{
    deflate::{Block, MAX_BLOCKS, MAX_MATCH, Match, Tokens, WINDOW_BYTES},
    encoder::{ENCODERS, Window},
    types::{Error, SEGMENT_BYTES},
    wire::{field, number, put_field, put_number},
};

/// Above the worst case, in which there are `MAX_BLOCKS` of the longest headers and every match is spelled out.
pub const MAX_BYTES: usize = 8 * SEGMENT_BYTES;
const MAX_HEADER_BYTES: usize = 1024;
/// An encoder is taken for the right one if its corrections have less than a byte for this many matches.
const MATCHES_PER_BYTE: usize = 32;
/// What the right encoder may miss at the ends of a segment.
const EDGE_BYTES: usize = 64;

/// Encodes or decodes the recipes of one stream, in order.
#[derive(Default)]
pub struct Recipes {
    window: Window,
    encoder: usize,
    /// Segments that the encoder in use has predicted badly.
    misses: u64,
}

impl Recipes {
    pub fn encode(&mut self, text: &[u8], tokens: &Tokens) -> Vec<u8> {
        self.window.push(text);
        let mut recipe = Vec::new();
        put_number(&mut recipe, tokens.blocks.len());
        for block in &tokens.blocks {
            put_number(&mut recipe, block.at);
            put_field(&mut recipe, &block.header);
        }
        let corrections = self.choose_encoder(&tokens.matches);
        ENCODERS[self.encoder].finish(&mut self.window);
        put_number(&mut recipe, self.encoder);
        recipe.extend(corrections);
        recipe
    }

    /// Returns the chosen encoder's corrections.
    fn choose_encoder(&mut self, matches: &[Match]) -> Vec<u8> {
        let attempt = |encoder: usize| corrections(&ENCODERS[encoder].predict(&self.window), matches);
        let fits = |corrections: &[u8]| corrections.len() <= EDGE_BYTES + matches.len() / MATCHES_PER_BYTE;
        let (current, mut best) = (self.encoder, attempt(self.encoder));
        self.misses += u64::from(!fits(&best));
        // Trying them all is slow, so it is done ever more seldom for a stream that none of them fits.
        if self.misses.is_power_of_two() {
            for encoder in (0..ENCODERS.len()).filter(|&encoder| encoder != current) {
                if fits(&best) {
                    break;
                }
                let corrections = attempt(encoder);
                if corrections.len() < best.len() {
                    (self.encoder, best) = (encoder, corrections);
                }
            }
        }
        best
    }

    pub fn decode(&mut self, text: &[u8], mut recipe: &[u8]) -> Result<Tokens, Error> {
        self.window.push(text);
        let (recipe, mut tokens) = (&mut recipe, Tokens::default());
        for _ in 0..number(recipe, MAX_BLOCKS)? {
            tokens.blocks.push(Block { at: number(recipe, text.len())?, header: field(recipe, MAX_HEADER_BYTES)? });
        }
        let encoder = &ENCODERS[number(recipe, ENCODERS.len() - 1)?];
        let mut predicted = encoder.predict(&self.window).into_iter();
        encoder.finish(&mut self.window);
        while !recipe.is_empty() {
            let keep = number(recipe, predicted.len())?;
            tokens.matches.extend(predicted.by_ref().take(keep));
            let dropped = number(recipe, predicted.len())?;
            predicted.by_ref().take(dropped).for_each(drop);
            for _ in 0..number(recipe, text.len())? {
                let end = end_of(&tokens.matches);
                let at = end + number(recipe, text.len())?;
                let (length, distance) = (number(recipe, MAX_MATCH)?, number(recipe, WINDOW_BYTES)?);
                if at >= text.len() || tokens.matches.len() >= text.len() {
                    return Err(Error::Damaged("a recipe has a match past the end of its text"));
                }
                tokens.matches.push(Match::new(at, length, distance));
            }
        }
        Ok(tokens)
    }
}

fn corrections(mut predicted: &[Match], actual: &[Match]) -> Vec<u8> {
    let (mut out, mut done) = (Vec::new(), 0);
    while done < actual.len() {
        let keep = predicted.iter().zip(&actual[done..]).take_while(|(a, b)| a == b).count();
        (predicted, done) = (&predicted[keep..], done + keep);
        let (mut dropped, mut next) = (0, done);
        while let Some(wanted) = actual.get(next) {
            dropped += predicted[dropped..].iter().take_while(|it| it.at < wanted.at).count();
            if predicted.get(dropped) == Some(wanted) {
                break;
            }
            next += 1;
        }
        [keep, dropped, next - done].into_iter().for_each(|count| put_number(&mut out, count));
        for (index, it) in actual.iter().enumerate().take(next).skip(done) {
            let gap = it.at as usize - end_of(&actual[..index]);
            [gap, it.length.into(), it.distance.into()].into_iter().for_each(|number| put_number(&mut out, number));
        }
        (predicted, done) = (&predicted[dropped..], next);
    }
    out
}

fn end_of(matches: &[Match]) -> usize {
    matches.last().map_or(0, |last| last.at as usize + usize::from(last.length))
}
