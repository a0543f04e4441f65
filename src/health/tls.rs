//! The TLS handshake of a health check.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, InvalidMessage, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::own_faults::is_out_of_resources;
use crate::balancer::{Obstacle, ProbeFailure};

/// A backend that has only an ML-DSA key must fail its check, as it fails its visitors.
const UNKNOWN_TO_BROWSERS: [SignatureScheme; 3] =
    [SignatureScheme::ML_DSA_44, SignatureScheme::ML_DSA_65, SignatureScheme::ML_DSA_87];

/// Made by the first probe that needs it.
static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
    // A probe has no secret to keep, and a post-quantum key share would take several more cells each way.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let provider = CryptoProvider { kx_groups, ..default_provider() };
    let mut schemes = provider.signature_verification_algorithms.supported_schemes();
    schemes.retain(|scheme| !UNKNOWN_TO_BROWSERS.contains(scheme));
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("AWS-LC has cipher suites for TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate { schemes }))
        .with_no_client_auth();
    // Backends share a name, so one would be offered another's session. A new visitor has none either.
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
});

pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    name: ServerName<'static>,
) -> Result<TlsStream<S>, ProbeFailure> {
    CONNECTOR.connect(name, stream).await.map_err(|error| {
        if is_out_of_resources(&error) {
            return ProbeFailure::NotMade(Obstacle::OutOfResources);
        }
        failure_in(&error).unwrap_or_else(|| ProbeFailure::Tls("it closes the connection".into()))
    })
}

/// `None` unless the error is one of TLS. The words are ours or rustls's, and never the peer's.
pub(super) fn failure_in(error: &io::Error) -> Option<ProbeFailure> {
    let words = match error.get_ref()?.downcast_ref()? {
        Error::FailedToGetRandomBytes | Error::FailedToGetCurrentTime => {
            return Some(ProbeFailure::NotMade(Obstacle::OutOfResources));
        }
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it answers in another protocol, such as plain HTTP".to_owned(),
        Error::AlertReceived(alert) => format!("it refuses with the alert {alert:?}"),
        other => format!("the exchange fails: {other}"),
    };
    Some(ProbeFailure::Tls(words.into()))
}

/// A probe sends no secret, and tor has already proved who is at an onion address. A signature by a key that nobody
/// vouches for proves nothing, and to check it would shut out the X.509 version 1 certificates that openssl makes.
#[derive(Debug)]
struct AnyCertificate {
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

#[cfg(test)]
mod tests {
    use rustls::ClientConnection;
    use rustls::server::Acceptor;

    use super::*;

    #[test]
    fn the_hello_fits_in_one_cell_and_offers_no_post_quantum_signature() {
        const RELAY_PAYLOAD: usize = 498;
        let name = ServerName::try_from(format!("{}.onion", "a".repeat(56))).unwrap();
        let mut bytes = Vec::new();
        ClientConnection::new(CONNECTOR.config().clone(), name).unwrap().write_tls(&mut bytes).unwrap();
        assert!(bytes.len() <= RELAY_PAYLOAD, "it has {} bytes", bytes.len());

        let mut acceptor = Acceptor::default();
        acceptor.read_tls(&mut &bytes[..]).unwrap();
        let accepted = acceptor.accept().unwrap().unwrap();
        let offered = format!("{:?}", accepted.client_hello().signature_schemes());
        assert!(offered.contains("ECDSA_NISTP521_SHA512") && !offered.contains("ML_DSA"), "{offered}");
    }
}
