//! Writes the seeds that are made and not stored into the given folder's `dns`, `manifests`, `netlink` and `protobuf`.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use compiler::{Compiler, Settings};
use engine::Engine;
use fixtures::{NODES, protobuf, random::World};

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?);
    write_lookups(&folder)?;
    for seed in 0..4 {
        let world = World::new(seed);
        let documents = Vec::from_iter(world.objects.values().map(ToString::to_string));
        fs::write(folder.join(format!("manifests/world{seed}")), documents.join("\n---\n"))?;

        let pods = || world.objects.values().filter(|object| object["kind"] == "Pod");
        fs::write(folder.join(format!("protobuf/list{seed}")), protobuf::list(pods().take(3).cloned()))?;
        let events = pods()
            .zip(["ADDED", "DELETED", "BOOKMARK", "ERROR"])
            .flat_map(|(pod, kind)| protobuf::event(kind, pod));
        fs::write(folder.join(format!("protobuf/watch{seed}")), Vec::from_iter(events))?;

        let (mut engine, mut compiler) =
            (Engine::new(NODES[0].into(), Vec::new()), Compiler::new(Settings::default()));
        world.model().since(&Default::default()).into_iter().for_each(|event| engine.apply(event));
        compiler.apply(engine.changes());
        let ops = compiler.desired.plan_from(None).into_iter().flat_map(|commit| commit.ops);
        for (index, message) in ops.flat_map(|op| netlink::fuzzing::encode(&op)).enumerate() {
            fs::write(folder.join(format!("netlink/world{seed}-{index}")), message)?;
        }
    }
    Ok(())
}

/// A question and its answer, by UDP and by TCP, as the target `dns` reads them.
fn write_lookups(folder: &Path) -> io::Result<()> {
    let packet =
        |kind: u8, sequence: u8, payload: &[u8]| [&[kind, sequence, payload.len() as u8], payload].concat();
    for (seed, name) in ["www.a.test", "b.test"].into_iter().enumerate() {
        let question = netns::dns::question(1, name, seed == 1)?;
        let response = netns::dns::response(&question, fixtures::lan_addresses(1), 5);
        let [question, response] = [question, response].map(|message| message.to_vec().unwrap_or_default());
        fs::write(
            folder.join(format!("dns/udp{seed}")),
            [packet(0, 0, &question), packet(1, 0, &response)].concat(),
        )?;
        let framed = |kind, message: &[u8]| packet(kind, 1, &[&[0, message.len() as u8], message].concat());
        let stream = [packet(6, 0, &[]), packet(7, 0, &[]), framed(2, &question), framed(3, &response)];
        fs::write(folder.join(format!("dns/tcp{seed}")), stream.concat())?;
    }
    Ok(())
}
