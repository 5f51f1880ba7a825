//! The documents of a file.

use std::{io::Read, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::yaml::{Documents, Tree};

use super::Error;

/// UTF-8, or UTF-16 with a byte-order mark.
pub(super) fn text(file: &Path, reader: impl Read) -> Result<String, Error> {
    let (mut decoder, mut bytes) = (DecodeReaderBytesBuilder::new(), Vec::new());
    let read = decoder.utf8_passthru(true).strip_bom(true).build(reader).read_to_end(&mut bytes);
    read.map_err(|error| Error::new(file, None, error))?;
    String::from_utf8(bytes).map_err(|error| {
        let breaks =
            error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n');
        Error::new(file, (breaks.count() + 1).try_into().ok(), "this is not UTF-8 text")
    })
}

/// Calls `visit` with each document of a stream.
pub(crate) fn read(
    file: &Path,
    reader: impl Read,
    mut visit: impl FnMut(&Tree<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let text = text(file, reader)?;
    let mut documents = Documents::new(&text);
    while let Some(tree) = documents.read().map_err(|error| Error::new(file, error.line, error.message))? {
        visit(&tree)?;
    }
    Ok(())
}
