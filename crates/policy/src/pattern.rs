//! Patterns, in which `*` matches anything and every other character itself.

use metes_api::Pattern;

/// Whether all of `text` matches `pattern`.
pub fn matches(pattern: &Pattern, text: &str) -> bool {
    matches_parts(pattern.0.split('*'), text)
}

/// Whether `text` consists of these literal parts in order, with anything between them.
pub fn matches_parts(mut parts: impl DoubleEndedIterator<Item = impl AsRef<str>>, text: &str) -> bool {
    let Some(mut rest) = parts.next().and_then(|first| text.strip_prefix(first.as_ref())) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        match rest.split_once(part.as_ref()) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    rest.ends_with(last.as_ref())
}

/// Whether `provider_id` matches one of a class's `providerIDs`. An empty list allows any providerID.
pub fn allows(patterns: &[Pattern], provider_id: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, provider_id))
}

/// The RE2 expression that accepts what [`allows`] does.
pub fn regex(patterns: &[Pattern]) -> String {
    let escape = |character: char| match character {
        '*' => ".*".into(),
        '\\' | '.' | '+' | '?' | '(' | ')' | '|' | '[' | ']' | '{' | '}' | '^' | '$' => format!("\\{character}"),
        _ => character.to_string(),
    };
    let translate = |pattern: &Pattern| pattern.0.chars().map(escape).collect::<String>();
    let any = if patterns.is_empty() { vec![".*".to_owned()] } else { patterns.iter().map(translate).collect() };
    format!("(?s)^(?:{})$", any.join("|"))
}

/// The patterns as a message shows them: quoted, on one line.
pub fn quoted(patterns: &[Pattern]) -> String {
    crate::list(patterns.iter().map(|pattern| format!("{:?}", pattern.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        for (pattern, text, fits) in [
            ("aws:///eu-*", "aws:///eu-west-1a/i-1", true),
            ("aws:///eu-*", "aws:///us-east-1a/i-1", false),
            ("*", "", true),
            ("a", "ab", false),
            ("a*a", "a", false),
            ("a*b*c", "a-c-b-c", true),
            ("a*b*b", "a-b", false),
            ("a**", "a\nb", true),
            ("a?[b]{c,d}", "a?[b]{c,d}", true),
            ("a?", "ab", false),
            ("\\*", "\\x", true),
        ] {
            assert_eq!(matches(&Pattern(pattern.into()), text), fits, "{pattern:?} on {text:?}");
        }
    }
}
