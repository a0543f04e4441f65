//! A consensus and then microdescriptors, with a zero byte after each.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::BlindedId;
use onionbraid::directory::{ConsensusParser, Directory, MicrodescParser, NetworkKind, identity_in};
use onionbraid::encoding::lines;

fuzz_target!(|data: &[u8]| {
    let mut parts = data.split(|byte| *byte == 0);
    let mut parser = ConsensusParser::default();
    let mut directory = Directory::default();
    parser.feed(lines(parts.next().unwrap()));
    if let Ok(consensus) = parser.finish() {
        directory.set_consensus(consensus);
    }
    for text in parts {
        let mut parser = MicrodescParser::default();
        lines(text).for_each(|line| parser.line(line));
        directory.learn_by_digest(vec![parser.finish()]);
        if let Some(&relay) = directory.missing().first() {
            directory.learn_of_relay(relay, identity_in(text));
        }
    }
    for kind in [NetworkKind::Public, NetworkKind::Testing] {
        let Some(view) = directory.view(kind) else { continue };
        assert!(view.is_usable_at(view.valid_after));
        for ring in &view.rings {
            assert_eq!(ring.fetch_set(&BlindedId([1; 32])).len(), ring.fetch_size());
        }
    }
});
