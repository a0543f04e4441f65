//! Traefik behind a Service of the controller's, so that one onion address serves every Ingress.

use std::time::Instant;

use serde_json::json;

use crate::installation::{Installation, await_address, with_the_class};
use crate::namespace::{Namespace, web_service};
use crate::support::network::Network;
use crate::visitors::Visitors;

pub fn scenario(network: &Network) {
    let _controller = Installation::start(network, 1);
    let shop = Namespace::create("ingress");
    shop.start_application();
    shop.apply(&web_service());
    start_traefik(&shop);
    shop.run("kubectl create ingress web --rule /*=web:80");

    let began = Instant::now();
    shop.apply(&with_the_class(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "traefik"},
        "spec": {"selector": {"app": "traefik"}, "ports": [{"port": 80, "targetPort": 8000}]},
    })));
    let address = await_address(&shop, "ingress/web");
    println!("The Ingress had its address after {:.0?}.", began.elapsed());
    assert_eq!(await_address(&shop, "service/traefik"), address);
    Visitors::arrive(network, address);
    println!("A visitor got the application's page through Traefik.");
}

fn start_traefik(shop: &Namespace) {
    let name = &shop.name;
    shop.run("kubectl create serviceaccount traefik");
    shop.run(
        "kubectl create clusterrole traefik --verb get,list,watch,update
         --resource services,secrets,nodes,endpointslices,ingresses,ingresses/status,ingressclasses",
    );
    shop.run(&format!(
        "kubectl create clusterrolebinding traefik --clusterrole traefik --serviceaccount {name}:traefik"
    ));
    let container = json!({
        "image": "localhost/traefik",
        "args": [
            "--global.checknewversion=false",
            "--entrypoints.web.address=:8000",
            format!("--providers.kubernetesingress.ingressendpoint.publishedservice={name}/traefik"),
        ],
    });
    shop.deploy("traefik", container, json!({"serviceAccountName": "traefik"}));
}
