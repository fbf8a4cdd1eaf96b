//! A private authority, and client certificates, through a TLS front for Keystone and Nova.

use std::sync::Arc;

use poolkeeper_lab::openstack::Service;
use poolkeeper_model::FailureKind;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::stage::Stage;

/// Returns its own origin.
async fn front(upstream: String, acceptor: TlsAcceptor) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let (acceptor, upstream) = (acceptor.clone(), upstream.replace("http://", ""));
            tokio::spawn(async move {
                let mut near = acceptor.accept(near).await?;
                tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(upstream).await?)
                    .await
            });
        }
    });
    origin
}

/// Writes the authority and a client's pair into the stage, and accepts only that client.
fn acceptor(stage: &Stage) -> TlsAcceptor {
    let mut own = CertificateParams::default();
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    own.distinguished_name.push(DnType::CommonName, "the test's authority");
    let authority = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
    let [(server, server_key), (client, client_key)] = ["127.0.0.1", "client"].map(|name| {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]));
        (params.unwrap().signed_by(&key, &authority).unwrap(), key)
    });
    stage.write("ca.pem", &authority.pem());
    stage.write("client.pem", &client.pem());
    stage.write("client.key", &client_key.serialize_pem());

    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let key = PrivatePkcs8KeyDer::from(server_key.serialize_der()).into();
    #[allow(deprecated, reason = "the workspace carries only ring")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), ring.clone());
    let config = ServerConfig::builder_with_provider(ring)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![server.der().clone()], key);
    Arc::new(config.unwrap()).into()
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_it_is_named() {
    let stage = Stage::new().await;
    let acceptor = acceptor(&stage);
    let keystone = front(stage.cloud.origin(Service::Identity), acceptor.clone()).await;
    let nova = front(stage.cloud.origin(Service::Compute), acceptor).await;
    let list = async |lines: &[&str]| {
        let mut text = stage.project.clouds_yaml(&keystone);
        text.extend(lines.iter().map(|line| format!("    {line}\n")));
        stage.write("clouds.yaml", &format!("{text}    compute_endpoint_override: {nova}\n"));
        stage.provider_with(json!({})).list().await
    };
    let (cert, key) = ("cert: client.pem", "key: client.key");
    list(&["cacert: ca.pem", cert, key]).await.unwrap();
    list(&["verify: false", cert, key]).await.unwrap();

    let untrusted = list(&[cert, key]).await.unwrap_err();
    assert_eq!(untrusted.kind, FailureKind::Refused);
    assert!(untrusted.message.contains("cacert"), "{untrusted}");
    list(&["cacert: ca.pem"]).await.expect_err("the front wants a client certificate");
    let lost = list(&["cacert: lost.pem"]).await.unwrap_err();
    assert!(lost.message.contains("lost.pem"), "{lost}");
}

/// As `openssl req -x509` makes one: it calls itself a CA.
#[tokio::test]
async fn a_self_signed_server_is_trusted_when_its_own_certificate_is_named() {
    let stage = Stage::new().await;
    let list = async |name: &str, is_listed: bool| {
        let [(own, key), (other, _)] = [name; 2].map(|name| {
            let mut params = CertificateParams::new([name.into()]).unwrap();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let key = KeyPair::generate().unwrap();
            (params.self_signed(&key).unwrap(), key)
        });
        stage.write("ca.pem", &if is_listed { own.pem() } else { other.pem() });
        #[allow(deprecated, reason = "the workspace carries only ring")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ServerConfig::builder_with_provider(ring).with_safe_default_protocol_versions();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config =
            config.unwrap().with_no_client_auth().with_single_cert(vec![own.der().clone()], key);
        let keystone =
            front(stage.cloud.origin(Service::Identity), Arc::new(config.unwrap()).into()).await;
        stage.write(
            "clouds.yaml",
            &format!("{}    cacert: ca.pem\n", stage.project.clouds_yaml(&keystone)),
        );
        stage.provider_with(json!({})).list().await
    };
    list("127.0.0.1", true).await.unwrap();
    list("127.0.0.1", false).await.expect_err("it is not the one in the file");
    list("elsewhere.example", true).await.expect_err("it is for another name");
}
