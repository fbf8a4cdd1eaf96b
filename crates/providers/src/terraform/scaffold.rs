//! The pool modules that come with poolkeeper.

/// With blanks for the module's folder, and for the arguments that the operator is to fill in.
const CALL: &str = include_str!("modules/call.tf");
const CONTRACT: &str = include_str!("modules/contract.tf");

/// The file in the root that calls the module.
pub const CALL_FILE: &str = "poolkeeper.tf";

pub struct Module {
    name: &'static str,
    main: &'static str,
    settings: &'static str,
    /// A flavor and an image that show how the cloud names them.
    pub examples: (&'static str, &'static str),
    /// How its provider finds credentials without a provider block.
    pub credentials: &'static str,
}

pub const OPENSTACK: Module = Module {
    name: "openstack",
    main: include_str!("modules/openstack.tf"),
    settings: r#"  network         = "private"
  key_pair        = null
  security_groups = ["default"]"#,
    examples: ("m1.large", "ubuntu-24.04"),
    credentials: "OS_CLOUD, or the other OS_* variables",
};

pub const DIGITALOCEAN: Module = Module {
    name: "digitalocean",
    main: include_str!("modules/digitalocean.tf"),
    settings: r#"  region   = "ams3"
  ssh_keys = [] # IDs or fingerprints
  vpc_id   = null"#,
    examples: ("s-2vcpu-4gb", "ubuntu-24-04-x64"),
    credentials: "DIGITALOCEAN_TOKEN",
};

pub const VSPHERE: Module = Module {
    name: "vsphere",
    main: include_str!("modules/vsphere.tf"),
    settings: r#"  datacenter    = "Datacenter"
  resource_pool = "Cluster/Resources"
  datastore     = "datastore1"
  network       = "VM Network"
  ssh_keys      = [] # public keys, for machines that get no user data
  flavors = {
    medium = { cpu = 4, memory_gib = 8, disk_gib = 40 }
  }"#,
    examples: ("medium", "templates/ubuntu-24.04"),
    credentials: "VSPHERE_SERVER, VSPHERE_USER and VSPHERE_PASSWORD",
};

impl Module {
    /// Paths from the root, with their text. The call comes last, so that it never leads nowhere.
    pub fn files(&self) -> Vec<(String, String)> {
        let folder = format!("modules/poolkeeper-{}", self.name);
        let call = CALL.replace("FOLDER", &folder).replace("  # SETTINGS", self.settings);
        vec![
            (format!("{folder}/contract.tf"), CONTRACT.into()),
            (format!("{folder}/main.tf"), self.main.into()),
            (CALL_FILE.into(), call),
        ]
    }
}
