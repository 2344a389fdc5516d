//! Finds the manual's pages and their code blocks, for the tests that check the manual.

use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Every Markdown file in the repository's root and, at any depth, under `docs`.
pub fn pages() -> Vec<PathBuf> {
    let root = glob::Pattern::escape(root().to_str().unwrap());
    let matches = |pattern| glob::glob(&format!("{root}/{pattern}")).unwrap();
    ["*.md", "docs/**/*.md"].into_iter().flat_map(matches).map(Result::unwrap).collect()
}

/// The fenced code blocks of one language in a page.
pub fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
