//! Chooses one cloud and one region from the files and the variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use poolkeeper_exec::resolve_path;
use poolkeeper_model::{Failure, names};
use reqwest::Url;

use super::Environment;
use super::clouds_file::{CloudsFile, Entry};
use crate::http::Tls;
use crate::openstack::Config;

/// The name that openstacksdk gives the cloud in the OS_* variables.
const VARIABLES: &str = "envvars";
/// What a named cloud takes from the variables, where its files leave it out.
const SECRETS: [&str; 3] = ["password", "application_credential_secret", "token"];

pub(super) struct Profile {
    /// Where the settings came from, for messages.
    pub source: String,
    pub entry: Entry,
    pub region: Option<String>,
    /// Where relative paths start.
    folder: PathBuf,
}

impl Profile {
    pub fn load(config: &Config, site: &Path, environment: &Environment) -> Result<Self, Failure> {
        let name = config.cloud.as_deref().or_else(|| environment.get("OS_CLOUD"));
        let has_variables =
            config.clouds_file.is_none() && environment.get("OS_AUTH_URL").is_some();
        let mut profile = if has_variables && name.is_none_or(|name| name == VARIABLES) {
            Self::of_variables(environment)
        } else {
            let file = config.clouds_file.as_ref().map(|path| resolve_path(site, path));
            Self::of_files(name, file, environment)?
        };
        profile.choose_region(config.region.as_deref(), environment.get("OS_REGION_NAME"))?;
        Ok(profile)
    }

    fn of_variables(environment: &Environment) -> Self {
        let values = environment.variables.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix("OS_")?.to_ascii_lowercase(), value.clone()))
        });
        let entry = Entry { values: values.collect(), regions: Vec::new() };
        Self { source: "the OS_* variables".into(), entry, region: None, folder: PathBuf::new() }
    }

    fn of_files(
        name: Option<&str>,
        file: Option<PathBuf>,
        environment: &Environment,
    ) -> Result<Self, Failure> {
        let named = |variable| environment.get(variable).map(PathBuf::from);
        let file = (file.or_else(|| named("OS_CLIENT_CONFIG_FILE")))
            .or_else(|| environment.find("clouds", None))
            .ok_or_else(|| {
                Failure::refused(
                    "found no clouds.yaml; name one as cloudsFile, or put it in \
                     ~/.config/openstack, or leave out cloud and source an openrc file",
                )
            })?;
        let folder = file.parent().unwrap_or(Path::new("")).to_owned();
        let mut clouds = CloudsFile::read(&file)?;
        let secure =
            named("OS_CLIENT_SECURE_FILE").or_else(|| environment.find("secure", Some(&folder)));
        for (name, secrets) in read_if_any(secure)? {
            clouds.entry(name).or_default().overlay(secrets);
        }

        let (name, own) = choose_cloud(clouds, name, &file)?;
        let mut entry = Entry::default();
        if let Some(vendor) = own.any(&["profile", "cloud"]) {
            let mut vendors = read_if_any(environment.find("clouds-public", Some(&folder)))?;
            entry = vendors.remove(vendor).unwrap_or_default();
        }
        entry.overlay(own);
        if entry.any(&SECRETS).is_none() {
            for key in SECRETS {
                let secret = environment.get(&format!("OS_{}", key.to_ascii_uppercase()));
                entry.values.extend(secret.map(|secret| (key.to_owned(), secret.to_owned())));
            }
        }
        let source = format!("the cloud {name:?} in {}", file.display());
        Ok(Self { source, entry, region: None, folder })
    }

    /// The site file decides, and then the cloud's own `region_name`. The variable comes last, as a
    /// stray one would make every machine look gone.
    fn choose_region(&mut self, set: Option<&str>, variable: Option<&str>) -> Result<(), Failure> {
        let listed: Vec<&str> =
            self.entry.regions.iter().filter_map(|entry| entry.get("name")).collect();
        let own = self.entry.get("region_name").and_then(|names| names.split(',').next());
        self.region = set.or(own).or(variable).or(listed.first().copied()).map(str::to_owned);
        let Some(region) = self.region.as_deref().filter(|_| !listed.is_empty()) else {
            return Ok(());
        };
        let values = self.entry.regions.iter().find(|entry| entry.get("name") == Some(region));
        let values = values.cloned().ok_or_else(|| {
            let advice = names::suggest(region, listed);
            Failure::refused(format!("{} has no region {region:?}; {advice}", self.source))
        })?;
        self.entry.overlay(values);
        Ok(())
    }

    /// Keystone's v3 address, whichever version was written.
    pub fn auth_url(&self) -> Result<Url, Failure> {
        let written = self.entry.get("auth_url").ok_or_else(|| {
            let advice = match self.entry.get("profile") {
                Some(_) => "poolkeeper has no vendor profiles built in, so write it out",
                None => "add it under auth",
            };
            Failure::refused(format!("no auth_url is given by {}; {advice}", self.source))
        })?;
        let written = written.replace("{region_name}", self.region.as_deref().unwrap_or_default());
        let written = written.trim().trim_end_matches('/');
        let root = ["/v3", "/v2.0"].iter().find_map(|version| written.strip_suffix(version));
        self.url("auth_url", &format!("{}/v3", root.unwrap_or(written)))
    }

    pub fn url(&self, what: &str, text: &str) -> Result<Url, Failure> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| {
            Failure::refused(format!(
                "the {what} of {} is not an address; write it like https://cloud.example:5000/v3",
                self.source
            ))
        })
    }

    /// In order of preference: public, internal or admin.
    pub fn interfaces(&self) -> Vec<&str> {
        let written = self.entry.any(&["interface", "endpoint_type"]).unwrap_or("public");
        written.split(',').map(|name| name.trim().trim_end_matches("URL")).collect()
    }

    pub fn tls(&self) -> Tls {
        let path = |text: &str| {
            let beside = resolve_path(&self.folder, Path::new(text));
            // openstacksdk starts at the current folder.
            if !beside.exists() && Path::new(text).exists() { text.into() } else { beside }
        };
        let flag = |key| self.entry.get(key).and_then(flag);
        let bundle = self.entry.get("verify").filter(|_| flag("verify").is_none());
        let insecure = flag("insecure") == Some(true) || flag("verify") == Some(false);
        let cert = self.entry.get("cert");
        let key = cert.and(self.entry.get("key"));
        Tls {
            ca_file: self.entry.get("cacert").or(bundle).filter(|_| !insecure).map(path),
            identity: cert.into_iter().chain(key).map(path).collect(),
            insecure,
        }
    }
}

fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn read_if_any(path: Option<PathBuf>) -> Result<BTreeMap<String, Entry>, Failure> {
    path.map_or_else(|| Ok(BTreeMap::new()), |path| CloudsFile::read(&path))
}

fn choose_cloud(
    mut clouds: BTreeMap<String, Entry>,
    name: Option<&str>,
    file: &Path,
) -> Result<(String, Entry), Failure> {
    let chosen = match name {
        Some(name) => clouds.remove_entry(name),
        None if clouds.len() == 1 => clouds.pop_first(),
        None => None,
    };
    chosen.ok_or_else(|| {
        let (file, known) = (file.display(), clouds.keys().map(String::as_str));
        Failure::refused(match name {
            _ if clouds.is_empty() => {
                format!("{file} has nothing under clouds; check its indentation")
            }
            Some(name) => format!("{file} has no cloud {name:?}; {}", names::suggest(name, known)),
            None => format!(
                "{file} has several clouds ({}); name one as this provider's cloud",
                names::some_of(&known.collect::<Vec<_>>(), 8)
            ),
        })
    })
}
