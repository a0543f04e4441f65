//! Follows the file of `--join-secret-file`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};
use zeroize::Zeroizing;

use crate::config::{decode_text, read_secret};
use crate::crypto::JoinSecrets;

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) fn read(path: &Path) -> Result<JoinSecrets, String> {
    let shown = path.display();
    let bytes = read_secret(path).map_err(|why| format!("cannot read the join secret {shown}: {why}"))?;
    JoinSecrets::parse(&Zeroizing::new(decode_text(&bytes)))
        .map_err(|why| format!("cannot use the join secret {shown}: {why}"))
}

pub(super) async fn follow(path: PathBuf, secrets: watch::Sender<JoinSecrets>) {
    let mut last_fault = None;
    loop {
        sleep(INTERVAL).await;
        let outcome = read(&path);
        match &outcome {
            Ok(newer) if *newer == *secrets.borrow() => {}
            Ok(newer) => {
                info!("the join secret's file has changed (secrets: {})", newer.all().len());
                secrets.send_replace(newer.clone());
            }
            Err(fault) if last_fault.as_ref() == Some(fault) => {}
            Err(fault) => warn!("keeping the last good secret: {fault}"),
        }
        last_fault = outcome.err();
    }
}
