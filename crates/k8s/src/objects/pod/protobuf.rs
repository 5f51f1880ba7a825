//! A Pod in protobuf, with the tags of `core/v1/generated.proto`. Every other field is skipped unread.

use bytes::Bytes;
use policy::Protocol;
use prost::Message;

use crate::{
    error::ProtobufError,
    objects::metadata::protobuf::{Metadata, Time, given, text},
};

#[derive(Message)]
struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Spec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(bytes = "bytes", tag = "10")]
    node_name: Bytes,
    #[prost(bool, tag = "11")]
    host_network: bool,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(message, repeated, tag = "6")]
    ports: Vec<ContainerPort>,
    #[prost(bytes = "bytes", tag = "24")]
    restart_policy: Bytes,
}

#[derive(Message)]
struct ContainerPort {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(int32, tag = "3")]
    container_port: i32,
    #[prost(bytes = "bytes", tag = "4")]
    protocol: Bytes,
}

#[derive(Message)]
struct Status {
    #[prost(bytes = "bytes", tag = "1")]
    phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
    #[prost(bytes = "bytes", tag = "6")]
    pod_ip: Bytes,
    #[prost(message, optional, tag = "7")]
    start_time: Option<Time>,
    #[prost(message, repeated, tag = "12")]
    pod_ips: Vec<PodIp>,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    r#type: Bytes,
    #[prost(message, optional, tag = "4")]
    last_transition_time: Option<Time>,
}

#[derive(Message)]
struct PodIp {
    #[prost(bytes = "bytes", tag = "1")]
    ip: Bytes,
}

pub(crate) fn decode_pod(bytes: Bytes) -> Result<super::Pod, ProtobufError> {
    let Pod { metadata, spec, status } = Pod::decode(bytes)?;
    let containers = |all: Vec<Container>| all.iter().map(container).collect::<Result<_, _>>().map(Some);
    let spec = super::Spec {
        node_name: given(&spec.node_name),
        host_network: Some(spec.host_network),
        containers: containers(spec.containers)?,
        init_containers: containers(spec.init_containers)?,
    };
    let is_of_sandbox = |each: &Condition| each.r#type == super::SANDBOX_CONDITION;
    let condition = |each: Condition| super::Condition {
        r#type: given(&each.r#type),
        last_transition_time: time(each.last_transition_time),
    };
    let status = super::Status {
        phase: given(&status.phase),
        pod_ip: given(&status.pod_ip),
        pod_ips: Some(status.pod_ips.iter().map(|entry| super::PodIp { ip: text(&entry.ip) }).collect()),
        start_time: time(status.start_time),
        conditions: Some(status.conditions.into_iter().filter(is_of_sandbox).map(condition).collect()),
    };
    Ok(super::Pod { metadata: metadata.into(), spec: Some(spec), status: Some(status) })
}

fn time(time: Option<Time>) -> Option<super::Time> {
    time?.seconds.map(Into::into)
}

fn container(container: &Container) -> Result<super::Container, ProtobufError> {
    let ports = container.ports.iter().map(port).collect::<Result<_, _>>()?;
    Ok(super::Container { ports: Some(ports), restart_policy: given(&container.restart_policy) })
}

fn port(port: &ContainerPort) -> Result<super::ContainerPort, ProtobufError> {
    let protocol = match &*port.protocol {
        b"" | b"TCP" => Protocol::Tcp,
        b"UDP" => Protocol::Udp,
        b"SCTP" => Protocol::Sctp,
        _ => return Err(ProtobufError::Invalid("a container port's protocol is not TCP, UDP or SCTP")),
    };
    let number =
        port.container_port.try_into().or(Err(ProtobufError::Invalid("a container port is out of range")))?;
    Ok(super::ContainerPort { name: given(&port.name), protocol: Some(protocol), container_port: number })
}
