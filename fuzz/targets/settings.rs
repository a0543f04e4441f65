//! One text as a config, a backend list and an annotation.

#![no_main]

use libfuzzer_sys::fuzz_target;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use onionbraid::config::{Annotation, KeyFiles, Warnings, decode_text, parse_list};
use onionbraid::crypto::{ClientKey, FrontendKey};
use onionbraid_fuzz::{identity, rng};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("key"),
        onionbraid::config::key_file::generate_pem(&mut rng()).as_bytes(),
    )
    .unwrap();
    folder
});

/// Has every key, and opens no file.
struct AnyKey;

impl KeyFiles for AnyKey {
    fn frontend_key(&mut self, _: &Path, _: &mut Warnings) -> Result<Arc<FrontendKey>, String> {
        Ok(Arc::new(identity().into()))
    }

    fn client_key(&mut self, _: &Path) -> Result<Arc<ClientKey>, String> {
        Ok(Arc::new(ClientKey::generate(&mut rng())))
    }
}

fuzz_target!(|data: &[u8]| {
    let text = decode_text(data);
    let file = FOLDER.path().join("file");
    std::fs::write(&file, data).unwrap();
    // These open no path that they find, so they take any text.
    _ = onionbraid::config::status_socket_in(&file);
    _ = parse_list(&file, &text, &identity().address(), &mut AnyKey, &mut Warnings::default());
    _ = Annotation::parse(&text, FOLDER.path(), &mut AnyKey, &mut Warnings::default());
    // No path in it may lead out of the folder.
    if !text.contains(['/', '\\', '\0']) && !text.contains("..") {
        _ = onionbraid::discovery::files::load(&file);
    }
});
