//! Decompresses a stream. A compressed watch has many gzip members, and kube's decoder stops after the first.

use std::io::{Result, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;

/// Output is handed over at about this size, because a few compressed bytes can stand for megabytes.
const PIECE: usize = 32 << 10;

pub(super) struct Gunzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    input: Bytes,
    has_begun: bool,
}

impl Default for Gunzip {
    fn default() -> Self {
        Self { decoder: MultiGzDecoder::new(Vec::new()), input: Bytes::new(), has_begun: false }
    }
}

impl Gunzip {
    /// Call this only once [`Self::next`] has returned `None`.
    pub(super) fn push(&mut self, input: Bytes) {
        self.has_begun |= !input.is_empty();
        self.input = input;
    }

    /// The next piece of output, or `None` if that needs more input. Nothing is held back, since a watch may go quiet.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.input.is_empty() && self.decoder.get_ref().len() < PIECE {
            let taken = self.decoder.write(&self.input)?;
            self.input.advance(taken);
            self.decoder.flush()?;
        }
        Ok(Some(std::mem::take(self.decoder.get_mut())).filter(|piece| !piece.is_empty()).map(Bytes::from))
    }

    /// Fails if the input has ended within a member. A watch that had no event has no member.
    pub(super) fn finish(&mut self) -> Result<()> {
        if self.has_begun { self.decoder.try_finish() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn member(text: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    fn feed(gunzip: &mut Gunzip, input: &[u8], chunk: usize) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        for chunk in input.chunks(chunk) {
            gunzip.push(Bytes::copy_from_slice(chunk));
            while let Some(piece) = gunzip.next()? {
                assert!(piece.len() <= 4 * PIECE, "{}", piece.len());
                output.extend(piece);
            }
        }
        Ok(output)
    }

    #[test]
    fn each_member_comes_out_whole_before_the_next_arrives_however_it_is_split() {
        for chunk in [1, 7, 4096, usize::MAX] {
            let mut gunzip = Gunzip::default();
            gunzip.finish().unwrap();
            for text in [&b"first"[..], &vec![b'x'; 3 << 20], b"", b"last"] {
                assert!(feed(&mut gunzip, &member(text), chunk).unwrap() == text);
            }
            gunzip.finish().unwrap();
        }
    }

    #[test]
    fn a_cut_or_damaged_stream_is_never_taken_for_other_text() {
        let text = b"a list of Nodes, a list of Services";
        let whole = member(text);
        let read = |input: &[u8]| {
            let mut gunzip = Gunzip::default();
            feed(&mut gunzip, input, 5).and_then(|output| gunzip.finish().map(|()| output)).ok()
        };
        for place in 1..whole.len() {
            assert_eq!(read(&whole[..place]), None, "cut at {place}");
            let mut damaged = whole.clone();
            damaged[place] ^= 0x55;
            assert!(read(&damaged).is_none_or(|output| output == text), "damaged at {place}");
        }
    }
}
