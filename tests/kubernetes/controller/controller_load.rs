//! Many Services at once. It prints the figures of docs/reference/testing.md, and asserts none of them but
//! the writes at rest.

use std::time::Instant;

use serde_json::Value;

use super::pods::Pod;
use super::site::{PATIENCE, Site};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

pub fn many_services(cluster: &Cluster) {
    let count: usize = std::env::var("ONIONBRAID_TEST_SERVICES").map_or(20, |text| text.parse().unwrap());
    let patience = PATIENCE + 2 * count as u64;
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let mebibytes = |field| controller.process.status_field(field) / 1024.0;
    wait_until("the controller", PATIENCE, || {
        controller.http.code("/readyz") == 200 && controller.http.metric("controller_writer", "") == 1.0
    });
    let empty = mebibytes("VmRSS");

    let began = Instant::now();
    let services: Vec<_> = (0..count).map(|number| site.service(&format!("web-{number}")).create()).collect();
    let to_create = began.elapsed();
    // The first size is the last of a Service's writes, and reading the audit log does not load the server.
    wait_until("every Deployment to be scaled", patience, || {
        site.writes().iter().filter(|write| write.starts_with("patch deployments/scale")).count() >= count
    });
    wait_until("every Deployment to have its size", patience, || {
        let sized = |deployment: &&Value| deployment["spec"]["replicas"] == 2;
        site.api.list(&site.deployments_path()).iter().filter(sized).count() == count
    });
    let to_objects = began.elapsed();
    assert_eq!(site.api.list(&site.own_path("secrets")).len(), 3 * count);

    let _pods: Vec<_> = services.iter().flat_map(|service| [Pod::run(service), Pod::run(service)]).collect();
    controller.install.await_confirmed(|service| service["instances"].as_array().unwrap().len() == 2);
    for service in &services {
        service.await_reason("Published", "");
    }
    site.await_renewals(1);
    let writes = site.writes().len();
    let rest_began = Instant::now();
    site.await_renewals(count.div_ceil(7));
    let rest = rest_began.elapsed();
    assert_eq!(site.writes()[writes..], [""; 0], "writes at rest");
    let [resident, peak] = ["VmRSS", "VmHWM"].map(mebibytes);

    let began = Instant::now();
    services.iter().for_each(|service| service.delete());
    wait_until("every backend to go", patience, || {
        site.api.list(&site.deployments_path()).is_empty() && site.api.list(&site.own_path("pods")).is_empty()
    });
    let to_sweep = began.elapsed();
    eprintln!(
        "{count} Services, created in {to_create:.1?}, had their objects after {to_objects:.1?}, and took {writes} writes \
         to publish.\nMemory: {empty:.0} MiB with none, {resident:.0} MiB with all, {peak:.0} MiB at the peak.\n\
         In {rest:.0?} at rest, only the Lease was written.\nTheir backends were gone {to_sweep:.1?} after the first deletion."
    );
}
