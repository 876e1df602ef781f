//! Field offsets from the kernel's description of its own types (BTF).
//!
//! The general BTF libraries index or copy every one of the kernel's 130,000 types. Finding a dozen
//! structures needs one pass, and nothing but their places.

use foldhash::HashMap;

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// How deeply anonymous members may nest.
const MAX_DEPTH: u32 = 8;

pub struct Btf<'data> {
    types: &'data [[u8; 4]],
    strings: &'data [u8],
    /// Where each type starts in `types`, by its number.
    places: Vec<u32>,
    /// Several structures may share a name.
    wanted: HashMap<&'data [u8], Vec<u32>>,
}

impl<'data> Btf<'data> {
    /// Prepares for questions about the named `structures`. `None` if `bytes` are not BTF.
    pub fn parse(bytes: &'data [u8], structures: &[&'data str]) -> Option<Self> {
        let field =
            |n: usize| Some(u32::from_ne_bytes(*bytes.get(4 * n..)?.first_chunk()?) as usize);
        if field(0)? as u16 != MAGIC {
            return None;
        }
        let section = |n| {
            bytes
                .get(field(1)?..)?
                .get(field(n)?..)?
                .get(..field(n + 1)?)
        };
        let mut btf = Self {
            types: section(2)?.as_chunks().0,
            strings: section(4)?,
            places: vec![u32::MAX],
            wanted: structures
                .iter()
                .map(|name| (name.as_bytes(), Vec::new()))
                .collect(),
        };
        let mut place = 0;
        while (place as usize) < btf.types.len() {
            let (kind, count) = btf.shape(place)?;
            if kind == STRUCT
                && let Some(found) = btf.wanted.get_mut(btf.name(place)?)
            {
                found.push(place);
            }
            btf.places.push(place);
            // Three words, and then what `include/uapi/linux/btf.h` gives each kind.
            place = place.checked_add(
                3 + match kind {
                    1 | 14 | 17 => 1,
                    3 => 3,
                    STRUCT | UNION | 15 | 19 => 3 * count,
                    6 | 13 => 2 * count,
                    2 | 7..=12 | 16 | 18 => 0,
                    _ => return None,
                },
            )?;
        }
        Some(btf)
    }

    /// The offset in bytes of a field, such as `thread.fsbase`, in a structure.
    pub fn offset(&self, structure: &str, path: &str) -> Option<u32> {
        self.wanted
            .get(structure.as_bytes())?
            .iter()
            .find_map(|&place| {
                let found = path
                    .split('.')
                    .try_fold((0, place), |(offset, place), name| {
                        let (further, place) = self.member(place, name.as_bytes(), 0)?;
                        Some((further.checked_add(offset)?, place))
                    });
                Some(found?.0)
            })
    }

    /// A member's offset, and the place of its type.
    fn member(&self, place: u32, name: &[u8], depth: u32) -> Option<(u32, u32)> {
        let (kind, count) = self.shape(place)?;
        if !matches!(kind, STRUCT | UNION) || depth > MAX_DEPTH {
            return None;
        }
        (1..=count).map(|n| place + 3 * n).find_map(|member| {
            let inner = *self.places.get(self.word(member + 1)? as usize)?;
            let offset = (self.word(member + 2)? & 0xff_ffff) / 8;
            match self.name(member)? {
                b"" => {
                    let (further, place) = self.member(inner, name, depth + 1)?;
                    Some((offset + further, place))
                }
                found => (found == name).then_some((offset, inner)),
            }
        })
    }

    fn word(&self, place: u32) -> Option<u32> {
        self.types
            .get(place as usize)
            .copied()
            .map(u32::from_ne_bytes)
    }

    /// A type's kind, and its number of members.
    fn shape(&self, place: u32) -> Option<(u32, u32)> {
        let info = self.word(place.checked_add(1)?)?;
        Some((info >> 24 & 0x1f, info & 0xffff))
    }

    fn name(&self, place: u32) -> Option<&'data [u8]> {
        self.strings
            .get(self.word(place)? as usize..)?
            .split(|&byte| byte == 0)
            .next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; union { struct inner b; }; }` and `struct inner { int a; int c; }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0inner\0a\0b\0c\0\0";
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[1, STRUCT << 24 | 2, 16, 13, 1, 0, 0, 3, 64],
            &[0, UNION << 24 | 1, 8, 15, 4, 0],
            &[7, STRUCT << 24 | 2, 8, 13, 1, 0, 17, 1, 32],
        ];
        let length = 4 * types.concat().len() as u32;
        let header = [
            u32::from(MAGIC) | 1 << 16,
            24,
            0,
            length,
            length,
            strings.len() as u32,
        ];
        let words = [&header[..], &types.concat()].concat();
        [bytemuck::cast_slice(&words), &strings[..]].concat()
    }

    #[test]
    fn fields_are_found_through_anonymous_members() {
        let bytes = sample();
        let btf = Btf::parse(&bytes, &["outer"]).unwrap();
        assert_eq!(btf.offset("outer", "a"), Some(0));
        assert_eq!(btf.offset("outer", "b.c"), Some(12));
        assert_eq!(btf.offset("outer", "c"), None);
    }

    #[test]
    fn damaged_bytes_give_an_answer_or_none() {
        let mut random = fastrand::Rng::with_seed(1);
        let answers = (0..20_000).filter_map(|_| {
            let mut bytes = sample();
            for _ in 0..3 {
                let place = random.usize(..bytes.len());
                bytes[place] = random.u8(..);
            }
            Btf::parse(&bytes, &["outer"])?.offset("outer", "b.c")
        });
        assert!((1..20_000).contains(&answers.count()));
    }
}
