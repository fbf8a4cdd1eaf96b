use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDERS: [&str; 2] = ["/etc/xdg/openstack", "/etc/openstack"];

/// Where credentials are looked for. It holds secrets, and so has no `Debug`.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// Searched in this order for clouds.yaml, secure.yaml and clouds-public.yaml.
    pub folders: Vec<PathBuf>,
}

impl Environment {
    /// This process's variables, and openstacksdk's search path with the site's folder in it.
    pub(in crate::openstack) fn of_process(site: &Path) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| name.starts_with("OS_"))
            .collect();
        let own = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let homes = [own, std::env::home_dir().map(|home| home.join(".config"))];
        let folders = (std::env::current_dir().into_iter().chain([site.to_owned()]))
            .chain(homes.into_iter().flatten().map(|home| home.join("openstack")))
            .chain(SYSTEM_FOLDERS.map(PathBuf::from))
            .collect();
        Self { variables, folders }
    }

    /// An empty variable counts as unset, as openrc files leave many so.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The first file with this stem, looking in `first` before the search path.
    pub(super) fn find(&self, stem: &str, first: Option<&Path>) -> Option<PathBuf> {
        let folders = first.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        folders
            .flat_map(|folder| {
                ["yaml", "yml", "json"].map(|extension| folder.join(stem).with_extension(extension))
            })
            .find(|path| path.is_file())
    }
}
