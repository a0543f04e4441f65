//! The loop that sends the daemon an update whenever something may have changed.

use std::sync::Arc;

use tokio::sync::Notify;

use super::disk::Disk;
use super::feed::{Outlet, Update};

/// Where the config comes from: a file, or a pod's annotation.
pub(super) trait ConfigSource: Send + 'static {
    /// Reads what has gone stale. It may block.
    fn update(&mut self, disk: &mut Disk) -> Update;

    /// Called once the daemon has that update.
    fn delivered(&mut self) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    /// A file has changed, or it is time to try one again or to compare them all.
    Files,
    /// A task that follows something on the network has an answer.
    Woken,
    /// SIGHUP.
    Asked,
}

/// `wake` is for tasks that follow something on the network.
pub(super) async fn follow(mut source: impl ConfigSource, mut disk: Disk, wake: Arc<Notify>, outlet: Outlet) {
    let mut last = None;
    loop {
        let Some(watch) = disk.watch() else { return };
        let reason = tokio::select! {
            () = watch.due() => Reason::Files,
            () = wake.notified() => Reason::Woken,
            () = outlet.asked_to_reread() => Reason::Asked,
        };
        let reading = tokio::task::spawn_blocking(move || {
            let update = pass(&mut source, &mut disk, reason, last.as_ref());
            Pass { source, disk, previous: last, update }
        });
        let Ok(pass) = reading.await else { return };
        source = pass.source;
        disk = pass.disk;
        last = pass.update.clone().or(pass.previous);
        if let Some(update) = pass.update {
            outlet.send(update).await;
        }
        source.delivered();
    }
}

/// What the blocking thread hands back.
struct Pass<S> {
    source: S,
    disk: Disk,
    previous: Option<Update>,
    update: Option<Update>,
}

fn pass(
    source: &mut impl ConfigSource,
    disk: &mut Disk,
    reason: Reason,
    last: Option<&Update>,
) -> Option<Update> {
    let watch = disk.watch()?;
    let any_stale = watch.mark_stale();
    match reason {
        Reason::Files if !any_stale => return None,
        Reason::Asked => watch.mark_all_stale(),
        _ => {}
    }
    let update = source.update(disk);
    disk.end_pass();
    // An attempt that has got no further than the last is not another reload.
    let is_in_vain = reason == Reason::Files && disk.watch()?.is_retrying() && last == Some(&update);
    (!is_in_vain).then_some(update)
}
