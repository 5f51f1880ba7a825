//! `podfence man`

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;

/// One page, with a section for each subcommand.
pub fn man(command: Command) -> anyhow::Result<()> {
    let mut page = Vec::new();
    Man::new(command.clone().disable_help_subcommand(true)).render(&mut page)?;
    for subcommand in command.get_subcommands().filter(|each| each.get_arguments().next().is_some()) {
        let name = subcommand.get_name();
        let mut options = Vec::new();
        Man::new(subcommand.clone()).render_options_section(&mut options)?;
        let options = String::from_utf8(options)?.replace(".SH ", ".SS ");
        write!(page, ".SH \"PODFENCE {}\"\n{options}", name.to_uppercase())?;
    }
    Ok(io::stdout().write_all(&page)?)
}
