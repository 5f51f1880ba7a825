//! What a question asks, and which addresses an answer gives for that.

use std::net::IpAddr;

use hickory_proto::{
    op::{Header, MessageType, OpCode, Query, ResponseCode},
    rr::{DNSClass, RData, Record, RecordType},
    serialize::binary::{BinDecodable, BinDecoder},
};
use policy::DomainName;

/// More than any resolver follows.
const LONGEST_CHAIN: usize = 16;

/// What an answer repeats of its question.
#[derive(Hash)]
pub(crate) struct Question {
    id: u16,
    query: Query,
}

/// The addresses of a name, each with its TTL in seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub name: DomainName,
    pub addresses: Vec<(IpAddr, u32)>,
}

pub(crate) struct Message<'a> {
    header: Header,
    pub question: Question,
    rest: BinDecoder<'a>,
}

impl<'a> Message<'a> {
    /// A question that brings answers of its own is none, since a server might send them back.
    pub fn question(bytes: &'a [u8]) -> Option<Question> {
        let message = Self::parse(bytes, MessageType::Query)?;
        (message.header.counts.answers == 0).then_some(message.question)
    }

    pub fn response(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(bytes, MessageType::Response)
    }

    fn parse(bytes: &'a [u8], kind: MessageType) -> Option<Self> {
        let mut rest = BinDecoder::new(bytes);
        let header = Header::read(&mut rest).ok()?;
        if header.message_type != kind || header.op_code != OpCode::Query || header.counts.queries != 1 {
            return None;
        }
        let question = Question { id: header.id, query: Query::read(&mut rest).ok()? };
        Some(Self { header, question, rest })
    }

    /// Follows the CNAME records from the name that was asked. `None` if that ends at no address.
    ///
    /// Only the answer section is read, and of one that is cut short the records that are whole.
    pub fn answer(mut self) -> Option<Answer> {
        let Query { name: asked, query_type, query_class, .. } = &self.question.query;
        let kinds = match query_type {
            _ if self.header.response_code != ResponseCode::NoError || *query_class != DNSClass::IN => {
                return None;
            }
            RecordType::A | RecordType::AAAA => &[*query_type][..],
            RecordType::ANY => &[RecordType::A, RecordType::AAAA],
            _ => return None,
        };
        let records = (0..self.header.counts.answers).map_while(|_| Record::read(&mut self.rest).ok());
        let records = Vec::from_iter(records.filter(|record| record.dns_class == DNSClass::IN));
        let mut owner = asked;
        for _ in 0..LONGEST_CHAIN {
            let alias = records.iter().find_map(|record| match &record.data {
                RData::CNAME(target) if record.name == *owner => Some(&target.0),
                _ => None,
            });
            let Some(target) = alias else {
                let own =
                    records.iter().filter(|each| kinds.contains(&each.record_type()) && each.name == *owner);
                let addresses = Vec::from_iter(own.filter_map(address));
                let name = DomainName::from_labels(asked.iter()).filter(|_| !addresses.is_empty())?;
                return Some(Answer { name, addresses });
            };
            owner = target;
        }
        None
    }
}

/// Unless it is one that no packet leaves a pod for, or a group's.
fn address(record: &Record) -> Option<(IpAddr, u32)> {
    let address = record.data.ip_addr()?;
    let is_special = match address {
        IpAddr::V4(v4) => v4.octets()[0] == 0 || v4.is_broadcast(),
        IpAddr::V6(v6) => v6.is_unspecified() || v6.is_unicast_link_local() || v6.to_ipv4_mapped().is_some(),
    };
    // RFC 2181, section 8, has a TTL with its top bit set count as 0.
    let ttl = if record.ttl > i32::MAX as u32 { 0 } else { record.ttl };
    (!is_special && !address.is_loopback() && !address.is_multicast()).then_some((address, ttl))
}
