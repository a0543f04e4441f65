//! Gives each target valid input to start from. Run it in the project's root.

use std::fs;

use onionbraid::crypto::{Calendar, CertKind, ClientKey, Layer, LayerSecret, RelayId, x25519_as_ed25519};
use onionbraid::descriptor::{IntroPoint, Listing};
use onionbraid::encoding;
use onionbraid_fuzz::{NOW, PERIOD, SIGNER, identity, period_key, rng};

fn main() {
    let mut count = 0;
    let mut save = |target: &str, bytes: &[u8]| {
        count += 1;
        fs::create_dir_all(format!("fuzz/corpus/{target}")).unwrap();
        fs::write(format!("fuzz/corpus/{target}/seed-{count}"), bytes).unwrap();
    };
    let address = identity().address();
    let key = period_key();

    let link_specifiers = [&[2, 0, 6, 127, 0, 0, 1, 0, 80, 2, 20][..], &[7; 20]].concat().into();
    // The base point.
    let mut enc_key = [0; 32];
    enc_key[0] = 9;
    let point = IntroPoint {
        auth_key: *address.as_bytes(),
        relay: RelayId([7; 20]),
        link_specifiers,
        onion_key: [2; 32],
        enc_key,
        enc_key_edwards: x25519_as_ed25519(&enc_key).unwrap(),
    };
    let outer = SIGNER.build(
        &Listing { points: vec![point; 2], flow_control: Some(31), single_onion: true },
        1,
        &mut rng(),
    );
    let secret = LayerSecret {
        blinded: &key.blinded,
        subcredential: &address.subcredential(&key.blinded),
        revision: 1,
    };
    let decrypt = |layer, text: &[u8]| {
        let message = str::from_utf8(text)
            .unwrap()
            .split("MESSAGE-----")
            .nth(1)
            .unwrap()
            .replace("-----END ", "")
            .replace('\n', "");
        secret.decrypt(layer, &mut encoding::decode(message.as_bytes()).unwrap()).unwrap().to_vec()
    };
    let middle = decrypt(Layer::Middle, &outer);
    save("outer_layer", &outer);
    save("middle_layer", &middle);
    save("inner_layer", &decrypt(Layer::Inner(None), &middle));
    save("certificate", &key.signing.certify(CertKind::AuthKey, &[1; 32], NOW)[..76]);

    let [consensus, microdescs] = ["consensus", "microdescs"]
        .map(|kind| fs::read_to_string(format!("fixtures/tor/late.{kind}")).unwrap());
    save("directory", (consensus.clone() + &microdescs.replace("onion-key\n", "\0onion-key\n")).as_bytes());
    let bare = address.bare();
    let relay = RelayId([7; 20]);
    let answers = format!(
        "250 OK\n\x00250 TestingTorNetwork=1\n\x00250 OK\n\x00250-dormant=0\n250 OK\n\x00552 No\n\x00250+dir=\n{consensus}.\n250 OK\n\0\
         552 Unrecognized key \"md/id/{relay}\"\n\0{}250 OK\n\x00250 status=0\n\x00250 phase=PROGRESS=5 SUMMARY=\"x\"\n\
         650 HS_DESC FAILED {bare} NO_AUTH ${relay}~r x REASON=NOT_FOUND\n650 HS_DESC UPLOADED {bare} UNKNOWN ${relay}\n\
         650+HS_DESC_CONTENT {bare} x ${relay}\n..text\n.\n650 OK\n650 STATUS_CLIENT NOTICE CONSENSUS_ARRIVED\n",
        microdescs
            .split("onion-key\n")
            .skip(1)
            .map(|text| format!("250+md/id/x=\nonion-key\n{text}.\n"))
            .collect::<String>()
    );
    save("control", answers.as_bytes());

    let client = ClientKey::generate(&mut rng());
    let calendar = Calendar { period_minutes: 1440, offset_minutes: 720 };
    let delegation = identity().delegate(calendar, PERIOD.number..=PERIOD.number + 1, &mut rng());
    save("delegation", delegation.split_once("checksum").unwrap().0.as_bytes());
    for text in
        [&*delegation, &*client.file_text(&bare), &client.id().file_text(), &format!("http://{address}/")]
    {
        save("keys", text.as_bytes());
    }
    save("keys", &[*b"== ed25519v1-secret: type0 ==\0\0\0", [1; 32], [2; 32]].concat());
    save(
        "keys",
        format!("250-ServiceID={bare}\n250-PrivateKey=ED25519-V3:{}Q==\n", "Q".repeat(85)).as_bytes(),
    );
    save("keys", b"openssh-key-v1\0\0\0\0\x04none\0\0\0\x04none\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0");
    for entry in fs::read_dir("fixtures/keys").unwrap() {
        save("keys", &fs::read(entry.unwrap().path()).unwrap());
    }

    let other = onionbraid::crypto::OnionAddress::throwaway(&mut rng());
    let options = "health-check: {via: direct, port: 80, interval: 1m30s, fall: 2}, max-intro-points: 5, authorized-clients: x";
    let instance = format!(
        "{{address: {other}, name: a, weight: 2, drain: no, check-address: '[::1]:80', client-key: key}}"
    );
    for text in [
        format!(
            "listen: ':1'\nx-a: &a {{{options}}}\nservices:\n- <<: *a\n  key: key\n  instances-from: file\n  instances: [{instance}]"
        ),
        format!("{{{options}, backends: {{a: {{weight: 1}}}}, status-configmap: a.b, refresh-interval: 5}}"),
        "services:\n- {key: key, discover: {dns: 'web.internal.:9', secret-file: key}}".to_owned(),
        format!("# A list\n{other} web1\n"),
        format!("instances:\n- {other}\n- {instance}\n"),
    ] {
        save("settings", text.as_bytes());
    }

    save("keys", onionbraid::crypto::JoinSecrets::generate_text(&mut rng()).as_bytes());
    let hello = format!(r#"{{"version":1,"frontend":"{address}","balancer":7}}"#);
    let report = r#"{"standing":"accepted"}"#;
    let welcome = format!(r#"{{"version":1,"backend":{{"address":"{other}","name":"web1"}}}}"#);
    let upload =
        format!(r#"{{"id":1,"blinded":"{}","hsdirs":["{relay}"]}}"#, encoding::unpadded(&key.blinded.0));
    let announcement =
        format!(r#"{{"state":"unwell","cause":"target_silent","virtual_port":80,"uploads":[{upload}]}}"#);
    save("join", format!("\0{hello}\0{report}\0").as_bytes());
    save("join", format!("\x01{welcome}\0{announcement}\0").as_bytes());
    save("join", &[2; 1400]);
    save("join", &[3; 1400]);
}
