//! Parsers of flag values. Clap quotes the whole value, so each error names only the wrong part.

use std::{
    net::IpAddr,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use http::Uri;
use ipnet::IpNet;
use loader::STDIN;
use policy::{Id, MemoryLimit, Name, NodeIpError, parse_address, parse_cidr, parse_node_ips};

pub const NODE_PORTS: &str = "30000-32767";

/// A value that may be given as the empty string, as kube-router's flags may. The alias keeps
/// clap from taking it for a flag whose value can be left out.
pub type Unsettable<T> = Option<T>;

/// One flag's list. The alias keeps clap from taking it for several values.
pub type Cidrs = Vec<IpNet>;

pub type Addresses = Vec<IpAddr>;

/// The entries of a list that is separated by commas or spaces.
pub fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty())
}

/// Lets the empty string stand for a flag that was not given.
pub fn or_unset<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<Option<T>, String> + Clone {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

pub fn cidrs(text: &str) -> Result<Cidrs, String> {
    entries(text)
        .map(|entry| parse_cidr(entry).map_err(|cause| format!("in the entry {entry:?}, {cause}")))
        .collect()
}

/// A whole number of bytes, with one of Kubernetes' suffixes or none.
pub fn memory_limit(text: &str) -> Result<MemoryLimit, String> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [
        ("", 1),
        ("k", 1_000),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
    ];
    let unit = units.iter().find(|(known, _)| *known == suffix).map(|(_, unit)| *unit);
    match number.parse::<u64>().ok().zip(unit).map(|(number, unit)| number.saturating_mul(unit)) {
        None => Err("it is not a whole number of bytes, such as 536870912 or 512Mi".into()),
        Some(..0x100_0000) => Err("it is less than 16Mi, in which no agent can run".into()),
        Some(bytes) => Ok(MemoryLimit(bytes.try_into().unwrap_or(usize::MAX))),
    }
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    parse_address(bare).map_err(|cause| cause.to_string())
}

pub fn dns_servers(text: &str) -> Result<Addresses, String> {
    let server = |entry| match address(entry).map_err(|cause| format!("in the entry {entry:?}, {cause}"))? {
        ip if ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() => {
            Err(format!("no answer reaches a pod from {ip}"))
        }
        ip => Ok(ip),
    };
    entries(text).map(server).collect()
}

pub fn node_ips(text: &str) -> Result<Addresses, NodeIpError> {
    if text.trim().is_empty() { Ok(Vec::new()) } else { parse_node_ips(text.split(',').map(str::trim)) }
}

/// Without a scheme it means HTTPS, as it does to kube-router's `--master`.
pub fn url(text: &str) -> Result<Uri, String> {
    let whole = if text.contains("://") { text.into() } else { format!("https://{text}") };
    let url: Uri = whole.parse().map_err(|cause| format!("{cause}"))?;
    match url.scheme_str() {
        Some("http" | "https") => Ok(url),
        scheme => Err(format!("the scheme {:?} is not https or http", scheme.unwrap_or_default())),
    }
}

pub fn url_path(text: &str) -> Result<String, String> {
    match text.chars().find(|c| !c.is_ascii_alphanumeric() && !"/-_.".contains(*c)) {
        Some(c) => Err(format!("{c:?} is not a letter, a digit or one of / - _ .")),
        None if !text.starts_with('/') => Err("it must start with '/'".into()),
        None => Ok(text.into()),
    }
}

/// Checks the form of a duration such as `1m30s`.
pub fn go_duration(text: &str) -> Result<String, String> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let known = |unit: &str| ["", "ns", "us", "\u{b5}s", "ms", "s", "m", "h"].contains(&unit);
    match text.split(in_number).find(|unit| !known(unit)) {
        Some(unit) => Err(format!("{unit:?} is not a unit such as s, m or h")),
        None if text != "0" && (!text.starts_with(in_number) || text.ends_with(in_number)) => {
            Err("it needs numbers with units, as in 5m0s".into())
        }
        None => Ok(text.into()),
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| "it needs a whole number from 1 to 86400".into())
}

const LONGEST_TIME: Duration = agent::control::socket::LONGEST_PAUSE;

pub fn duration(text: &str) -> Result<Duration, String> {
    let time = text.parse::<jiff::SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    time.filter(|time| !time.is_zero() && *time <= LONGEST_TIME)
        .ok_or_else(|| "it needs a time with a unit, such as 90s, 30m or 1h30m, of at most 168h".into())
}

pub fn bit(text: &str) -> Result<u32, String> {
    let number =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
    let bit = number.ok().filter(|number| number.is_power_of_two());
    bit.ok_or_else(|| "it needs a 32-bit number with one bit set, such as 0x10000000".into())
}

pub fn object_id(text: &str) -> Result<Id, String> {
    let (namespace, name) = text.split_once('/').ok_or("it needs the form NAMESPACE/NAME")?;
    Ok(Id { namespace: node_name(namespace)?, name: node_name(name)? })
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
        Some(c) => {
            Err(format!("{c:?} cannot be in a name, which has lower-case letters, digits, '-' and '.'"))
        }
        None if text.is_empty() => Err("a name cannot be empty".into()),
        None => Ok(text.into()),
    }
}

pub fn existing_path(path: PathBuf) -> Result<PathBuf, String> {
    path.metadata().map(|_| path).map_err(|cause| cause.to_string())
}

pub fn optional_path(text: std::ffi::OsString) -> Result<Option<PathBuf>, String> {
    (!text.is_empty()).then(|| existing_path(text.into())).transpose()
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
        for (text, range) in [
            (NODE_PORTS, 30000..=32767),
            ("30000:32767", 30000..=32767),
            ("1:2", 1..=2),
            ("0-65535", 0..=65535),
            ("080-0081", 80..=81),
        ] {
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

    #[test]
    fn a_node_ip_is_one_address_or_a_dual_stack_pair() {
        for (text, addresses) in [
            ("", ""),
            ("0.0.0.0", ""),
            ("::", ""),
            (" 010.0.0.01 ", "10.0.0.1"),
            ("fd00::01 , 10.0.0.1", "fd00::1 10.0.0.1"),
        ] {
            assert_eq!(
                node_ips(text).unwrap().iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "),
                addresses
            );
        }
        for (text, part) in [
            ("node-1", r#""node-1" is not an IP address"#),
            ("10.0.0.1/24", "is not an IP address"),
            ("10.0.0.1,", r#""" is not an IP address"#),
            ("10.0.0.1,10.0.0.2", "of one family"),
            ("10.0.0.1,::ffff:10.0.0.2", "of one family"),
            ("10.0.0.1,::", ":: is unspecified"),
            ("0.0.0.0,fd00::1", "0.0.0.0 is unspecified"),
            ("10.0.0.1,fd00::1,fd00::2", "3 addresses"),
        ] {
            let error = node_ips(text).unwrap_err().to_string();
            assert!(error.contains(part), "{text}: {error}");
        }
    }

    #[test]
    fn kube_routers_spellings_are_read() {
        assert!(["5m0s", "0", "1.5h", "300ms"].into_iter().all(|text| go_duration(text).is_ok()));
        assert!(["", "5", "m", "5 m", "1d"].into_iter().all(|text| go_duration(text).is_err()));
        assert_eq!(url("10.0.0.1:6443").unwrap(), "https://10.0.0.1:6443");
        assert!(url("ftp://host").is_err() && url("https://a b").is_err());
        assert_eq!(address("[::1]"), address("::1"));
        assert!(url_path("/a/b").is_ok() && url_path("metrics").is_err() && url_path("/{x}").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn node_ips_are_read_whatever_their_padding(addresses in proptest::collection::vec(any::<IpAddr>(), 1..4)) {
            let addresses: Vec<_> = addresses.iter().map(IpAddr::to_canonical).filter(|address| !address.is_unspecified()).collect();
            let padded: Vec<_> = addresses.iter().map(|address| format!(" {} ", address.to_string().replace('.', ".0"))).collect();
            let valid = addresses.len() < 2 || addresses.len() == 2 && addresses[0].is_ipv4() != addresses[1].is_ipv4();
            prop_assert_eq!(node_ips(&padded.join(",")).ok(), valid.then_some(addresses));
        }

        #[test]
        fn a_port_range_is_accepted_exactly_when_it_is_in_order_and_fits(first in 0..70_000_u32, last in 0..70_000_u32, joint in "[-:]") {
            let range = port_range(&format!("{first}{joint}{last}")).ok().map(|range| (u32::from(*range.start()), u32::from(*range.end())));
            prop_assert_eq!(range, (first < last && last < 65_536).then_some((first, last)));
        }
    }
}
