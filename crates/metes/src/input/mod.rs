//! Reads manifests, either as a stream of YAML documents or as a `kind: List`.

mod class;

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail};
use metes_yaml::{File, Limits};
use serde_json::Value;

/// Far above any real manifest, but low enough that an oversized file is rejected within a second.
const LIMITS: Limits = Limits { mebibytes: 16, values: 250_000 };

pub(crate) struct Manifest {
    /// The file's name, for error messages.
    pub(crate) name: String,
    file: File,
    pub(crate) objects: Vec<Value>,
}

impl Manifest {
    /// `-` is standard input.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::parse("standard input".into(), std::io::stdin());
        }
        let file = std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Self::parse(path.display().to_string(), file)
    }

    fn parse(name: String, source: impl Read) -> Result<Self> {
        let (file, mut objects) = (File::read(name.clone(), source, LIMITS)?, Vec::new());
        for document in file.documents::<Value>()? {
            flatten(document, &mut objects).with_context(|| format!("{name}, object {}", objects.len() + 1))?;
        }
        Ok(Self { name, file, objects })
    }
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
        _ => bail!("not a Kubernetes object, because apiVersion, kind or metadata is missing"),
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
            (" ".repeat((16 << 20) + 1), "16 MiB"),
            ("[".repeat(65) + &"]".repeat(65), "deeper than 64"),
            (doubling, "aliases"),
            (wide, "aliases"),
            (deepening, "aliases"),
            ("a: 1\n\0".into(), "UTF-8"),
            ("kind: A\nkind: B\n".into(), "f:2"),
            ("just text".into(), "not a Kubernetes object"),
        ] {
            let error = format!("{:#}", parse(&input).unwrap_err());
            assert!(error.contains(expected), "{:.40}: {error}", input);
        }
    }
}
