//! The entries of a folder that `--exclude` leaves out.

use std::{path::Path, str::FromStr};

use globset::{GlobBuilder, GlobMatcher};

/// One glob, in which only `**` crosses a `/`.
#[derive(Clone, Debug)]
pub struct Exclude(GlobMatcher);

impl FromStr for Exclude {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let glob = text.trim_start_matches("./").trim_end_matches('/');
        if glob.is_empty() {
            return Err("a glob is needed, such as charts or '**/test/*.yaml'".into());
        }
        let glob = GlobBuilder::new(glob).literal_separator(true).build();
        Ok(Self(glob.map_err(|error| error.kind().to_string())?.compile_matcher()))
    }
}

impl Exclude {
    /// By its name, its path from the folder, or its path as messages show it.
    pub(crate) fn matches(&self, folder: &Path, entry: &Path) -> bool {
        let shown = entry.strip_prefix(".").unwrap_or(entry);
        let forms = [entry.file_name().map(Path::new), entry.strip_prefix(folder).ok(), Some(shown)];
        forms.into_iter().flatten().any(|form| self.0.is_match(form))
    }
}
