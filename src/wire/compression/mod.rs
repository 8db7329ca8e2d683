//! Compresses answers for callers, and decompresses Nomad's.

mod accept;
mod encoder;
pub mod gunzip;
mod stream;

pub use self::{
    accept::Accepted,
    encoder::{Codec, Encoder},
    stream::compress,
};
