//! Parsers of flag values. Clap quotes the whole value, so each error names only the wrong part.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use cluster::files::STDIN;
use ipnet::IpNet;
use policy::{Name, parse_cidr};

/// One flag's list. The alias keeps clap from taking it for several values.
pub type Cidrs = Vec<IpNet>;

/// CIDRs separated by commas or spaces.
pub fn cidrs(text: &str) -> Result<Cidrs, String> {
    let entries = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
    entries
        .map(|entry| parse_cidr(entry).map_err(|cause| format!("in the entry {entry:?}, {cause}")))
        .collect()
}

pub fn port(text: &str) -> Result<u16, String> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("{text:?} is not a number in the digits 0 to 9"));
    }
    text.parse().map_err(|_| format!("{text:?} is above 65535"))
}

pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) =
        text.split_once(['-', ':']).ok_or("two ports must be joined by '-' or ':', as in 30000-32767")?;
    let first = port(first).map_err(|cause| format!("the first port {cause}"))?;
    let last = port(last).map_err(|cause| format!("the second port {cause}"))?;
    if first >= last {
        return Err(format!("the first port, {first}, is not smaller than the second, {last}"));
    }
    Ok(first..=last)
}

/// A name that no Node can have would leave every pod unenforced.
pub fn node_name(text: &str) -> Result<Name, String> {
    match text.chars().find(|c| !matches!(c, 'a'..='z' | '0'..='9' | '-' | '.')) {
        Some(c) => Err(format!(
            "{c:?} cannot be in a node's name, which has lower-case letters, digits, '-' and '.'"
        )),
        None if text.is_empty() => Err("a node's name cannot be empty".into()),
        None => Ok(text.into()),
    }
}

pub fn existing_path(path: PathBuf) -> Result<PathBuf, String> {
    path.metadata().map(|_| path).map_err(|cause| cause.to_string())
}

/// Something that can be read again when it changes.
pub fn followed_path(path: PathBuf) -> Result<PathBuf, String> {
    if path == Path::new(STDIN) || path.exists() && !path.is_file() && !path.is_dir() {
        return Err("only a file or a folder can be followed".into());
    }
    existing_path(path)
}

pub fn input_path(path: PathBuf) -> Result<PathBuf, String> {
    if path == Path::new(STDIN) { Ok(path) } else { existing_path(path) }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_port_range_is_two_ascending_numbers() {
        for (text, range) in
            [("30000-32767", 30000..=32767), ("1:2", 1..=2), ("0-65535", 0..=65535), ("080-0081", 80..=81)]
        {
            assert_eq!(port_range(text), Ok(range));
        }
    }

    #[test]
    fn a_bad_port_range_names_the_wrong_part() {
        for (text, part) in [
            ("", "joined by"),
            ("30000", "joined by"),
            ("30000\u{2013}32767", "joined by"),
            ("-5", r#"first port "" is not"#),
            ("+1-5", r#"first port "+1" is not"#),
            (" 1-5", r#"first port " 1" is not"#),
            ("\u{661}-5", "first port \"\u{661}\" is not"),
            ("1-5\n", r#"second port "5\n" is not"#),
            ("1-2-3", r#"second port "2-3" is not"#),
            ("1-65536", r#"second port "65536" is above"#),
            ("99999999999999999999-5", "first port \"99999999999999999999\" is above"),
            ("5-5", "5, is not smaller"),
            ("6:5", "6, is not smaller"),
        ] {
            let error = port_range(text).unwrap_err();
            assert!(error.contains(part), "{text:?}: {error}");
        }
    }

    #[test]
    fn cidrs_are_separated_by_commas_or_spaces() {
        let expected =
            ["10.0.0.0/8", "fd00::/8", "192.168.1.0/24"].map(|text| text.parse::<IpNet>().unwrap());
        assert_eq!(cidrs("10.0.0.0/8, fd00::/8 192.168.1.7/24,").unwrap(), expected);
        assert_eq!(cidrs("").unwrap(), []);
        assert!(
            cidrs("10.0.0.0/8,10.0.0.0/33").unwrap_err().contains(r#""10.0.0.0/33", the prefix length "33""#)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_port_range_is_accepted_exactly_when_it_is_in_order_and_fits(first in 0..70_000_u32, last in 0..70_000_u32, joint in "[-:]") {
            let range = port_range(&format!("{first}{joint}{last}")).ok().map(|range| (u32::from(*range.start()), u32::from(*range.end())));
            prop_assert_eq!(range, (first < last && last < 65_536).then_some((first, last)));
        }
    }
}
