//! Reads manifests as people save them: any line ends, a BOM, UTF-16, anchors, empty documents, `kind: List`, JSON.

mod class;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

const SIZE_LIMIT: usize = 16 << 20;
const DEPTH_LIMIT: usize = 64;
/// Far more than any real manifest has, and few enough to refuse within a second.
const VALUE_LIMIT: usize = 250_000;

/// A file of Kubernetes objects.
pub(crate) struct Manifest {
    /// As an error names it.
    pub(crate) name: String,
    text: String,
    pub(crate) objects: Vec<Value>,
}

impl Manifest {
    /// `-` is standard input.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let (name, source): (_, Box<dyn Read>) = if path == Path::new("-") {
            ("standard input".to_owned(), Box::new(std::io::stdin()))
        } else {
            let file = std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
            (path.display().to_string(), Box::new(file))
        };
        let mut bytes = Vec::new();
        source.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        Self::parse(name, &bytes)
    }

    pub(crate) fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        paths.iter().map(|path| Self::read(path)).collect()
    }

    pub(crate) fn parse(name: String, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= SIZE_LIMIT, "{name} is over the limit of 16 MiB; split it");
        let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
        ensure!(
            !damaged && !text.contains('\0'),
            "{name} is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8"
        );
        // Files that were joined with `cat` have a mark each.
        let text = text.replace("\r\n", "\n").replace("\n\u{feff}", "\n");

        let mut objects = Vec::new();
        for document in documents::<Value>(&name, &text)? {
            flatten(document, &mut objects).with_context(|| format!("{name}, object {}", objects.len() + 1))?;
        }
        Ok(Self { name, text, objects })
    }
}

/// JSON is YAML too, so one parser with one set of limits reads both.
fn documents<T: DeserializeOwned>(name: &str, text: &str) -> Result<Vec<T>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_LIMIT,
            max_nodes: VALUE_LIMIT,
            max_total_scalar_bytes: SIZE_LIMIT,
            max_documents: VALUE_LIMIT,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: VALUE_LIMIT },
        // As kubectl reads `defaultMode: 0640`.
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let place = error.location().map(|place| format!(":{}", place.line())).unwrap_or_default();
        let text = error.to_string();
        if text.contains("budget") || text.contains("limit") {
            anyhow!("{name}{place}: with its aliases expanded it is over 16 MiB or {VALUE_LIMIT} values, or nested deeper than {DEPTH_LIMIT}")
        } else {
            anyhow!("{name}{place}: {text}")
        }
    })
}

fn flatten(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    let is_list =
        document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document.get("items").is_some();
    if is_list {
        document = document["items"].take();
    }
    match document {
        Value::Null => {}
        Value::Array(items) => items.into_iter().try_for_each(|item| flatten(item, objects))?,
        object if object["kind"].is_string() && object["apiVersion"].is_string() && object["metadata"].is_object() => {
            objects.push(object)
        }
        _ => bail!("it is no Kubernetes object: it needs apiVersion, kind and metadata"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "apiVersion: v1\nkind: A\nmetadata: {name: é, labels: {a: b}}\nmode: 416\ntext: |\n  one\n  two\n---\n\
                         apiVersion: v1\nkind: B\nmetadata: {name: b}\n";

    fn parse(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>> {
        Manifest::parse("f".into(), bytes.as_ref()).map(|manifest| manifest.objects)
    }

    #[test]
    fn files_as_people_save_them_read_as_clean_ones() {
        let clean = parse(CLEAN).unwrap();
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
        };
        let list = json!({"apiVersion": "v1", "kind": "List", "items": clean});
        let variants: [Vec<u8>; 10] = [
            CLEAN.replace('\n', "\r\n").into(),
            format!("\u{feff}{}", CLEAN.replace("---\n", "\u{feff}---\n")).into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            format!("# note\n---\n---\n{}\n---\n# only a comment\n", CLEAN.replace("kind: A", "kind: A # note")).into(),
            CLEAN
                .replace("apiVersion: v1\nkind: A", "apiVersion: &v v1\nkind: A")
                .replace("{a: b}", "{<<: {a: b}}")
                .into(),
            CLEAN.replace("416", "0640").into(),
            serde_saphyr::to_string(&list).unwrap().into(),
            list.to_string().into(),
            format!("{list:#}").replace("  ", "\t").replace("\\n\t", "\\n  ").into(),
        ];
        for (number, variant) in variants.iter().enumerate() {
            assert_eq!(parse(variant).unwrap(), clean, "variant {number}");
        }
    }

    #[test]
    fn input_past_a_limit_is_refused() {
        let doubling =
            (1..40).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(32));
        let deepening =
            (1..40).fold("a0: &a0 [x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [[*a{}]]\n", n - 1));
        for (input, expected) in [
            (" ".repeat(SIZE_LIMIT + 1), "16 MiB"),
            ("[".repeat(65) + &"]".repeat(65), "deeper than 64"),
            (doubling, "aliases"),
            (wide, "aliases"),
            (deepening, "aliases"),
            ("a: 1\n\0".into(), "UTF-8"),
            ("kind: A\nkind: B\n".into(), "f:2"),
            ("just text".into(), "no Kubernetes object"),
        ] {
            let error = format!("{:#}", parse(&input).unwrap_err());
            assert!(error.contains(expected), "{:.40}: {error}", input);
        }
    }
}
