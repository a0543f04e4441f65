//! The cause and the cure of each thing that keeps a probe from being made.

use crate::balancer::Obstacle;

pub(super) fn obstacle_words(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::SocksHangsUp => {
            "tor's SOCKS listener hangs up; let tor's `SocksPolicy` accept the daemon's address"
        }
        Obstacle::NoOnionTraffic => {
            "tor's SOCKS listener refuses onion addresses; add a `SocksPort` without `NoOnionTraffic`"
        }
        Obstacle::SingleOnionMode => {
            "tor is in single-onion mode (`HiddenServiceSingleHopMode`), in which it cannot be a client; give the \
             daemon another tor, or check with `via: direct`"
        }
        Obstacle::NoSocksListener => {
            "there is no connection to a SOCKS listener of tor's; give tor a `SocksPort` that the daemon can reach"
        }
        Obstacle::ClientKeyRefused => {
            "tor refuses a backend's `client-key`; let the daemon use the command ONION_CLIENT_AUTH_ADD"
        }
        Obstacle::SharedTor => {
            "other users can reach one of tor's listeners, and would get into a backend with its `client-key`; run the \
             daemon with --spawn-tor and no port in --torrc, or give tor only Unix sockets without `WorldWritable`"
        }
        Obstacle::BadPath => "the check's `path` cannot be sent in HTTP; percent-encode it",
        Obstacle::OutOfResources => {
            "the daemon is out of file descriptors, memory or ports; raise its limits, such as `ulimit -n`"
        }
        Obstacle::NoRoute => {
            "this machine cannot connect to a `check-address`; check its network, its routes and its firewall"
        }
        Obstacle::ResolverDown => {
            "the resolver gives no answer about a `check-address`; check this machine's DNS"
        }
        Obstacle::TorOffline => {
            "tor says that it has no network; check its connection and `DisableNetwork`, and look in its log"
        }
        Obstacle::TorSilent => "tor does not answer; check that it is running and has processor time",
        Obstacle::TorSlow => {
            "tor is slow to reach HSDirs too, so a backend's silence proves nothing; check tor's network and load"
        }
        Obstacle::TooManyAttempts => {
            "too many probes are open at once; lengthen `interval`, or spread the services over several daemons"
        }
        Obstacle::Paused => "the daemon is paused or starved while it probes; give it more processor time",
    }
}
