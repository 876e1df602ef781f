//! Taking a target's input apart.

use bytemuck::Pod;

/// The bytes that are left.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// Zeros follow the end.
    pub fn take<T: Pod>(&mut self) -> T {
        let (mut value, bytes) = (T::zeroed(), self.bytes(size_of::<T>()));
        bytemuck::bytes_of_mut(&mut value)[..bytes.len()].copy_from_slice(bytes);
        value
    }

    pub fn choose<'b, T>(&mut self, all: &'b [T]) -> &'b T {
        &all[usize::from(self.take::<u8>()) % all.len()]
    }

    fn bytes(&mut self, length: usize) -> &'a [u8] {
        let (bytes, rest) = self.0.split_at(length.min(self.0.len()));
        self.0 = rest;
        bytes
    }

    /// The reverse of [`framed`].
    pub fn pieces(mut self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let length = (!self.0.is_empty()).then(|| self.take::<u16>())?;
            Some(self.bytes(length.into()))
        })
    }

    /// Spends the rest on changes to `bytes`. This suits what is too large to be the input itself.
    pub fn damage(mut self, bytes: &mut [u8]) {
        while !self.0.is_empty() {
            let (place, shape) = (self.take::<u32>() as usize, self.take::<u8>());
            // Counts and offsets gather at the start of a table.
            let place = (place >> (shape / 4 % 32)) % bytes.len();
            let new = self.bytes(1 << (shape % 4));
            (bytes[place..].iter_mut().zip(new)).for_each(|(byte, new)| *byte = *new);
        }
    }
}

/// Each piece, after its length.
pub fn framed(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let frame = |piece: &[u8]| [&(piece.len() as u16).to_ne_bytes(), piece].concat();
    let framed = pieces.into_iter().map(|piece| frame(piece.as_ref()));
    framed.flatten().collect()
}
