//! The daemon as tor-controller's balancer container.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use crate::config::parse_object_name;
use crate::daemon::Options;
use crate::discovery::Feed;

#[derive(Args)]
#[command(next_help_heading = "In Kubernetes, in place of a config file")]
pub struct PodArgs {
    /// The OnionBalancedService to balance; -name works too
    #[arg(long, requires = "namespace", value_parser = parse_object_name)]
    name: Option<String>,

    /// Its namespace; -namespace works too
    #[arg(long, requires = "name", value_parser = parse_object_name)]
    namespace: Option<String>,

    /// The frontend's key
    #[arg(
        long,
        value_name = "FILE",
        requires = "name",
        default_value = "/run/onionbalance/key/privateKeyFile"
    )]
    key: PathBuf,

    /// Keep the hostname, readiness and backend counts in this ConfigMap
    #[arg(long, value_name = "NAME", requires = "name", value_parser = parse_object_name)]
    status_configmap: Option<String>,

    /// Let the annotation have `via: direct` and `check-address`, with which its writer can probe all that the pod reaches
    #[arg(long, env = "ONIONBRAID_ALLOW_DIRECT_CHECKS")]
    allow_direct_checks: bool,
}

impl PodArgs {
    /// `None` outside a pod. Otherwise it also gives `options` a pod's defaults.
    #[cfg(feature = "kubernetes")]
    pub async fn start(&self, options: &mut Options) -> Result<Option<Feed>, Box<dyn Error>> {
        use crate::discovery::kubernetes::{self, Pod};

        let Some((name, namespace)) = self.name.clone().zip(self.namespace.clone()) else { return Ok(None) };
        let pod = Pod {
            name,
            namespace,
            key: self.key.clone(),
            status_config_map: self.status_configmap.clone(),
            allows_direct_checks: self.allow_direct_checks,
        };
        let (feed, subject) = kubernetes::start(pod).await?;
        options.observer = Some(crate::report::kubernetes::observer(subject));
        // tor-controller's tor shares no files with us, so its SOCKS listener cannot be a Unix socket.
        options.loopback = crate::health::Loopback::OfPod;
        options.places.status_socket.fallback = Some(super::status_socket::IN_POD.into());
        options.places.listen.fallback = Some(every_interface(9036));
        Ok(Some(feed))
    }

    #[cfg(not(feature = "kubernetes"))]
    pub async fn start(&self, _: &mut Options) -> Result<Option<Feed>, Box<dyn Error>> {
        match self.name {
            Some(_) => {
                Err("this build has no Kubernetes support; build it with the feature `kubernetes`".into())
            }
            None => Ok(None),
        }
    }
}

/// Both families where an IPv6 socket takes both, since the pod may have an address of either.
#[cfg(feature = "kubernetes")]
fn every_interface(port: u16) -> std::net::SocketAddr {
    let is_dual_stack =
        std::fs::read("/proc/sys/net/ipv6/bindv6only").is_ok_and(|value| value.starts_with(b"0"));
    if is_dual_stack {
        (std::net::Ipv6Addr::UNSPECIFIED, port).into()
    } else {
        (std::net::Ipv4Addr::UNSPECIFIED, port).into()
    }
}

/// tor-controller writes its two flags as Go does, with one dash.
pub fn with_two_dashes(argument: OsString) -> OsString {
    match argument.to_str() {
        Some(text) if matches!(text.split('=').next(), Some("-name" | "-namespace")) => {
            format!("-{text}").into()
        }
        _ => argument,
    }
}
