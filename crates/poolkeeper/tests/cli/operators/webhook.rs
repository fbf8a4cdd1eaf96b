//! A real admission webhook for evictions, on the loopback address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::drain::create;
use crate::support::objects::text;
use crate::support::stand_in::{Api, PODS};
use crate::support::{Sandbox, wait_until};

/// An eviction that the API server asks about.
pub struct Attempt<'a> {
    pub pod: &'a str,
    pub is_dry_run: bool,
}

/// The HTTP status and the message.
pub type Denial = Option<(u16, &'static str)>;

/// Registered until it is dropped.
pub struct Webhook<'a> {
    sandbox: &'a Sandbox,
    name: &'a str,
    address: SocketAddr,
    is_dropped: Arc<AtomicBool>,
}

impl<'a> Webhook<'a> {
    /// With a prefix, it is asked only about pods whose names start so.
    pub fn start(
        sandbox: &'a Sandbox,
        name: &'a str,
        prefix: Option<&str>,
        judge: impl Fn(Attempt) -> Denial + Send + 'static,
    ) -> Self {
        let api = Api::of(sandbox);
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let tls =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls =
            Arc::new(tls.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let is_dropped = Arc::new(AtomicBool::new(false));
        let stop = is_dropped.clone();
        let nobody = format!("{}-nobody", prefix.unwrap_or("pod"));
        let probe = nobody.clone();
        let judge = move |attempt: Attempt| match attempt.pod == probe {
            true => Some((403, "the webhook is in force")),
            false => judge(attempt),
        };
        std::thread::spawn(move || {
            let calls = listener.incoming().take_while(|_| !stop.load(Ordering::Relaxed));
            // A caller that gives up is no fault of the webhook's.
            calls.flatten().for_each(|call| drop(answer(call, tls.clone(), &judge)));
        });

        let condition = prefix.map(|prefix| {
            let expression = format!("object.metadata.name.startsWith('{prefix}')");
            [json!({"name": "own-pods", "expression": expression})]
        });
        let rule = json!({
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["pods/eviction"],
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [{
                "name": name,
                "rules": [rule],
                "matchConditions": condition,
                "clientConfig": {
                    "url": format!("https://{address}/"),
                    "caBundle": BASE64_STANDARD.encode(made.cert.pem()),
                },
                "admissionReviewVersions": ["v1"],
                "sideEffects": "NoneOnDryRun",
            }],
        });
        create(sandbox, &[configuration]);
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": nobody}});
        wait_until("the API server asks the webhook", || {
            let tried = api.create(&format!("{PODS}/{nobody}/eviction"), &eviction);
            tried.is_err_and(|error| error.to_string().contains("is in force"))
        });
        Self { sandbox, name, address, is_dropped }
    }
}

impl Drop for Webhook<'_> {
    fn drop(&mut self) {
        self.sandbox.try_kubectl(&format!("delete validatingwebhookconfiguration {}", self.name));
        self.is_dropped.store(true, Ordering::Relaxed);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(
    call: TcpStream,
    tls: Arc<ServerConfig>,
    judge: impl Fn(Attempt) -> Denial,
) -> Result<()> {
    call.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, call));
    let mut body = Vec::new();
    for line in stream.by_ref().lines() {
        match line?.to_lowercase().split_once(": ") {
            Some(("content-length", length)) => body.resize(length.parse()?, 0),
            None if !body.is_empty() => break,
            _ => {}
        }
    }
    stream.read_exact(&mut body)?;
    let request = &serde_json::from_slice::<Value>(&body)?["request"];
    let is_dry_run =
        request["dryRun"] == true || request["object"]["deleteOptions"]["dryRun"].is_array();
    let denial = judge(Attempt { pod: text(&request["name"]), is_dry_run });
    let status = denial.map(|(code, message)| json!({"code": code, "message": message}));
    let review = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request["uid"], "allowed": denial.is_none(), "status": status},
    })
    .to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{review}", review.len())?;
    Ok(stream.get_mut().flush()?)
}
