//! What each Kubernetes release removes.
//!
//! The rows of 1.30 to 1.34 are what those releases' binaries refuse and their predecessors take.
//! The others come from release notes and source, and leave out what those do not confirm, since a
//! wrong entry blocks a sound upgrade.

use poolkeeper_model::Version;

pub const KUBELET: &str = "kubelet";
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const SCHEDULER: &str = "kube-scheduler";

type Names = &'static [&'static str];

pub struct Release {
    pub minor: u32,
    /// By component, without their dashes.
    pub flags: &'static [(&'static str, Names)],
    /// All components share one set of gates.
    pub gates: Names,
    pub admission_plugins: Names,
    /// Stored resources, by API version. Alpha versions are left out.
    pub apis: &'static [(&'static str, Names)],
}

impl Release {
    pub fn version(&self) -> Version {
        Version::new(1, self.minor, 0)
    }
}

const NOTHING: Release =
    Release { minor: 0, flags: &[], gates: &[], admission_plugins: &[], apis: &[] };
const FLOW_CONTROL: Names = &["flowschemas", "prioritylevelconfigurations"];

/// Oldest first.
#[rustfmt::skip]
pub static RELEASES: [Release; 9] = [
    Release {
        minor: 29,
        gates: &[
            "CSIMigrationvSphere", "CronJobTimeZone", "DownwardAPIHugePages", "GRPCContainerProbe",
            "JobMutableNodeSchedulingDirectives", "JobTrackingWithFinalizers",
            "LegacyServiceAccountTokenNoAutoGeneration", "MultiCIDRRangeAllocator", "OpenAPIV3",
            "ProbeTerminationGracePeriod", "RetroactiveDefaultStorageClass", "SeccompDefault",
            "TopologyManager",
        ],
        apis: &[("flowcontrol.apiserver.k8s.io/v1beta2", FLOW_CONTROL)],
        ..NOTHING
    },
    Release {
        minor: 30,
        flags: &[(KUBELET, &["azure-container-registry-config"])],
        gates: &[
            "APISelfSubjectReview", "CSIMigrationAzureFile", "ExpandedDNSConfig",
            "ExperimentalHostUserNamespaceDefaulting", "IPTablesOwnershipCleanup",
            "KubeletPodResources", "KubeletPodResourcesGetAllocatable",
            "LegacyServiceAccountTokenTracking", "MinimizeIPTablesRestore",
            "ProxyTerminatingEndpoints", "RemoveSelfLink", "SecurityContextDeny",
        ],
        admission_plugins: &["SecurityContextDeny"],
        ..NOTHING
    },
    Release {
        minor: 31,
        flags: &[
            (KUBELET, &[
                "iptables-drop-bit", "iptables-masquerade-bit", "keep-terminated-pod-volumes",
            ]),
            (API_SERVER, &["cloud-provider-gce-l7lb-src-cidrs", "cloud-provider-gce-lb-src-cidrs"]),
            (CONTROLLER_MANAGER, &[
                "cloud-provider-gce-lb-src-cidrs", "horizontal-pod-autoscaler-downscale-delay",
                "horizontal-pod-autoscaler-upscale-delay", "volume-host-allow-local-loopback",
                "volume-host-cidr-denylist",
            ]),
        ],
        gates: &[
            "APIPriorityAndFairness", "CSIMigrationRBD", "CSINodeExpandSecret",
            "ConsistentHTTPGetHandlers", "CustomResourceValidationExpressions",
            "DefaultHostNetworkHostPortsInPodTemplates", "InTreePluginAWSUnregister",
            "InTreePluginAzureDiskUnregister", "InTreePluginAzureFileUnregister",
            "InTreePluginGCEUnregister", "InTreePluginOpenStackUnregister",
            "InTreePluginRBDUnregister", "InTreePluginvSphereUnregister", "JobReadyPods",
            "ReadWriteOncePod", "ServiceNodePortStaticSubrange", "SkipReadOnlyValidationGCE",
        ],
        admission_plugins: &["PersistentVolumeLabel"],
        ..NOTHING
    },
    Release {
        minor: 32,
        gates: &[
            "CloudDualStackNodeIPs", "DRAControlPlaneController", "HPAContainerMetrics", "KMSv2",
            "KMSv2KDF", "LegacyServiceAccountTokenCleanUp", "MinDomainsInPodTopologySpread",
            "NewVolumeManagerReconstruction", "NodeOutOfServiceVolumeDetach", "PodHostIPs",
            "ServerSideApply", "ServerSideFieldValidation", "StableLoadBalancerNodeSet",
            "ValidatingAdmissionPolicy", "ZeroLimitedNominalConcurrencyShares",
        ],
        apis: &[("flowcontrol.apiserver.k8s.io/v1beta3", FLOW_CONTROL)],
        ..NOTHING
    },
    Release {
        minor: 33,
        flags: &[(API_SERVER, &["cloud-config", "cloud-provider"])],
        gates: &[
            "APIListChunking", "AdmissionWebhookMatchConditions", "AggregatedDiscoveryEndpoint",
            "AppArmor", "AppArmorFields", "CPUManager", "DisableCloudProviders",
            "DisableKubeletCloudCredentialProviders", "EfficientWatchResumption",
            "JobPodFailurePolicy", "KubeProxyDrainingTerminatingNodes",
            "PDBUnhealthyPodEvictionPolicy", "PersistentVolumeLastPhaseTransitionTime",
            "RemainingItemCount", "VolumeCapacityPriority", "WatchBookmark",
        ],
        ..NOTHING
    },
    Release {
        minor: 34,
        flags: &[(KUBELET, &["cloud-config", "register-schedulable"])],
        gates: &[
            "DevicePluginCDIDevices", "ElasticIndexedJob", "LegacySidecarContainers",
            "PodDisruptionConditions", "StatefulSetStartOrdinal",
        ],
        apis: &[("admissionregistration.k8s.io/v1beta1", &[
            "validatingadmissionpolicies", "validatingadmissionpolicybindings",
        ])],
        ..NOTHING
    },
    Release {
        minor: 35,
        flags: &[(KUBELET, &["pod-infra-container-image"])],
        gates: &["ComponentSLIs", "SizeMemoryBackedVolumes", "UserNamespacesPodSecurityStandards"],
        ..NOTHING
    },
    Release {
        minor: 36,
        gates: &[
            "CSIMigrationPortworx", "HonorPVReclaimPolicy", "InTreePluginPortworxUnregister",
            "StructuredAuthorizationConfiguration", "WatchFromStorageWithoutResourceVersion",
            // These may have gone a release earlier.
            "AllowServiceLBStatusOnNonLB", "CronJobsScheduledAnnotation",
        ],
        ..NOTHING
    },
    Release {
        minor: 37,
        flags: &[(KUBELET, &[
            "application-metrics-count-limit", "boot-id-file", "container-hints", "containerd",
            "containerd-namespace", "enable-load-reader", "event-storage-age-limit",
            "event-storage-event-limit", "global-housekeeping-interval", "log-cadvisor-usage",
            "machine-id-file", "storage-driver-buffer-duration", "storage-driver-db",
            "storage-driver-host", "storage-driver-password", "storage-driver-secure",
            "storage-driver-table", "storage-driver-user",
        ])],
        gates: &[
            "AnyVolumeDataSource", "GangScheduling", "PreventStaticPodAPIReferences",
            "WorkloadAwarePreemption",
        ],
        apis: &[
            ("networking.k8s.io/v1beta1", &["ipaddresses", "servicecidrs"]),
            ("storage.k8s.io/v1beta1", &["volumeattributesclasses"]),
        ],
        ..NOTHING
    },
];

pub const CGROUP_V1_REFUSED: Version = Version::new(1, 35, 0);
pub const CONTAINERD_1_DEPRECATED: Version = Version::new(1, 35, 0);
pub const CONTAINERD_1_REFUSED: Version = Version::new(1, 38, 0);

/// A minor version of etcd that cannot be reached from just any release of the one before.
pub struct EtcdSeries {
    pub first: Version,
    /// What every member must run beforehand.
    pub least: Version,
    /// The first kubeadm to install it.
    pub kubeadm: Version,
}

pub const ETCD_3_6: EtcdSeries = EtcdSeries {
    first: Version::new(3, 6, 0),
    least: Version::new(3, 5, 32),
    kubeadm: Version::new(1, 34, 0),
};
/// Before 3.6. Kubespray has no 3.5.32, and itself clears the old store that this release would.
pub const KUBESPRAYS_LEAST_ETCD: Version = Version::new(3, 5, 26);
pub const ETCD_3_7: EtcdSeries = EtcdSeries {
    first: Version::new(3, 7, 0),
    least: Version::new(3, 6, 11),
    kubeadm: Version::new(1, 37, 0),
};
/// From here on kubeadm gives etcd flags that 3.5 lacks, whatever its image.
pub const ETCD_3_5_REFUSED: Version = Version::new(1, 36, 0);
