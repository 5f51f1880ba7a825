//! The test pods' sender and receiver. Unlike a shell, it sends as the first thing it does.
//!
//! `talk send FOLDER NAME ROUNDS TARGET...` sends each target a datagram a round.
//! `talk stream FOLDER NAME TARGET...` opens one TCP connection to each, and never a second.
//! `talk listen FOLDER PORT...` receives both kinds.
//!
//! Every message is a line, `NAME SOURCE TARGET ROUND`. Datagrams are appended to `FOLDER/sent`
//! and `FOLDER/received`, and what either end reads from a connection to `FOLDER/streamed`.

use std::fs::File;
use std::io::{BufRead, BufReader, Result, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

const ROUND: Duration = Duration::from_millis(20);
/// Five minutes.
const STREAM_ROUNDS: u32 = 15_000;

fn log(folder: &str, name: &str) -> Result<File> {
    File::options().create(true).append(true).open(format!("{folder}/{name}"))
}

fn send(folder: &str, name: &str, rounds: u32, targets: &[&str]) -> Result<()> {
    let mut sent = log(folder, "sent")?;
    let mut sockets = Vec::new();
    for target in targets {
        let socket = UdpSocket::bind(if target.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" })?;
        socket.connect(target)?;
        sockets.push((socket.local_addr()?.ip(), target, socket));
    }
    for round in 0..rounds {
        for (source, target, socket) in &sockets {
            let line = format!("{name} {source} {target} {round}\n");
            socket.send(line.as_bytes())?;
            sent.write_all(line.as_bytes())?;
        }
        sleep(ROUND);
    }
    Ok(())
}

/// Writes on its own clock, so that each direction of a connection can be evaluated alone.
fn converse(folder: &str, name: &str, stream: TcpStream) -> Result<()> {
    let mut streamed = log(folder, "streamed")?;
    let prefix = format!("{name} {} {}", stream.local_addr()?, stream.peer_addr()?);
    let mut writer = stream.try_clone()?;
    spawn(move || {
        (0..STREAM_ROUNDS).try_for_each(|round| {
            sleep(ROUND);
            writer.write_all(format!("{prefix} {round}\n").as_bytes())
        })
    });
    BufReader::new(stream).lines().try_for_each(|line| streamed.write_all(format!("{}\n", line?).as_bytes()))
}

fn receive_datagrams(folder: &str, port: u16) -> Result<()> {
    let mut received = log(folder, "received")?;
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))?;
    let mut buffer = [0; 512];
    loop {
        let length = socket.recv(&mut buffer)?;
        received.write_all(&buffer[..length])?;
    }
}

fn accept_streams(folder: &str, port: u16) -> Result<()> {
    for stream in TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?.incoming() {
        let (folder, stream) = (folder.to_owned(), stream?);
        spawn(move || converse(&folder, "listener", stream));
    }
    Ok(())
}

fn or_exit(result: Result<()>) {
    if let Err(error) = result {
        eprintln!("talk: {error}");
        std::process::exit(1);
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    scope(|threads| match arguments[..] {
        ["send", folder, name, rounds, ref targets @ ..] => {
            or_exit(send(folder, name, rounds.parse().expect("a number of rounds"), targets));
        }
        ["stream", folder, name, ref targets @ ..] => {
            for target in targets {
                threads.spawn(move || {
                    or_exit(TcpStream::connect(target).and_then(|it| converse(folder, name, it)))
                });
            }
        }
        ["listen", folder, ref ports @ ..] => {
            for port in ports {
                let port = port.parse().expect("a port");
                threads.spawn(move || or_exit(receive_datagrams(folder, port)));
                threads.spawn(move || or_exit(accept_streams(folder, port)));
            }
        }
        _ => panic!("the first argument is send, stream or listen"),
    });
}
