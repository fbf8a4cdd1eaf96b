//! Tells a hostPath that holds data from one that holds what any node has, or can make again.

/// The system's folders. Neither they nor anything below them holds data.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/tmp",
    "/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/sbin", "/usr/src",
    "/usr/local/bin", "/usr/local/lib", "/usr/local/libexec", "/usr/local/sbin", "/usr/local/nvidia",
    "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/usr/share/zoneinfo",
    "/var/cache", "/var/crash", "/var/lock", "/var/run", "/var/tmp",
    "/opt/bin", "/opt/cni", "/opt/containerd", "/opt/nri", "/home/kubernetes",
];

/// These hold no data, though a folder below may: agents mount them whole, to inspect the host.
const ROOTS: &[&str] = &["/", "/opt", "/usr", "/usr/local", "/usr/share", "/var", "/var/lib"];

/// Below /var/lib, the state of the node's own parts. Longhorn and Rook have guards of their own.
#[rustfmt::skip]
const NODE_STATE: &[&str] = &[
    // The system, the kubelet and the runtimes
    "cloud", "containerd", "containers", "crio", "dbus", "docker", "dpkg", "iscsi", "kube-proxy",
    "kubelet", "nfs", "rpm", "systemd",
    // Networks
    "calico", "cilium", "cni", "kube-router", "openvswitch", "weave",
    // Storage
    "csi", "longhorn", "rook",
    // Agents that ship logs and metrics, and keep only their place in them
    "alloy", "datadog-agent", "filebeat-data", "fluent-bit", "fluentd", "metricbeat-data",
    "node_exporter", "otelcol", "promtail", "vector",
];

/// Words in a path which show that its log is a store's own data.
#[rustfmt::skip]
const DATA_LOGS: &[&str] = &[
    "binlog", "bookkeeper", "commit", "journal", "pulsar", "raft", "redo", "redpanda", "txn", "wal",
    "zk", "zookeeper",
];

const NOT_FILES: [&str; 5] = [".sock", ".socket", ".lock", ".pid", ".log"];

/// Without empty parts or dots. Kubernetes refuses `..` in a hostPath.
pub(super) fn cleaned(path: &str) -> String {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    format!("/{}", parts.join("/"))
}

/// For a [cleaned] path.
pub(super) fn holds_data(path: &str) -> bool {
    let is_in = |rest: &str, folder: &str| {
        rest.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let is_node_state = (path.strip_prefix("/var/lib/")).is_some_and(|rest| {
        NODE_STATE.iter().any(|folder| is_in(rest, folder)) && !rest.starts_with("docker/volumes/")
    });
    let mut words = path.split(|c: char| !c.is_ascii_alphabetic());
    // Kafka's name counts inside a word too, as in kafkadata.
    let is_store = path.contains("kafka") || words.any(|word| DATA_LOGS.contains(&word));
    let is_log = path.split('/').any(|part| matches!(part, "log" | "logs"))
        && (is_in(path, "/var/log") || !is_store);
    !(ROOTS.contains(&path)
        || SYSTEM.iter().any(|folder| is_in(path, folder))
        || is_node_state
        || is_log
        || NOT_FILES.iter().any(|ending| path.ends_with(ending)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_told_from_sockets_devices_logs_and_the_systems_folders() {
        let data = "/data /mnt/disk1 /var/lib/mysql /var/lib/dockerhub-mirror /opt/minio /home/app \
                    /usr/share/elasticsearch/data /srv/kafka/logs /etcetera /var/lib/kafka-logs /var/www \
                    /var/lib/etcd /var/lib/docker/volumes/pg/_data /data/zookeeper/log /mnt/data/log/wal \
                    /srv/kafkadata/logs";
        for path in data.split_whitespace() {
            assert!(holds_data(&cleaned(path)), "{path}");
        }
        let others = "/ // /dev/ /run/flannel /opt/cni/bin /etc/cni/net.d /var/lib/kubelet/plugins/x \
                      /var/lib/longhorn/ /var/log/kafka /srv/app/logs /srv/agent.sock /var/./lib /lib/modules \
                      /var/lib/docker/containers /srv/firewall/log /var/log/journal";
        for path in others.split_whitespace() {
            assert!(!holds_data(&cleaned(path)), "{path}");
        }
    }
}
