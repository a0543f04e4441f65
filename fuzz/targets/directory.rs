//! A consensus and then microdescriptors, with a zero byte after each.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::BlindedId;
use onionbraid::directory::{ConsensusParser, Directory, MicrodescParser, NetworkKind};

fuzz_target!(|data: &[u8]| {
    let (mut parts, mut parser, mut directory) =
        (data.split(|byte| *byte == 0), ConsensusParser::default(), Directory::default());
    parser.feed(parts.next().unwrap());
    parser.finish().into_iter().for_each(|consensus| directory.set_consensus(consensus));
    for text in parts {
        let mut parser = MicrodescParser::default();
        parser.feed(text);
        directory.learn(parser.finish());
    }
    for view in
        [NetworkKind::Public, NetworkKind::Testing].into_iter().filter_map(|kind| directory.view(kind))
    {
        assert!(view.is_usable_at(view.valid_after));
        for ring in &view.rings {
            assert_eq!(ring.fetch_set(&BlindedId([1; 32])).len(), ring.fetch_size());
        }
    }
});
