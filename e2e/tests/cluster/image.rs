//! The image, which `run.sh` has unpacked.

use std::{env, fs};

use crate::support::command::output;

#[test]
fn the_image_is_one_small_static_file() {
    let root = "target/cluster/unpacked";
    assert_eq!(run!("find {root} ! -type d"), format!("{root}/usr/local/bin/podfence\n"));
    let kind = run!("file -b {root}/usr/local/bin/podfence");
    assert!(kind.contains("statically linked") || kind.contains("static-pie linked"), "{kind}");
    let version = run!("chroot {root} /usr/local/bin/podfence --version");
    assert_eq!(version.trim(), concat!("podfence ", env!("CARGO_PKG_VERSION")));

    let archive = env::var("IMAGE_ARCHIVE").unwrap();
    let size = fs::metadata(&archive).unwrap().len();
    let limit = if env::var("OPTIMIZE").unwrap() == "false" { 60_000_000 } else { 20_000_000 };
    assert!(size < limit, "{size} bytes");
    let compressed = output("sh -c", &["gzip <\"$0\" | wc -c", &archive]).unwrap();
    println!("{size} bytes, or {} compressed", compressed.trim());
}
