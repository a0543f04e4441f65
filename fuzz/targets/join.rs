//! What the other side of a join connection sends, in either role. The first byte chooses the role, and whether the
//! peer has the secret. If it has, zero bytes part its handshake, its messages, and an ending that it leaves unsealed.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::JoinSecrets;
use onionbraid::join::{self, Attested, Hello, Report};
use onionbraid_fuzz::{identity, rng};
use snow::Builder;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;

const PAYLOAD: usize = 592;
const MESSAGE: usize = 640;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Backend,
    Balancer,
}

fuzz_target!(|data: &[u8]| {
    let Some((choice, data)) = data.split_first() else { return };
    let our_role = if choice & 1 == 0 { Role::Backend } else { Role::Balancer };
    let has_secret = choice & 2 == 0;
    let secrets = JoinSecrets::parse(&JoinSecrets::generate_text(&mut rng())).unwrap();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (ours, mut theirs) = tokio::io::duplex(1 << 16);
        let peer = async {
            if has_secret {
                _ = speak_with_secret(&mut theirs, our_role, &secrets, data).await;
            } else {
                _ = theirs.write_all(data).await;
            }
            std::future::pending().await
        };
        let has_joined = tokio::select! {
            has_joined = run_ours(ours, our_role, &secrets) => has_joined,
            never = peer => never,
        };
        assert!(has_secret || !has_joined);
    });
});

/// Returns whether the handshake has succeeded, once the connection has ended.
async fn run_ours(stream: DuplexStream, role: Role, secrets: &JoinSecrets) -> bool {
    let address = identity().address();
    let secrets_in_force = watch::Sender::new(secrets.clone());
    let facts = watch::Sender::new(0);
    let say = |number: &u8| *number;
    match role {
        Role::Backend => {
            let Ok((channel, hello, _)) =
                join::accept(stream, secrets, &[address], &identity(), "web1").await
            else {
                return false;
            };
            assert_eq!(hello.frontend, address);
            channel.converse(secrets_in_force.subscribe(), facts.subscribe(), say, |_: Report| Ok(())).await;
        }
        Role::Balancer => {
            let hello = Hello { frontend: address, balancer: 1, keeps_guards: true };
            let Ok((channel, mut claim)) = join::connect(stream, secrets, hello).await else { return false };
            // The handshake is new each time, so no input can hold its proof.
            let hear = |said: Attested| {
                assert!(claim.check(said).is_err());
                Ok(())
            };
            channel.converse(secrets_in_force.subscribe(), facts.subscribe(), say, hear).await;
        }
    }
    true
}

async fn speak_with_secret(
    stream: &mut DuplexStream,
    our_role: Role,
    secrets: &JoinSecrets,
    data: &[u8],
) -> Result<(), Box<dyn std::error::Error>> {
    let mut parts = data.split(|byte| *byte == 0);
    let mut payload = parts.next().unwrap_or_default().to_vec();
    payload.resize(PAYLOAD, b' ');
    let ending = parts.next_back().unwrap_or_default();

    let mut challenge = [0; 32];
    match our_role {
        Role::Backend => _ = stream.read_exact(&mut challenge).await?,
        Role::Balancer => stream.write_all(&challenge).await?,
    }
    let prologue = [b"onionbraid join".as_slice(), &challenge].concat();
    let builder = Builder::new("Noise_NNpsk0_25519_ChaChaPoly_SHA256".parse()?)
        .prologue(&prologue)?
        .psk(0, secrets.all()[0].as_bytes())?;
    let mut buffer = vec![0; 65_535];
    let mut sent = [0; MESSAGE];
    let mut received = [0; 2 * MESSAGE];
    let mut noise;
    if our_role == Role::Backend {
        noise = builder.build_initiator()?;
        noise.write_message(&payload, &mut sent)?;
        stream.write_all(&sent.repeat(2)).await?;
        stream.read_exact(&mut received[..MESSAGE]).await?;
        noise.read_message(&received[..MESSAGE], &mut buffer)?;
    } else {
        noise = builder.build_responder()?;
        stream.read_exact(&mut received).await?;
        noise.read_message(&received[..MESSAGE], &mut buffer)?;
        noise.write_message(&payload, &mut sent)?;
        stream.write_all(&sent).await?;
    }

    let mut noise = noise.into_transport_mode()?;
    for message in parts {
        let length = noise.write_message(message, &mut buffer)?;
        stream.write_u16(length as u16).await?;
        stream.write_all(&buffer[..length]).await?;
    }
    Ok(stream.write_all(ending).await?)
}
