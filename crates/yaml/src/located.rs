//! The position of each value in a file. This is slow to read, so it is used only to report an error.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// A YAML value with the line of each of its fields or items.
#[derive(Default)]
pub struct Located {
    text: String,
    is_list: bool,
    /// The fields or items, each with its key or index, and its line and column.
    parts: Vec<(String, (u64, u64), Located)>,
}

impl Located {
    /// The line and the value at `path`, which consists of keys and zero-based indexes.
    pub fn find(&self, path: &[impl AsRef<str>]) -> Option<(u64, &Self)> {
        path.iter().try_fold((0, self), |(_, tree), key| {
            tree.parts.iter().find(|(name, ..)| name == key.as_ref()).map(|(_, (line, _), part)| (*line, part))
        })
    }

    /// The path to the value that begins at a line and column, such as `.machines[0].name`.
    pub(crate) fn path_at(&self, place: (u64, u64)) -> String {
        // A mapping without braces begins where its first key does.
        let begun = self.parts.iter().filter(|(_, at, _)| *at < place || (self.is_list && *at == place));
        match begun.max_by_key(|(_, at, _)| *at) {
            Some((number, _, part)) if self.is_list => format!("[{number}]{}", part.path_at(place)),
            Some((key, _, part)) => format!(".{}{}", key.escape_debug(), part.path_at(place)),
            None => String::new(),
        }
    }

    /// The value's text, if it is a string.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The values of a mapping, or the items of a list.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        self.parts.iter().map(|(.., part)| part)
    }
}

impl<'de> Deserialize<'de> for Located {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Located {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Self>()? {
            self.parts.push((key.value, (key.defined.line(), key.defined.column()), value));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.parts.push((self.parts.len().to_string(), (item.defined.line(), item.defined.column()), item.value));
        }
        Ok(Self { is_list: true, ..self })
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self { text: text.into(), ..self })
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}
