//! The files that each release wrote or read, from `fixtures/released`, open whole.
//!
//! A sample delegation has long run out, so it is asked to sign at the time at which the release signed with it.

use std::sync::Arc;

use onionbraid::clock;
use onionbraid::crypto::{ClientId, ClientKey, FrontendKey, OnionAddress, TimePeriod};
use onionbraid::descriptor::{Audience, DescriptorReader, DescriptorSigner};
use onionbraid::time::UnixTime;
use serde_json::{Map, Value, json};

use crate::support::promised::assert_kept;
use crate::support::samples::{Samples, Signed, names_in};
use crate::support::scene::Scene;
use crate::support::wait_for;

fn opened_by_the_release(samples: &Samples) -> Map<String, Value> {
    serde_json::from_slice(&samples.read("opened.json")).unwrap()
}

fn signed_by_the_release(samples: &Samples) -> Signed {
    serde_json::from_slice(&samples.read("signed.json")).unwrap()
}

fn frontend_key(samples: &Samples, name: &str) -> FrontendKey {
    let key = FrontendKey::from_file_bytes(&samples.read(name));
    key.unwrap_or_else(|error| panic!("{}/{name} does not open: {error}", samples.release))
}

#[test]
fn every_config_list_and_key_means_what_it_meant() {
    for samples in Samples::of_every_release() {
        for (sample, promised) in opened_by_the_release(&samples) {
            let name = format!("{}/{sample}", samples.release);
            assert_kept(&format!("with {name}, status"), &promised, &samples.status_with(&sample));
            // The exit code says nothing here, since it is 1 once a delegation has run out.
            let (_, output) = samples.install.run(&["check", "-c", &samples.config_for(&sample)]);
            assert!(!output.contains("warning:"), "{name} gets a warning: {output}");
        }
    }
}

#[test]
fn a_join_secret_opens() {
    for samples in Samples::since("0.2.0") {
        for source in ["dns: 127.0.0.1", "endpoint-slices: shop/web"] {
            let discover = format!("{{{source}, secret-file: throwaway/join.secret}}");
            samples.install.write(
                "config.yaml",
                &format!("services: [{{key: throwaway/tor.key, discover: {discover}}}]"),
            );
            assert_eq!(samples.install.run(&["check"]).0, 0, "with `{source}`");
        }
        samples.install.write("throwaway/join.secret", "no secret");
        assert_eq!(samples.install.run(&["check"]).0, 1);
    }
}

#[test]
fn no_config_or_list_is_left_out() {
    for samples in Samples::of_every_release() {
        let opened = opened_by_the_release(&samples);
        for folder in ["configs", "lists"] {
            for name in names_in(&samples.install.path(folder)) {
                let sample = format!("{folder}/{name}");
                assert!(opened.contains_key(&sample), "{}/opened.json lacks {sample}", samples.release);
            }
        }
    }
}

#[test]
fn the_delegation_signs_with_the_same_revision_counter_for_the_same_client() {
    for samples in Samples::of_every_release() {
        let release = &samples.release;
        let signed = signed_by_the_release(&samples);
        let address: OnionAddress = signed.address.parse().unwrap();
        let period = TimePeriod { number: signed.time_period, minutes: signed.period_minutes };
        let then = UnixTime(signed.unix_time);

        let secret = ClientKey::from_file_bytes(&samples.read("throwaway/editor.auth_private")).unwrap();
        let public = ClientId::from_file_bytes(&samples.read("throwaway/clients/editor.auth")).unwrap();
        assert_eq!(secret.id(), public, "the two halves of the client key of {release}");
        let client = DescriptorReader::new(&address, period).with_client_key(Some(Arc::new(secret)));
        let old_text = samples.read("signed.descriptor");
        let old = client.verify(&old_text, then).expect("the client reads the release's descriptor");
        assert_eq!(old.listing.points.len(), signed.introduction_points);

        let delegation = frontend_key(&samples, "throwaway/frontend.delegation");
        let rng = &mut rand::rng();
        let period_key =
            delegation.for_period(period, then, rng).expect("the delegation covers its time period");
        let signer = DescriptorSigner::new(
            &delegation.address(),
            period_key,
            Audience::Clients([public].into()),
            then,
        );
        let revision = delegation.revision_counter().at(signed.seconds_into_run);
        let new_text = signer.build(&old.listing, revision, rng);
        let new = client.verify(&new_text, then).expect("what the delegation signs verifies");
        assert_eq!(
            new.revision, signed.revision_counter,
            "the revision counter of the delegation of {release}"
        );
        assert_eq!(new.listing, old.listing);
        assert!(new.restricted);
        // During an upgrade, replicas of both versions have to recognize each other's descriptors.
        assert!(
            signer.reader().verify(&old_text, then).is_ok(),
            "the descriptor cookie differs from {release}'s"
        );
    }
}

/// HSDirs refuse a lower revision counter, so a daemon that counted otherwise could not take over from the release.
#[test]
fn the_daemon_can_go_on_with_the_revision_counter_of_an_adopted_key() {
    for samples in Samples::of_every_release() {
        let signed = signed_by_the_release(&samples);
        let adopted = format!("throwaway/adopted/{}", signed.address.replace(".onion", ".key"));
        let key = frontend_key(&samples, &adopted);
        let mut counter = key.revision_counter();
        assert_eq!(counter.at(signed.seconds_into_run), signed.revision_counter, "the counter of {adopted}");

        let scene = Scene::new(1);
        let service = json!({
            "key": samples.install.path(&adopted),
            "instances": [scene.addresses()[0].to_string()],
            "revision-counter": "onionbalance",
        });
        scene.install.write("config.yaml", &json!({"services": [service]}).to_string());
        let slot = scene.tor.state().view.current_ring().slot;
        let mut counter_now = || counter.at(clock::wall().since(slot.counter_origin).as_secs());
        let lowest = counter_now();
        let _daemon = scene.start();
        let reader = DescriptorReader::new(&key.address(), slot.period);
        let published = wait_for("a descriptor under the adopted key", 30, || {
            scene.tor.state().stores.0.values().find_map(|text| reader.verify(text, clock::wall()).ok())
        });
        let expected = lowest..=counter_now();
        assert!(
            expected.contains(&published.revision),
            "revision {} is not in {expected:?}",
            published.revision
        );
    }
}
