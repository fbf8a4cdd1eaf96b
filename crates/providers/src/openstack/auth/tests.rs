use std::path::Path;

use poolkeeper_model::Failure;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Environment;
use super::credentials::Credentials;
use super::profile::Profile;
use crate::openstack::Config;

const CLOUDS: &str = "
common: &common
  user-domain-name: Staff
clouds:
  prod:
    auth:
      <<: *common
      auth_url: https://{region_name}.cloud.test:5000/
      username: 1234
      project_name: 1.10
    networks: [{name: ignored, routes_externally: true}]
    cacert: ca.pem
    interface: [internalURL, public]
    regions:
      - east
      - {name: west, values: {verify: no, auth: {project_id: 007}}}
  other:
    profile: vendor
    auth_type: v3oidcpassword
";

struct Home {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Self { folder, variables: Vec::new() }
    }

    fn set(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn load(&self, cloud: Option<&str>, region: Option<&str>) -> Result<Profile, Failure> {
        let environment = Environment {
            variables: self.variables.iter().map(|(k, v)| (k.to_string(), v.clone())).collect(),
            folders: vec![self.folder.path().to_owned()],
        };
        let (cloud, region) = (cloud.map(Into::into), region.map(Into::into));
        let config = Config { cloud, region, ..Config::default() };
        Profile::load(&config, Path::new("/nowhere"), &environment)
    }

    fn refusal(&self, cloud: Option<&str>, region: Option<&str>) -> String {
        let check = |profile| Credentials::of(&profile).map(drop);
        self.load(cloud, region).and_then(check).unwrap_err().message
    }
}

fn request(profile: &Profile) -> Value {
    Credentials::of(profile).unwrap().request.unwrap()["auth"].take()
}

#[test]
fn a_file_that_powershell_has_saved_means_the_same() {
    let home = Home::with(&[("clouds.yaml", CLOUDS)]).set("OS_PASSWORD", "pw");
    let plain = request(&home.load(Some("prod"), Some("west")).unwrap());
    let windows = format!("\u{feff}---\n---{CLOUDS}\n---\n").replace('\n', "\r\n");
    let saved: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(home.folder.path().join("clouds.yaml"), saved).unwrap();
    assert_eq!(request(&home.load(Some("prod"), Some("west")).unwrap()), plain);
}

#[test]
fn files_are_merged_and_numbers_stay_as_they_were_written() {
    let secure = "clouds: {prod: {auth: {password: 0x1F}}}";
    let home = Home::with(&[("clouds.yaml", CLOUDS), ("secure.yml", secure)]);
    let profile = home.set("OS_PASSWORD", "another's").load(Some("prod"), None).unwrap();
    let user = json!({"name": "1234", "domain": {"name": "Staff"}, "password": "0x1F"});
    assert_eq!(request(&profile)["identity"]["password"]["user"], user);
    let project = json!({"name": "1.10", "domain": {"id": "default"}});
    assert_eq!(request(&profile)["scope"]["project"], project);
    assert_eq!(profile.auth_url().unwrap().as_str(), "https://east.cloud.test:5000/v3");
    assert_eq!(profile.interfaces(), ["internal", "public"]);
    assert!(profile.tls().ca_file.unwrap().is_absolute() && !profile.tls().insecure);
}

#[test]
fn a_region_brings_its_own_values_and_a_missing_password_comes_from_its_variable() {
    let home = Home::with(&[("clouds.yaml", CLOUDS)]).set("OS_PASSWORD", "pw");
    let profile = home.set("OS_CLOUD", "prod").load(None, Some("west")).unwrap();
    assert_eq!(request(&profile)["scope"], json!({"project": {"id": "007"}}));
    assert_eq!(request(&profile)["identity"]["password"]["user"]["password"], "pw");
    assert!(profile.tls().insecure);
}

#[test]
fn the_variables_are_a_cloud_unless_one_is_named() {
    let home = Home::with(&[("clouds.yaml", CLOUDS)])
        .set("OS_AUTH_URL", "https://cloud.test/identity/v2.0")
        .set("OS_PROJECT_ID", "")
        .set("OS_REGION_NAME", "west")
        .set("OS_APPLICATION_CREDENTIAL_ID", "id")
        .set("OS_APPLICATION_CREDENTIAL_SECRET", "secret");
    let profile = home.load(None, None).unwrap();
    assert_eq!(profile.auth_url().unwrap().as_str(), "https://cloud.test/identity/v3");
    assert_eq!(profile.region.as_deref(), Some("west"));
    let credential = json!({"id": "id", "secret": "secret"});
    let identity =
        json!({"methods": ["application_credential"], "application_credential": credential});
    assert_eq!(request(&profile), json!({"identity": identity}));
    assert_eq!(home.load(Some("prod"), None).unwrap().entry.get("username"), Some("1234"));
}

#[test]
fn a_named_file_comes_before_the_search_path_and_a_profile_fills_in() {
    let json = r#"{"clouds": {"only": {"profile": "vendor", "cert": "/c", "key": "/k"}}}"#;
    let vendors = "public-clouds: {vendor: {auth: {auth_url: 'https://vendor.test/v3'}}}";
    let home =
        Home::with(&[("clouds.yaml", CLOUDS), ("a.json", json), ("clouds-public.yaml", vendors)]);
    let path = home.folder.path().join("a.json");
    let profile =
        home.set("OS_CLIENT_CONFIG_FILE", path.to_str().unwrap()).load(None, None).unwrap();
    assert_eq!(profile.auth_url().unwrap().as_str(), "https://vendor.test/v3");
    assert_eq!(profile.tls().identity, [Path::new("/c"), Path::new("/k")]);
}

#[test]
fn each_mistake_is_named() {
    let home = Home::with(&[("clouds.yaml", CLOUDS)]);
    for (cloud, region, expected) in [
        (None, None, "several clouds (other, prod)"),
        (Some("prd"), None, "did you mean \"prod\"?"),
        (Some("prod"), Some("West"), "did you mean \"west\"?"),
        (Some("prod"), None, "put it in secure.yaml, or in OS_PASSWORD"),
        (Some("other"), None, "\"v3oidcpassword\""),
    ] {
        let message = home.refusal(cloud, region);
        assert!(message.contains(expected), "{message}");
    }
    for (text, expected) in [
        (format!("{CLOUDS}\n---{CLOUDS}"), "several documents"),
        (format!("x: {}{}", "[".repeat(100), "]".repeat(100)), "deeper than"),
        (format!("x: {}", "[".repeat(100_000)), "deeper than"),
    ] {
        let message = Home::with(&[("clouds.yaml", &text)]).refusal(None, None);
        assert!(message.contains(expected), "{message}");
    }
    assert!(Home::with(&[]).refusal(None, None).contains("found no clouds.yaml"));
}

#[test]
fn a_broken_file_is_never_quoted() {
    for password in
        [" *hunter2", " [hunter2]", " !hunter2 a: b", " \"hunter2\\q\"", "\u{a0}hunter2"]
    {
        let text = format!("clouds:\n  prod:\n    auth:\n      password:{password}\n");
        let message = Home::with(&[("clouds.yaml", &text)]).refusal(None, None);
        assert!(message.contains("line 4") && !message.contains("hunter2"), "{message}");
    }
}
