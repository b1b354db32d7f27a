//! Reading the file in which gVisor saves its kernel: graphs of numbered objects, in the format of its `pkg/state/wire`.

use std::ops::Range;

const MAGIC: &[u8] = b"gVisorSF";
const DIGEST_BYTES: usize = 32;
/// Set in the count that begins a graph.
const GRAPH_FLAG: u64 = 1 << 63;

const BOOL: u64 = 0;
const INT: u64 = 1;
const UINT: u64 = 2;
const FLOAT32: u64 = 3;
const FLOAT64: u64 = 4;
const NIL: u64 = 5;
const REFERENCE: u64 = 6;
const STRING: u64 = 7;
const SLICE: u64 = 8;
const ARRAY: u64 = 9;
const MAP: u64 = 10;
const STRUCT: u64 = 11;
const NO_FIELDS: u64 = 12;
const FIELDS: u64 = 13;
const INTERFACE: u64 = 14;
const COMPLEX64: u64 = 15;
const COMPLEX128: u64 = 16;
const TYPE: u64 = 17;

/// As much of a value as anyone here needs.
pub enum SavedValue {
    Number(SavedNumber),
    /// The number of an object.
    Reference(u64),
    Map(Vec<(Self, Self)>),
    /// The number of its type, and its fields.
    Struct(u64, Box<Self>),
    Fields(Vec<Self>),
    Other,
}

#[derive(Clone)]
pub struct SavedNumber {
    /// A signed one is in zigzag.
    pub value: u64,
    /// Where its bytes are in the file.
    pub place: Range<usize>,
}

impl SavedValue {
    /// `None` unless this is a struct of that type.
    pub fn field(&self, types: &[SavedType], type_name: &str, name: &str) -> Option<&Self> {
        let Self::Struct(number, fields) = self else { return None };
        let Self::Fields(fields) = &**fields else { return None };
        let kind =
            types.get(usize::try_from(*number).ok()?.checked_sub(1)?).filter(|it| it.name == type_name)?;
        fields.get(kind.fields.iter().position(|it| it == name)?)
    }
}

pub struct SavedType {
    pub name: String,
    pub fields: Vec<String>,
}

/// Each method gives `None` at the end of the file, or where that has another format.
#[derive(Clone)]
pub struct StateReader<'a> {
    bytes: &'a [u8],
    position: usize,
    /// Releases before September 2024 put its length before every write. This is what is left of the current one.
    chunk: Option<u32>,
}

impl<'a> StateReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let (length, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let after_metadata = rest.get(usize::try_from(u64::from_be_bytes(*length)).ok()?..)?;
        // Later releases have no digest. Where it would end, they have the name of their first type.
        [DIGEST_BYTES, 0].into_iter().find_map(|digest| {
            let graphs = after_metadata.get(digest..)?;
            let reader = Self {
                bytes,
                position: bytes.len() - graphs.len(),
                chunk: (*graphs.first()? == 0).then_some(0),
            };
            (reader.clone().number()? >= GRAPH_FLAG).then_some(reader)
        })
    }

    /// Shows `visit` each object of the next graph, with its number and the graph's types, which count from 1.
    pub fn graph(&mut self, mut visit: impl FnMut(u64, SavedValue, &[SavedType])) -> Option<()> {
        let (mut left, mut types) = (self.number()?.checked_sub(GRAPH_FLAG)?, Vec::new());
        while left > 0 {
            match self.number()? {
                TYPE => types.push(SavedType { name: self.text()?, fields: self.list(Self::text)? }),
                UINT => {
                    visit(self.number()?, self.value()?, &types);
                    left -= 1;
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn value(&mut self) -> Option<SavedValue> {
        let kind = self.number()?;
        self.value_of(kind)
    }

    fn value_of(&mut self, kind: u64) -> Option<SavedValue> {
        let start = self.position;
        match kind {
            INT | UINT => {
                let value = self.number()?;
                return Some(SavedValue::Number(SavedNumber { value, place: start..self.position }));
            }
            REFERENCE => return self.reference().map(SavedValue::Reference),
            STRUCT => return Some(SavedValue::Struct(self.number()?, self.value()?.into())),
            FIELDS => return self.list(Self::value).map(SavedValue::Fields),
            MAP => {
                let (mut key, mut value) = (None, None);
                return self
                    .list(|this| Some((this.item(&mut key)?, this.item(&mut value)?)))
                    .map(SavedValue::Map);
            }
            ARRAY => {
                let mut kind = None;
                self.list(|this| this.item(&mut kind).map(drop))?;
            }
            NIL | NO_FIELDS => {}
            BOOL | FLOAT32 | FLOAT64 => self.skip_numbers(1)?,
            COMPLEX64 | COMPLEX128 => self.skip_numbers(2)?,
            STRING => drop(self.list(|this| this.byte().map(drop))?),
            SLICE => drop(self.skip_numbers(2).and_then(|()| self.reference())?),
            INTERFACE => drop(self.skip_type().and_then(|()| self.value())?),
            _ => return None,
        }
        Some(SavedValue::Other)
    }

    /// In an array or a map, only the first says what kind they all are.
    fn item(&mut self, kind: &mut Option<u64>) -> Option<SavedValue> {
        *kind = kind.or_else(|| self.number());
        self.value_of((*kind)?)
    }

    fn reference(&mut self) -> Option<u64> {
        let object = self.number()?;
        // An even number is an index. An odd one is the negated length of a field's name, in zigzag.
        let step = |this: &mut Self| {
            this.number().and_then(|n| (0..n % 2 * n.div_ceil(2)).try_for_each(|_| this.byte().map(drop)))
        };
        if !self.list(step)?.is_empty() {
            self.skip_type()?;
        }
        Some(object)
    }

    fn skip_type(&mut self) -> Option<()> {
        // A named type, a pointer, an array, a slice, a map, and none.
        let (numbers, types) =
            *[(1, 0), (0, 1), (1, 1), (0, 1), (0, 2), (0, 0)].get(usize::from(self.byte()?))?;
        self.skip_numbers(numbers)?;
        (0..types).try_for_each(|_| self.skip_type())
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.list(Self::byte)?).ok()
    }

    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    fn skip_numbers(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.number().map(drop))
    }

    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn byte(&mut self) -> Option<u8> {
        if let Some(left) = &mut self.chunk {
            while *left == 0 {
                *left = u32::from_be_bytes(*self.bytes.get(self.position..)?.first_chunk()?);
                self.position += size_of::<u32>();
            }
            *left -= 1;
        }
        self.position += 1;
        self.bytes.get(self.position - 1).copied()
    }

    /// The bytes that give a number another value, below 128, and keep its length.
    pub fn replaced(&self, SavedNumber { place, .. }: &SavedNumber, mut value: u8) -> Vec<u8> {
        let mut bytes = self.bytes[place.clone()].to_vec();
        let mut reader = Self { position: place.start, chunk: self.chunk.and(Some(0)), ..*self };
        while reader.position < place.end
            && let Some(old) = reader.byte()
        {
            bytes[reader.position - 1 - place.start] = old & 0x80 | std::mem::take(&mut value);
        }
        bytes
    }
}
