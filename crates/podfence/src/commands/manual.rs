//! `podfence man` and `podfence completions`

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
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

pub fn completions(mut command: Command, shell: Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "podfence", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
