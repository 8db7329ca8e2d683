//! gzip and zstd behind one interface.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use http::HeaderValue;
use zstd::zstd_safe::CParameter;

use super::accept::Accepted;
use crate::limit::{
    CallerId,
    memory::{Memory, Permit, Use},
};

/// Several times as fast as Nomad's own gzip. Level 1 is half as large again, and level 5 takes
/// twice as long to save a fifth.
const GZIP_LEVEL: u32 = 2;
/// On Nomad's lists, even the fastest of the usual levels is smaller than Nomad's gzip.
const ZSTD_LEVEL: i32 = 1;
/// A window of 256 KiB and a small hash table keep an encoder within [`ZSTD_ENCODER`]. Nomad's
/// lists come out no larger than with the level's own settings, and a fifth larger with half this
/// window.
const ZSTD_SETTINGS: [CParameter; 2] = [CParameter::WindowLog(18), CParameter::HashLog(12)];

/// Its state of just over 1 MiB, and an output buffer.
const ZSTD_ENCODER: usize = 1152 << 10;

pub enum Codec {
    Gzip,
    /// The permit is for the encoder's memory.
    Zstd(Permit),
}

impl Codec {
    /// The best that the caller accepts. It is zstd only while the memory budget has room for
    /// another encoder, so that nobody has to wait for one.
    pub fn choose(accepted: Accepted, memory: &Memory, caller: CallerId) -> Option<Self> {
        if accepted.prefers_zstd
            && let Ok(permit) = memory.limiter.try_take(Use::Encoder, caller, ZSTD_ENCODER)
        {
            return Some(Self::Zstd(permit));
        }
        accepted.gzip.then_some(Self::Gzip)
    }

    /// The value of `Content-Encoding`.
    pub fn name(&self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Gzip => "gzip",
            Self::Zstd(_) => "zstd",
        })
    }
}

/// Collects its output in memory.
pub enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Zstd {
        encoder: zstd::Encoder<'static, Vec<u8>>,
        _permit: Permit,
    },
}

impl Encoder {
    pub fn new(codec: Codec) -> io::Result<Self> {
        match codec {
            Codec::Gzip => Ok(Self::Gzip(GzEncoder::new(
                Vec::new(),
                Compression::new(GZIP_LEVEL),
            ))),
            Codec::Zstd(permit) => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                for setting in ZSTD_SETTINGS {
                    encoder.set_parameter(setting)?;
                }
                Ok(Self::Zstd {
                    encoder,
                    _permit: permit,
                })
            }
        }
    }

    pub fn input(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(encoder) => encoder,
            Self::Zstd { encoder, .. } => encoder,
        }
    }

    /// What has been compressed so far. The caller may take it.
    pub fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Zstd { encoder, .. } => encoder.get_mut(),
        }
    }

    /// Returns the output that has not been taken yet, up to the format's end.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd { encoder, .. } => encoder.finish(),
        }
    }
}

#[cfg(test)]
mod tests {
    use zstd::zstd_safe::{CCtx, InBuffer, OutBuffer};

    use super::*;

    #[test]
    fn a_zstd_encoder_takes_no_more_than_is_counted_for_it() {
        let mut context = CCtx::create();
        context
            .set_parameter(CParameter::CompressionLevel(ZSTD_LEVEL))
            .unwrap();
        for setting in ZSTD_SETTINGS {
            context.set_parameter(setting).unwrap();
        }
        let input = vec![b'x'; 4 << 20];
        let mut output = vec![0; 1 << 20];
        context
            .compress_stream(
                &mut OutBuffer::around(&mut output[..]),
                &mut InBuffer::around(&input),
            )
            .unwrap();
        assert!(
            (ZSTD_ENCODER / 2..=ZSTD_ENCODER).contains(&context.sizeof()),
            "{}",
            context.sizeof()
        );
    }
}
