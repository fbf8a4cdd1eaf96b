//! Starts the control plane, and proves that each part of it works.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec, ServiceAccount};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Api, Client};
use poolkeeper_model::Interval;
use tokio::time::{sleep, timeout};

use super::Settings;
use super::components::{self, API_SERVER, CONTROLLER_MANAGER, SCHEDULER};
use super::pki::Pki;
use super::processes::Processes;
use crate::error::{Error, with_causes};
use crate::layout::{Layout, write_file};

/// For each stage. They take a few seconds together, unless the machine is very busy.
const STAGE_LIMIT: Duration = Duration::from_mins(2);
const PORT_ATTEMPTS: u32 = 3;
const NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub struct ControlPlane {
    pub client: Client,
    /// The API server, as host:port.
    pub endpoint: String,
    pub ca_hash: String,
    pub kubeconfig: String,
}

pub async fn start(
    layout: &Layout,
    settings: &Settings,
    processes: &mut Processes,
) -> Result<ControlPlane, Error> {
    let pki = Pki::generate()
        .map_err(|cause| Error::Daemon(format!("cannot make the sandbox's keys: {cause}")))?;
    for (name, text) in &pki.files {
        write_file(&layout.state().join(name), text, 0o600)?;
    }
    let (client, endpoint) = start_api_server(settings, &pki, processes).await?;

    let kubeconfig = pki.admin_kubeconfig(&endpoint);
    write_file(&layout.state().join("admin.conf"), &kubeconfig, 0o600)?;
    processes.start(components::controller_manager(settings, settings.first_node_grace()))?;
    processes.start(components::scheduler(settings))?;
    let public = pki.public_kubeconfig(&endpoint);
    wait(processes, API_SERVER, "store cluster-info", || publish_info(&client, &public)).await?;
    wait(processes, CONTROLLER_MANAGER, "create the default ServiceAccounts", || {
        has_service_accounts(&client)
    })
    .await?;
    wait(processes, SCHEDULER, "look at a pod", || has_considered_a_pod(&client)).await?;
    Ok(ControlPlane { client, endpoint, ca_hash: pki.ca_hash, kubeconfig })
}

async fn start_api_server(
    settings: &Settings,
    pki: &Pki,
    processes: &mut Processes,
) -> Result<(Client, String), Error> {
    let mut attempt = 1;
    loop {
        let port = free_port()?;
        let endpoint = format!("127.0.0.1:{port}");
        let client = connect(&endpoint, pki)?;
        processes.start(components::etcd(settings))?;
        processes.start(components::api_server(settings, port))?;
        match wait(processes, API_SERVER, "become ready", || is_ready(&client)).await {
            // Someone else took the port between our look and the API server's start.
            Err(Error::Component { log_tail, .. })
                if log_tail.contains("address already in use") && attempt < PORT_ATTEMPTS =>
            {
                processes.stop_components().await;
                attempt += 1;
            }
            result => return result.map(|()| (client, endpoint)),
        }
    }
}

/// Picks below the ephemeral range, so that no outgoing connection takes the port meanwhile.
fn free_port() -> Result<u16, Error> {
    std::iter::repeat_with(|| rand::random_range(20000..32768))
        .take(200)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .ok_or_else(|| Error::Daemon("no port on 127.0.0.1 is free; is loopback up?".into()))
}

/// Made by hand, because reading a kubeconfig would also bring in the user's proxy.
fn connect(endpoint: &str, pki: &Pki) -> Result<Client, Error> {
    let failed = |cause: String| Error::Daemon(format!("cannot make an API client: {cause}"));
    let url = format!("https://{endpoint}").parse().map_err(|_| failed(endpoint.into()))?;
    let mut config = kube::Config::new(url);
    config.root_cert = Some(vec![pki.ca_der.clone()]);
    config.auth_info.token = Some(pki.admin_token.clone().into());
    config.default_retry = false;
    Client::try_from(config).map_err(|cause| failed(with_causes(&cause)))
}

/// Repeats `probe` until it says yes, while every component stays up.
async fn wait<Answer: Future<Output = kube::Result<bool>>>(
    processes: &mut Processes,
    component: &'static str,
    goal: &str,
    probe: impl Fn() -> Answer,
) -> Result<(), Error> {
    let started = Instant::now();
    loop {
        let detail = match timeout(Duration::from_secs(10), probe()).await {
            Ok(Ok(true)) => break,
            Ok(Err(error)) => format!(" ({})", with_causes(&error)),
            Ok(Ok(false)) | Err(_) => String::new(),
        };
        processes.check()?;
        if started.elapsed() > STAGE_LIMIT {
            let problem = format!("did not {goal} within {}{detail}", Interval(STAGE_LIMIT));
            return Err(processes.component_error(component, problem));
        }
        sleep(Duration::from_millis(100)).await;
    }
    log!("{component} took {:.1?} to {goal}", started.elapsed());
    Ok(())
}

async fn is_ready(client: &Client) -> kube::Result<bool> {
    let request = Request::new("").get("readyz", &Default::default());
    Ok(client.request_text(request.map_err(kube::Error::BuildRequest)?).await? == "ok")
}

async fn publish_info(client: &Client, kubeconfig: &str) -> kube::Result<bool> {
    let info = ConfigMap {
        metadata: ObjectMeta { name: Some("cluster-info".into()), ..Default::default() },
        data: Some([("kubeconfig".into(), kubeconfig.into())].into()),
        ..Default::default()
    };
    let api = Api::namespaced(client.clone(), "kube-public");
    match api.create(&PostParams::default(), &info).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(true),
        result => result.map(|_| true),
    }
}

async fn has_service_accounts(client: &Client) -> kube::Result<bool> {
    let defaults = ListParams::default().fields("metadata.name=default");
    let accounts = Api::<ServiceAccount>::all(client.clone()).list(&defaults).await?;
    Ok(accounts.items.len() >= NAMESPACES.len())
}

/// With no nodes yet, a working scheduler shows itself by marking a pod as unschedulable.
async fn has_considered_a_pod(client: &Client) -> kube::Result<bool> {
    const NAME: &str = "sandbox-scheduler-check";
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system");
    let Some(pod) = pods.get_opt(NAME).await? else {
        let container =
            Container { name: "none".into(), image: Some("none".into()), ..Default::default() };
        let pod = Pod {
            metadata: ObjectMeta { name: Some(NAME.into()), ..Default::default() },
            spec: Some(PodSpec { containers: vec![container], ..Default::default() }),
            status: None,
        };
        return pods.create(&PostParams::default(), &pod).await.map(|_| false);
    };
    let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
    if !conditions.iter().any(|condition| condition.type_ == "PodScheduled") {
        return Ok(false);
    }
    pods.delete(NAME, &DeleteParams::default().grace_period(0)).await.map(|_| true)
}
