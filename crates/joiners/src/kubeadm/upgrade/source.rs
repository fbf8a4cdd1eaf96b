//! Where the programs of a version come from, as the upgrade's scripts want to be told.

use itertools::Itertools;
use poolkeeper_exec::Script;
use poolkeeper_model::{Failure, Version};

use crate::kubeadm::address;
use crate::kubeadm::config::{Binaries, Config, Packages};
use crate::kubeadm::prepare::{APT, DOWNLOAD, OFFICIAL_BINARIES, RPM, pins};

/// Left for the host to fill in.
const ANY_ARCH: &str = "{arch}";

pub(super) enum Source<'a> {
    Binaries(&'a Binaries),
    Packages(&'a Packages),
}

impl<'a> Source<'a> {
    pub fn of(config: &'a Config) -> Result<Self, Failure> {
        let install = config.install.as_ref();
        let binaries = install.and_then(|install| install.binaries.as_ref()).map(Self::Binaries);
        binaries.or_else(|| install?.packages.as_ref().map(Self::Packages)).ok_or_else(|| {
            Failure::blocked(
                "its joiner has nowhere to get another version from; in the site file, give it \
                 `install: {binaries: {}}` or `install: {packages: {}}` for the official ones, or a mirror's",
            )
        })
    }

    fn folder(from: &Binaries) -> &str {
        from.kubernetes.as_deref().unwrap_or(OFFICIAL_BINARIES)
    }

    /// "ID ADDRESS KEY" for apt and for rpm.
    fn repositories(from: &Packages, version: Version) -> [String; 2] {
        [(&APT, &from.apt), (&RPM, &from.rpm)].map(|(family, own)| {
            family.repository(&own.clone().unwrap_or_default(), version, ANY_ARCH)
        })
    }

    fn addresses(from: &Packages, version: Version) -> [String; 2] {
        Self::repositories(from, version)
            .map(|line| line.split(' ').nth(1).unwrap_or_default().into())
    }

    /// It defines `fetch_kubeadm`, `fetch_kubelet` and `install_programs`.
    pub fn code(&self) -> Vec<&'static str> {
        match self {
            Self::Binaries(_) => vec![DOWNLOAD, include_str!("scripts/by_binaries.sh")],
            Self::Packages(_) => {
                vec![APT.sources, RPM.sources, include_str!("scripts/by_packages.sh")]
            }
        }
    }

    /// The variables of that code, for these versions.
    pub fn given(&self, script: Script, versions: &[Version]) -> Script {
        match self {
            Self::Binaries(from) => {
                let line = |&version: &Version| {
                    format!("{version} {}", address::expand(Self::folder(from), version, ANY_ARCH))
                };
                script
                    .with("PINS", pins(from))
                    .with("FOLDERS", versions.iter().unique().map(line).join("\n"))
            }
            Self::Packages(from) => {
                // A mirror may have one repository for all versions.
                let lines = |family: usize| {
                    let all = versions
                        .iter()
                        .map(|&version| Self::repositories(from, version)[family].clone());
                    all.unique_by(|line| line.split(' ').nth(1).map(str::to_owned)).join("\n")
                };
                let script = script.with("PINS", "");
                script.with("APT_REPOSITORIES", lines(0)).with("RPM_REPOSITORIES", lines(1))
            }
        }
    }

    /// The lines with which `survey.sh` looks for a program.
    pub fn needs(&self, program: &str, version: Version) -> Vec<String> {
        match self {
            Self::Binaries(from) => {
                let file = address::join(Self::folder(from), program);
                vec![format!("file {version} {}", address::expand(&file, version, ANY_ARCH))]
            }
            Self::Packages(from) => {
                let [apt, rpm] = Self::addresses(from, version);
                vec![
                    format!("apt {version} {apt} {program}"),
                    format!("rpm {version} {rpm} {program}"),
                ]
            }
        }
    }

    /// The variables of `latest.sh`. The official binaries have a file for that above their folders.
    pub fn asking_for_latest(&self, script: Script, minor: Version) -> Script {
        let (list, [apt, rpm]) = match self {
            Self::Binaries(from) => {
                let top = Self::folder(from).split("{version}").next().unwrap_or_default();
                let top = top.rsplit_once('/').map_or(top, |(top, _)| top);
                let list = address::expand(&format!("{top}/stable-{{minor}}.txt"), minor, ANY_ARCH);
                (list, Default::default())
            }
            Self::Packages(from) => (String::new(), Self::addresses(from, minor)),
        };
        script.with("PINS", "").with("LIST", list).with("APT", apt).with("RPM", rpm)
    }
}
