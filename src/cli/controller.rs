//! `onionbraid controller`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;

use super::Outcome;
use super::args::TorArgs;
use super::logging::LogArgs;
use crate::config::{parse_listen, parse_object_name};

#[derive(Args)]
pub struct ControllerArgs {
    /// The controller's own namespace, where it keeps the keys and runs the backends
    #[arg(long, env = "ONIONBRAID_NAMESPACE", value_parser = parse_object_name)]
    namespace: String,

    /// The image of the backends, which has onionbraid as its entry point, and tor
    #[arg(long, value_name = "IMAGE", env = "ONIONBRAID_BACKEND_IMAGE", value_parser = parse_word)]
    backend_image: String,

    /// Settings for the backends' pods, such as resources and tolerations, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    backend_template: Option<PathBuf>,

    /// Further settings for the backends' tors
    #[arg(long, value_name = "FILE")]
    backend_torrc: Option<PathBuf>,

    /// How many backends a Service gets at first; change that with `kubectl scale`
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(i32).range(1..=512))]
    initial_backends: i32,

    /// A ConfigMap of this installation, with which Kubernetes is to delete the backends; the keys stay
    #[arg(long, value_name = "configmap/NAME", value_parser = parse_owner)]
    owner: Option<String>,

    /// This replica's name in the Lease, which no other replica may have [default: the host name]
    #[arg(long, value_name = "NAME", env = "ONIONBRAID_IDENTITY", value_parser = parse_word)]
    identity: Option<String>,

    /// Serve only Services in this namespace; repeat it for more [default: all]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', value_parser = parse_object_name)]
    allow_namespace: Vec<String>,

    /// Serve at most this many Services
    #[arg(long, value_name = "N")]
    max_services: Option<usize>,

    /// Serve at most this many Services of one namespace
    #[arg(long, value_name = "N")]
    max_services_per_namespace: Option<usize>,

    /// Make no key for a namespace that has this many, those of its deleted Services included
    #[arg(long, value_name = "N")]
    max_keys_per_namespace: Option<usize>,

    /// Serve /metrics, /healthz and /readyz here
    #[arg(
        long,
        value_name = "ADDR",
        env = "ONIONBRAID_LISTEN",
        default_value = "[::]:9036",
        value_parser = parse_listen
    )]
    listen: SocketAddr,

    #[command(flatten)]
    log: LogArgs,

    #[command(flatten)]
    tor: TorArgs,
}

fn parse_owner(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("configmap/").ok_or("write it like configmap/onionbraid")?;
    parse_object_name(name).map_err(|why| why.to_string())
}

fn parse_word(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return Err("give one word, without spaces");
    }
    Ok(text.to_owned())
}

#[cfg(not(feature = "kubernetes"))]
pub fn run(_: &ControllerArgs) -> Outcome {
    Err("this build has no Kubernetes support; build it with the feature `kubernetes`".into())
}

#[cfg(feature = "kubernetes")]
pub fn run(args: &ControllerArgs) -> Outcome {
    args.log.start()?;
    super::block_on(in_cluster::serve(args)).or_else(|error| {
        tracing::error!(target: crate::report::log::FATAL, "{error}");
        Ok(std::process::ExitCode::FAILURE)
    })
}

#[cfg(feature = "kubernetes")]
mod in_cluster {
    use std::path::Path;
    use std::process::ExitCode;

    use super::{ControllerArgs, Outcome};
    use crate::cli::config_arg::ConfigArg;
    use crate::cli::status_socket::{IN_POD, SOCKET_VARIABLE};
    use crate::cli::variables::path_variable;
    use crate::config::{decode_text, read_file};
    use crate::controller::{self, Controller, Limits, Options, Template};
    use crate::daemon::{self, Layered, Places, Tor};
    use crate::signals::Signals;

    /// Both files go into each Deployment, whose annotations may have 256 KiB in all.
    const LARGEST_FILE: u64 = 64 << 10;

    pub async fn serve(args: &ControllerArgs) -> Outcome {
        let signals = Signals::take()?;
        let tor = match args.tor.own_tor(&ConfigArg { path: Default::default() }) {
            Some(tor) => Tor::Own(tor),
            None => Tor::Running(args.tor.access()?),
        };
        let Controller { feed, observer, state, lease } = controller::start(options(args)?).await?;
        let options = daemon::Options {
            tor,
            assumed_network: args.tor.assumed_network(),
            loopback: crate::health::Loopback::Shared,
            places: Places {
                status_socket: Layered {
                    forced: path_variable(SOCKET_VARIABLE),
                    fallback: Some(IN_POD.into()),
                },
                listen: Layered { forced: Some(args.listen), fallback: None },
            },
            observer: Some(observer),
            controller: Some(state),
        };
        let outcome = daemon::run(options, feed, signals).await;
        lease.give_up().await;
        outcome.map(|()| ExitCode::SUCCESS)
    }

    fn options(args: &ControllerArgs) -> Result<Options, String> {
        let identity = match &args.identity {
            Some(identity) => identity.clone(),
            None => dns_lookup::get_hostname()
                .map_err(|error| format!("cannot find the host name: {error}; give --identity"))?,
        };
        Ok(Options {
            namespace: args.namespace.clone(),
            identity,
            owner: args.owner.clone(),
            backend_image: args.backend_image.clone(),
            backend_torrc: args.backend_torrc.as_deref().map(|path| read("torrc", path)).transpose()?,
            template: args.backend_template.as_deref().map(read_template).transpose()?.unwrap_or_default(),
            initial_backends: args.initial_backends,
            limits: Limits {
                namespaces: args.allow_namespace.iter().cloned().collect(),
                services: args.max_services,
                services_per_namespace: args.max_services_per_namespace,
                keys_per_namespace: args.max_keys_per_namespace,
            },
        })
    }

    fn read_template(path: &Path) -> Result<Template, String> {
        Template::parse(&read("template", path)?)
            .map_err(|why| format!("cannot use the template {}: {why}", path.display()))
    }

    fn read(what: &str, path: &Path) -> Result<String, String> {
        match read_file(path, LARGEST_FILE) {
            Ok(bytes) => Ok(decode_text(&bytes)),
            Err(why) => Err(format!("cannot read the {what} {}: {why}", path.display())),
        }
    }
}
