//! One text as a config, a backend list and an annotation.

#![no_main]

use libfuzzer_sys::fuzz_target;
use std::sync::{Arc, LazyLock};

use onionbraid::config::{Reading, WantedService};
use onionbraid_fuzz::{identity, rng};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), onionbraid::crypto::generate_pem(&mut rng()).as_bytes())
        .unwrap();
    folder
});

fuzz_target!(|data: &[u8]| {
    let (text, file) = (String::from_utf8_lossy(data), FOLDER.path().join("file"));
    std::fs::write(&file, data).unwrap();
    // This opens no path that it finds, so it takes any text.
    _ = onionbraid::config::status_socket_in(&file);
    // No path in it may lead out of the folder.
    if text.contains(['/', '\\', '\0']) || text.contains("..") {
        return;
    }
    let service = WantedService::new(Arc::new(identity().into()), vec![identity().address().into()]);
    _ = onionbraid::discovery::files::load(&file, &mut Reading::default());
    _ = Reading::default().backend_list(&file, &service.key.address());
    _ = Reading::default().annotation(&text, service, FOLDER.path());
});
