//! Reads the `filter` table of legacy iptables, which nftables' netlink does not show.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
};

use nft::Family;
use nix::{
    libc,
    sys::socket::{AddressFamily, SockFlag, SockType, socket},
};

// From `linux/netfilter_ipv4/ip_tables.h`. IPv6 has the same numbers and layouts, apart from the
// size of a rule's header.
const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
const NAME: &[u8] = b"filter";
const NAME_FIELD: usize = 32;
const INFO_LENGTH: usize = 84;
/// Where the info has the offset of the FORWARD chain's policy, and the size of all the rules.
const FORWARD_POLICY: usize = 64;
const SIZE: usize = 80;
const ENTRIES: usize = (NAME_FIELD + 4).next_multiple_of(align_of::<u64>());
const TARGET_HEADER: usize = 32;
const VERDICT_DROP: u32 = u32::MAX;

/// A chain of someone else's table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherChain {
    /// Such as `ip filter`.
    pub table: String,
    pub name: String,
    /// It is on the forward hook, and its policy is to drop.
    pub drops_forwarded: bool,
}

/// The FORWARD chain and the user's chains, if the table is in use.
pub(crate) fn chains(family: Family) -> io::Result<Vec<OtherChain>> {
    // Asking for a table that is not in use would make the kernel create it.
    let in_use = fs::read(family.pick("/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"));
    if !in_use.is_ok_and(|names| names.split(|byte| *byte == b'\n').any(|name| name == NAME)) {
        return Ok(Vec::new());
    }
    let socket = socket(
        family.pick(AddressFamily::Inet, AddressFamily::Inet6),
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    let level = family.pick(libc::SOL_IP, libc::SOL_IPV6);
    let malformed = || io::Error::other("the legacy iptables dump is malformed");
    let info = ask(&socket, level, GET_INFO, 0, INFO_LENGTH)?;
    let size = word(&info, SIZE).ok_or_else(malformed)?;
    let dump = ask(&socket, level, GET_ENTRIES, size, ENTRIES + size as usize)?;
    let policy = word(&info, FORWARD_POLICY).ok_or_else(malformed)?;
    parse(family, &dump[ENTRIES..], policy as usize).ok_or_else(malformed)
}

fn parse(family: Family, mut rules: &[u8], forward_policy: usize) -> Option<Vec<OtherChain>> {
    let offsets = family.pick(88, 140);
    let half =
        |rule: &[u8], at: usize| Some(usize::from(u16::from_ne_bytes(*rule.get(at..)?.first_chunk()?)));
    let target = |rule: &[u8]| half(rule, offsets).filter(|at| *at < rule.len());
    let table = family.pick("iptables-legacy filter", "ip6tables-legacy filter");
    let chain = |name: String, drops_forwarded| OtherChain { table: table.into(), name, drops_forwarded };

    let policy = rules.get(forward_policy..)?;
    let mut chains =
        vec![chain("FORWARD".into(), word(policy, target(policy)? + TARGET_HEADER)? == VERDICT_DROP)];
    while !rules.is_empty() {
        // A user's chain starts with a rule whose target is ERROR and holds the chain's name.
        let target = &rules[target(rules)?..];
        if target.get(2..)?.starts_with(b"ERROR\0") {
            let name = target.get(TARGET_HEADER..)?.split(|byte| *byte == 0).next()?;
            chains.extend((name != b"ERROR").then(|| chain(String::from_utf8_lossy(name).into(), false)));
        }
        rules = rules.get(half(rules, offsets + 2).filter(|next| *next > 0)?..)?;
    }
    Some(chains)
}

/// Each request starts with the table's name and a size, and is overwritten by the response.
#[expect(unsafe_code)]
fn ask(socket: &OwnedFd, level: i32, option: i32, size: u32, length: usize) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; length];
    buffer[..NAME.len()].copy_from_slice(NAME);
    buffer[NAME_FIELD..][..4].copy_from_slice(&size.to_ne_bytes());
    let mut length = libc::socklen_t::try_from(length).map_err(io::Error::other)?;
    // SAFETY: both pointers are valid for the call, and `length` is the buffer's own.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, buffer.as_mut_ptr().cast(), &raw mut length)
    };
    if result == 0 { Ok(buffer) } else { Err(io::Error::last_os_error()) }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
