//! User data with which a machine prepares itself and joins at first boot.

use poolkeeper_exec::Script;
use poolkeeper_model::{Context, Failure, Mark, NodeSpec, Tickets};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::software::Software;
use super::{COMMON, KubeadmJoiner, join_config, prepare};

const SCRIPT_FILE: &str = "/run/poolkeeper-boot.sh";
/// A mirror or the API server may be slow to answer at boot, and each attempt picks up the last.
const ATTEMPTS: &str = "trap 'rm -f \"$1\"' EXIT; \
                        for pause in 0 10 30; do sleep $pause; sh \"$1\" && exit; done";
/// OpenStack takes the least: 65,535 characters of base64.
const MOST_BYTES: usize = 49_149;

pub(super) async fn user_data(
    joiner: &KubeadmJoiner,
    context: &Context,
    (node, mark): (&NodeSpec, &Mark),
    tickets: &dyn Tickets,
) -> Result<SecretString, Failure> {
    let subject = joiner.subject(&node.name, node.role, Some(mark))?;
    join_config::check(node, None).map_err(|cause| {
        Failure::refused(format!("cannot join {}; mend its record: {cause}", node.name))
    })?;
    let (config, containerd) = (&joiner.config, joiner.containerd_config());
    let software = Software::for_any_image(config, node.version, context.cluster.version);
    let (install, variables) = prepare::at_boot(config, &software);
    // In a subshell, since preparing ends early on a host that has joined, and sets its own trap.
    let parts = [
        &[COMMON, "(", include_str!("scripts/begin.sh"), include_str!("scripts/boot.sh")],
        &install[..],
        &[
            "require_all",
            include_str!("scripts/configure.sh"),
            ")",
            include_str!("scripts/join.sh"),
        ],
    ];
    let script = prepare::given(Script::new(&parts.concat()), config, &software, variables)
        .with_flag("INSTALLED", true)
        .with("CONTAINERD_CONFIG", containerd.map_err(Failure::refused)?);

    let ticket = tickets.issue().await?;
    let document = join_config::render(node, None, &ticket, config, software.kubeadm);
    let script = subject.given(script).with("JOIN_CONFIG", document.to_string()).render();
    // JSON is YAML, and no value can change its structure.
    let document = json!({
        "write_files": [{"path": SCRIPT_FILE, "permissions": "0600", "content": script.expose_secret()}],
        "runcmd": [["sh", "-c", ATTEMPTS, "sh", SCRIPT_FILE]],
    });
    let text = format!("#cloud-config\n{document}\n");
    if text.len() > MOST_BYTES {
        return Err(Failure::refused(format!(
            "the user data would be {} bytes, and clouds take about {MOST_BYTES}; shorten the \
             joiner's containerdConfig, or put that file in the image",
            text.len()
        )));
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use async_trait::async_trait;
    use poolkeeper_exec::{Ssh, SshConfig};
    use poolkeeper_model::{ClusterInfo, Role, Ticket, Version, keys};
    use serde_json::Value;

    use super::*;

    const TOKEN: &str = "abcdef.0123456789abcdef";

    struct Booth;

    #[async_trait]
    impl Tickets for Booth {
        async fn endpoint(&self) -> Result<String, Failure> {
            Ok("api:6443".into())
        }

        async fn issue(&self) -> Result<Ticket, Failure> {
            let (endpoint, ca_hashes) = (self.endpoint().await?, vec!["sha256:00ff".into()]);
            Ok(Ticket { endpoint, ca_hashes, token: TOKEN.into() })
        }
    }

    async fn script_for(config: Value) -> String {
        let ssh = Ssh::new(&SshConfig::default(), Path::new("/")).unwrap();
        let joiner =
            KubeadmJoiner::new(serde_json::from_value(config).unwrap(), ssh, Path::new("/"));
        let cluster = ClusterInfo { version: Version::new(1, 34, 3), ..ClusterInfo::default() };
        let node = NodeSpec {
            shape: Default::default(),
            name: "web-01".into(),
            pool: "web".into(),
            role: Role::Worker,
            version: Version::new(1, 33, 5),
            labels: Default::default(),
            taints: vec![keys::startup_taint()],
        };
        let mark = Mark { cluster: "c".into(), machine: "m".into() };
        let context = Context { cluster, ..Context::default() };
        let text = user_data(&joiner, &context, (&node, &mark), &Booth).await.unwrap();
        let document = text.expose_secret().strip_prefix("#cloud-config\n").unwrap();
        let document: Value = serde_json::from_str(document).unwrap();
        document["write_files"][0]["content"].as_str().unwrap().to_owned()
    }

    #[tokio::test]
    async fn each_way_of_installing_gives_a_whole_script_for_that_machine() {
        let installs = [
            (json!(null), "KUBELET_VERSION='1.33.5'"),
            (json!({"binaries": {}}), "/v1.33.5/bin/linux/{arch}/kubelet"),
            (json!({"packages": {}}), "/v1.33/rpm/"),
        ];
        for (install, expected) in installs {
            let script = script_for(json!({"cloudInit": true, "install": install})).await;
            for part in [expected, "KUBEADM_VERSION='1.34.3'", "sha256:00ff", "MARK='c m'"] {
                assert!(script.contains(part), "{install} lacks {part}");
            }
            assert_eq!(script.matches(TOKEN).count(), 1);
            let parsed = Command::new("sh").args(["-n", "-c", &script]).output().unwrap();
            assert!(parsed.status.success(), "{}", String::from_utf8_lossy(&parsed.stderr));
        }
    }
}
