//! `onionbraid keep-guards`.

use std::path::PathBuf;

use clap::Args;

use super::Outcome;
use super::logging::LogArgs;
use crate::config::parse_object_name;

#[derive(Args)]
pub struct KeepGuardsArgs {
    /// The Secret that keeps the guards of this pod, and of those that replace it
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    secret: String,

    /// The namespace of the Secret and the pod
    #[arg(long, value_parser = parse_object_name)]
    namespace: String,

    /// This pod's name
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    pod: String,

    /// The DataDirectory of the pod's tor
    #[arg(long, value_name = "FOLDER")]
    tor_data: PathBuf,

    /// Give tor the guards that an earlier pod has left, and exit; run this before tor starts
    #[arg(long)]
    restore: bool,

    #[command(flatten)]
    log: LogArgs,
}

#[cfg(not(feature = "kubernetes"))]
pub fn run(_: KeepGuardsArgs) -> Outcome {
    Err("this build has no Kubernetes support; build it with the feature `kubernetes`".into())
}

#[cfg(feature = "kubernetes")]
pub fn run(args: KeepGuardsArgs) -> Outcome {
    use std::process::ExitCode;
    use std::time::Duration;

    use crate::discovery::kubernetes::GuardSecret;
    use crate::guards::{Guards, Keeper};
    use crate::signals::Signals;

    /// tor gets its signal when we get ours, and saves its state then.
    const TIME_FOR_TOR_TO_END: Duration = Duration::from_secs(1);

    args.log.start()?;
    let mut place = GuardSecret { namespace: args.namespace, name: args.secret }.place_of(&args.pod, None);
    let mut keeper = Keeper::new(&args.tor_data);
    super::block_on(async {
        let mut stop = Signals::take()?.stop;
        if args.restore {
            tokio::select! {
                restored = keeper.restore(async || place.exchange(&Guards::default()).await) => restored?,
                // An init container that succeeds would let tor start.
                () = stop.recv() => return Err("stopped before the guards were restored".into()),
            }
        } else {
            tokio::select! {
                never = keeper.follow(&mut place) => match never {},
                () = stop.recv() => {}
            }
            tokio::time::sleep(TIME_FOR_TOR_TO_END).await;
            keeper.finish(&mut place).await;
        }
        Ok(ExitCode::SUCCESS)
    })
}
