//! Finds the structure of JSON without reading its values.
//!
//! Nothing is validated, because the text comes from the API server or from serde_json.

/// The scanner state that carries over from one chunk to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Carry {
    in_string: bool,
    /// The next byte follows a backslash.
    escaped: bool,
}

/// The punctuation outside strings.
pub(super) struct Marks<'a> {
    text: &'a [u8],
    at: usize,
    pub(super) carry: Carry,
}

impl<'a> Marks<'a> {
    pub(super) fn new(text: &'a [u8], carry: Carry) -> Self {
        Self { text, at: 0, carry }
    }

    /// The index of the next bracket. With `separators`, commas and colons count too.
    pub(super) fn next(&mut self, separators: bool) -> Option<usize> {
        let Carry { in_string, escaped } = &mut self.carry;
        while let Some(byte) = self.text.get(self.at) {
            self.at += 1;
            match byte {
                _ if *escaped => *escaped = false,
                b'"' => *in_string = !*in_string,
                b'\\' => *escaped = true,
                _ if *in_string => {
                    self.at += self.text[self.at..].iter().take_while(|it| !matches!(it, b'"' | b'\\')).count()
                }
                b'{' | b'}' | b'[' | b']' => return Some(self.at - 1),
                b',' | b':' if separators => return Some(self.at - 1),
                _ => {}
            }
        }
        None
    }
}

/// Calls `part` for each piece between the top-level commas and colons of an object or array in `brackets`.
pub(super) fn split<'a>(text: &'a [u8], brackets: [u8; 2], mut part: impl FnMut(&'a [u8])) -> Option<()> {
    let inner = text.trim_ascii().strip_prefix(&brackets[..1])?.strip_suffix(&brackets[1..])?.trim_ascii();
    let (mut marks, mut depth, mut start) = (Marks::new(inner, Carry::default()), 0_usize, 0);
    while let Some(at) = marks.next(depth == 0) {
        match inner[at] {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ => part(inner[std::mem::replace(&mut start, at + 1)..at].trim_ascii()),
        }
    }
    if !inner.is_empty() {
        part(inner[start..].trim_ascii());
    }
    (depth == 0 && !marks.carry.in_string).then_some(())
}
