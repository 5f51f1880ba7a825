//! Writes the seeds that come from random clusters into the given folder's `manifests`, `netlink` and `protobuf`.

use std::{env, fs, io, path::PathBuf};

use compiler::{Compiler, Settings};
use engine::Engine;
use fixtures::{NODES, protobuf, random::World};

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?);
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
