//! The script that takes a host for a machine, installs what it lacks, and configures it.

use poolkeeper_exec::Script;
use poolkeeper_model::Version;

use super::config::{Binaries, Config, Repository};
use super::facts::Facts;
use super::software::{Lacks, Software, minor};
use super::{COMMON, address};

pub(super) const DOWNLOAD: &str = include_str!("scripts/download.sh");
pub(super) const OFFICIAL_BINARIES: &str = "https://dl.k8s.io/release/v{version}/bin/linux/{arch}";

/// How one family of systems names things.
pub(super) struct Family {
    /// The part of `code` that can list repositories.
    pub sources: &'static str,
    code: &'static str,
    official_repository: &'static str,
    /// Within a repository.
    key_file: &'static str,
    containerd_package: &'static str,
    /// "ID ADDRESS KEY" of where `containerd_package` is, if the system itself has none.
    containerd_repository: Option<&'static str>,
    network_tools: &'static str,
}

pub(super) const APT: Family = Family {
    sources: include_str!("scripts/apt_sources.sh"),
    code: concat!(include_str!("scripts/apt_sources.sh"), include_str!("scripts/apt.sh")),
    official_repository: "https://pkgs.k8s.io/core:/stable:/v{minor}/deb/",
    key_file: "Release.key",
    containerd_package: "containerd",
    containerd_repository: None,
    network_tools: "conntrack iproute2 iptables",
};

pub(super) const RPM: Family = Family {
    sources: include_str!("scripts/rpm_sources.sh"),
    code: concat!(include_str!("scripts/rpm_sources.sh"), include_str!("scripts/rpm.sh")),
    official_repository: "https://pkgs.k8s.io/core:/stable:/v{minor}/rpm/",
    key_file: "repodata/repomd.xml.key",
    containerd_package: "containerd.io",
    containerd_repository: Some(
        "containerd https://download.docker.com/linux/centos/$releasever/$basearch/stable \
         https://download.docker.com/linux/centos/gpg",
    ),
    network_tools: "conntrack-tools iproute iptables",
};

impl Family {
    /// "ID ADDRESS KEY" of the repository with this version. Each minor release has its own.
    pub fn repository(&self, from: &Repository, version: Version, arch: &str) -> String {
        let repository = from.repository.as_deref().unwrap_or(self.official_repository);
        let key = from.key.clone().unwrap_or_else(|| address::join(repository, self.key_file));
        address::expand(&format!("{{minor}} {repository} {key}"), version, arch)
    }
}

/// The part of the script that installs, and its variables.
#[derive(Default)]
struct Installation {
    code: &'static str,
    variables: Variables,
}

type Variables = Vec<(&'static str, String)>;

/// The script, and whether it installs anything.
pub(super) fn script(config: &Config, facts: &Facts, software: &Software) -> (Script, bool) {
    let installation = installation(config, facts, software);
    let installs = installation.is_some();
    let Installation { code, variables } = installation.unwrap_or_default();
    let parts =
        [COMMON, include_str!("scripts/begin.sh"), code, include_str!("scripts/configure.sh")];
    let script = given(Script::new(&parts), config, software, variables);
    (script.with_flag("INSTALLED", installs), installs)
}

pub(super) fn given(
    script: Script,
    config: &Config,
    software: &Software,
    variables: Variables,
) -> Script {
    let script = script
        .with("KUBELET_VERSION", software.kubelet.to_string())
        .with("KUBEADM_VERSION", software.kubeadm.to_string())
        .with("SANDBOX_IMAGE", config.sandbox_image.clone().unwrap_or_default())
        .with_flag("OWN_RUNTIME", config.owns_runtime());
    variables.into_iter().fold(script, |script, (name, value)| script.with(name, value))
}

/// The code and variables that install on a host of any kind, with `boot.sh` choosing there.
pub(super) fn at_boot(config: &Config, software: &Software) -> (Vec<&'static str>, Variables) {
    const ANY_ARCH: &str = "{arch}";
    let Some(install) = &config.install else { return Default::default() };
    let Some(packages) = &install.packages else {
        let from = install.binaries.as_ref().and_then(|from| downloads(from, software, ANY_ARCH));
        return from
            .map(|step| (vec!["choose_binaries", step.code], step.variables))
            .unwrap_or_default();
    };
    let lacks = Lacks { containerd: false, runc: false, ..software.lacks };
    let without_runtime = Software { lacks, ..*software };
    let values =
        [(&APT, &packages.apt), (&RPM, &packages.rpm)].into_iter().flat_map(|(family, from)| {
            let from = from.clone().unwrap_or_default();
            let choices = [&without_runtime, software]
                .map(|wanted| from_packages(family, &from, wanted, ANY_ARCH));
            choices.into_iter().flat_map(|choice| choice.variables).map(|(_, value)| value)
        });
    let names = ["APT_1", "APT_2", "APT_3", "APT_4", "RPM_1", "RPM_2", "RPM_3", "RPM_4"];
    let code = vec![
        "if ! lacks_any; then :; elif have apt-get; then",
        r#"choose_packages "$APT_1" "$APT_2" "$APT_3" "$APT_4""#,
        APT.code,
        "else",
        r#"choose_packages "$RPM_1" "$RPM_2" "$RPM_3" "$RPM_4""#,
        RPM.code,
        "fi",
    ];
    (code, names.into_iter().zip(values).collect())
}

fn installation(config: &Config, facts: &Facts, software: &Software) -> Option<Installation> {
    let install = config.install.as_ref()?;
    let arch = facts.arch()?;
    if let Some(binaries) = install.binaries() {
        return downloads(&binaries, software, arch);
    }
    let packages = install.packages.as_ref().filter(|_| software.lacks != Lacks::default())?;
    let (family, settings) =
        if facts.has("apt-get") { (&APT, &packages.apt) } else { (&RPM, &packages.rpm) };
    Some(from_packages(family, &settings.clone().unwrap_or_default(), software, arch))
}

fn downloads(from: &Binaries, software: &Software, arch: &str) -> Option<Installation> {
    let Software { kubelet, kubeadm, lacks } = *software;
    let folder = from.kubernetes.as_deref().unwrap_or(OFFICIAL_BINARIES);
    let files = [
        ("KUBELET_URL", lacks.kubelet, Some(address::join(folder, "kubelet")), kubelet),
        ("KUBEADM_URL", lacks.kubeadm, Some(address::join(folder, "kubeadm")), kubeadm),
        ("CONTAINERD_URL", lacks.containerd, from.containerd.clone(), kubelet),
        ("RUNC_URL", lacks.runc, from.runc.clone(), kubelet),
        ("CNI_URL", lacks.cni, from.cni_plugins.clone(), kubelet),
        ("CRICTL_URL", lacks.crictl, from.crictl.clone(), kubeadm),
    ];
    let mut variables = Vec::from(files.map(|(name, lacking, pattern, version)| {
        let pattern = pattern.filter(|_| lacking).unwrap_or_default();
        (name, address::expand(&pattern, version, arch))
    }));
    if variables.iter().all(|(_, address)| address.is_empty()) {
        return None;
    }
    variables.push(("PINS", pins(from)));
    let code = concat!(include_str!("scripts/download.sh"), include_str!("scripts/binaries.sh"));
    Some(Installation { code, variables })
}

pub(super) fn pins(from: &Binaries) -> String {
    let pins = from.sha256.iter().flatten();
    pins.map(|(address, sum)| format!("{} {address}\n", sum.to_ascii_lowercase())).collect()
}

fn from_packages(
    family: &Family,
    from: &Repository,
    software: &Software,
    arch: &str,
) -> Installation {
    let Software { kubelet, kubeadm, lacks } = *software;
    let mut versions = vec![kubelet, kubeadm];
    versions.dedup_by_key(|&mut version| minor(version));
    let line = |version| family.repository(from, version, arch);
    let mut repositories: Vec<String> = versions.into_iter().map(line).collect();

    let mut packages = Vec::new();
    if lacks.containerd {
        // It brings runc, which some of these packages hold themselves.
        packages.push(from.containerd_package.as_deref().unwrap_or(family.containerd_package));
        let extra = family.containerd_repository.filter(|_| from.containerd_package.is_none());
        repositories.extend(extra.map(String::from));
    }
    let others = [
        (lacks.runc && !lacks.containerd, "runc"),
        (lacks.cni, "kubernetes-cni"),
        (lacks.crictl, "cri-tools"),
        (lacks.network_tools, family.network_tools),
    ];
    packages.extend(others.into_iter().filter_map(|(lacking, name)| lacking.then_some(name)));
    let variables =
        vec![("REPOSITORIES", repositories.join("\n")), ("PACKAGES", packages.join(" "))];
    Installation { code: family.code, variables }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLDER_POOL: Software = Software {
        kubelet: Version::new(1, 33, 4),
        kubeadm: Version::new(1, 34, 3),
        lacks: Lacks {
            kubelet: true,
            kubeadm: true,
            containerd: true,
            runc: true,
            cni: false,
            crictl: false,
            network_tools: false,
        },
    };

    #[test]
    fn only_what_is_lacking_is_downloaded_each_at_its_own_version() {
        let from = Binaries { cni_plugins: Some("https://a/cni.tgz".into()), ..Default::default() };
        let variables = downloads(&from, &OLDER_POOL, "arm64").unwrap().variables;
        let values = variables.iter().map(|(_, value)| value).filter(|value| !value.is_empty());
        assert_eq!(
            values.collect::<Vec<_>>(),
            [
                "https://dl.k8s.io/release/v1.33.4/bin/linux/arm64/kubelet",
                "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubeadm",
            ]
        );
        let complete = Software { lacks: Lacks::default(), ..OLDER_POOL };
        assert!(downloads(&from, &complete, "arm64").is_none());
    }

    #[test]
    fn the_rhel_family_gets_both_minors_and_a_source_of_containerd() {
        let variables = from_packages(&RPM, &Repository::default(), &OLDER_POOL, "amd64").variables;
        let lines: Vec<Vec<_>> =
            variables[0].1.lines().map(|line| line.split(' ').collect()).collect();
        assert_eq!(
            lines.iter().map(|line| line[0]).collect::<Vec<_>>(),
            ["1.33", "1.34", "containerd"]
        );
        assert_eq!(
            lines[1][2],
            "https://pkgs.k8s.io/core:/stable:/v1.34/rpm/repodata/repomd.xml.key"
        );
        assert_eq!(variables[1].1, "containerd.io");
    }
}
