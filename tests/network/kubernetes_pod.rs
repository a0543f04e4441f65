//! From an OnionBalancedService on a real API server to a client on real tor.

use crate::availability::Fleet;
use crate::support::cluster::{Cluster, mount_secret};
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;

pub fn a_patched_status_leads_a_client_to_the_new_backend(network: &Network) {
    let key = KeyFile::new(KeyFormat::Tor);
    let install = Install::empty();
    let fleet = Fleet::start(network, 2, &[key.address]);
    let cluster = Cluster::launch();
    let tenant = cluster.tenant(2);
    mount_secret(&install, &key, &[]);
    tenant.set_backends([fleet.sites[0].address]);
    let _daemon = install.spawn(&mut tenant.pod("shop-tor-sa", &install, &fleet.tor.socket()));
    tenant.await_event("Published", "backends: 1", 2);
    assert_eq!(network.client().reach_all(&key.address, &fleet.sites[..1]).len(), 1);

    tenant.set_backends(fleet.addresses());
    tenant.await_event("Published", "backends: 2", 2);
    network.client().reach_all(&key.address, &fleet.sites);
}
