//! A root that does not keep the contract gets one clear message, before anything is made.

use poolkeeper_lab::tofu::{PLAIN_POOL, Tool};
use poolkeeper_model::CreateRequest;
use poolkeeper_model::FailureKind::Refused;
use poolkeeper_providers::terraform::scaffold;
use serde_json::json;

use super::{Site, assert_fails};

#[tokio::test]
async fn each_breach_is_named_and_nothing_is_made() {
    let site = Site::empty(Tool::Tofu);
    assert_fails(&site.create(&["web-01"]).await[0], Refused, "there is no root module in");
    let uninitialised =
        format!("{PLAIN_POOL}\ndata \"local_file\" \"a\" {{ filename = \"pool.tf\" }}");
    for (text, message) in [
        (uninitialised, "is not initialised"),
        ("locals {}".into(), "has no variable and no output \"poolkeeper_machines\""),
        (PLAIN_POOL.replace("output \"poolkeeper_", "output \""), "has no output"),
        (PLAIN_POOL.replace("address     =", "ip ="), "lacks address"),
        (PLAIN_POOL.replace("  sensitive = true\n", ""), "with sensitive = true"),
    ] {
        site.write("pool.tf", &text);
        let before = site.files();
        let request = CreateRequest { user_data: Some("#!".into()), ..site.request("web-01") };
        assert_fails(&site.submit(vec![request]).await[0], Refused, message);
        assert_eq!(site.files(), before);
    }
}

#[tokio::test]
async fn the_operators_workspace_and_var_files_are_used() {
    let mut site = Site::plain(Tool::Tofu);
    site.write("own.tf", "variable \"region\" {}\noutput \"region\" { value = var.region }\n");
    site.write("prod.tfvars", "region = \"north\"\n");
    site.run("workspace new prod");
    site.run("workspace select default");
    site.settings["varFiles"] = json!([site.dir().join("prod.tfvars")]);
    site.settings["workspace"] = "prd".into();
    assert_fails(&site.create(&["web-01"]).await[0], Refused, "did you mean \"prod\"?");

    site.settings["workspace"] = "prod".into();
    let made = site.make(&["web-01"]).await;
    let state = site.read("terraform.tfstate.d/prod/terraform.tfstate");
    assert!(state.contains(&made[0].id) && state.contains("north") && site.ids().is_empty());
}

#[test]
fn the_shipped_modules_are_well_formed() {
    let site = Site::empty(Tool::Tofu);
    for (index, module) in
        [scaffold::OPENSTACK, scaffold::DIGITALOCEAN, scaffold::VSPHERE].iter().enumerate()
    {
        module.files().iter().for_each(|(path, text)| site.write(&format!("{index}/{path}"), text));
    }
    site.run("fmt -check -recursive");
}

/// vSphere's Terraform provider is not packaged, so this keeps the module's variables and locals, and
/// stands in for the templates that it would look up.
#[test]
fn the_vsphere_module_works_out_places_drives_and_fixed_addresses() {
    let site = Site::empty(Tool::Tofu);
    for (path, text) in scaffold::VSPHERE.files().iter().filter(|(path, _)| path.contains('/')) {
        let body: hcl_edit::structure::Body = text.parse().unwrap();
        let kept =
            body.into_blocks().filter(|block| ["variable", "locals"].contains(&&**block.ident));
        let text = hcl_edit::structure::Body::from_iter(kept).to_string();
        let text = text.replace("data.vsphere_", "local.");
        site.write(&path.replace('/', "-"), &text);
    }
    site.write(
        "found.tf",
        r#"locals {
          virtual_machine   = { new = { ubuntu = { vapp_transport = ["iso"] }, flatcar = { vapp_transport = ["com.vmware.guestInfo"] } } }
          resource_pool     = { machines = { id = "pool" }, zones = { east = { id = "east-pool" }, west = { id = "west-pool" } } }
          datastore         = { machines = [], zones = { east = { id = "east-store" } } }
          datastore_cluster = { machines = [{ id = "stores" }] }
          network           = { machines = { id = "net" }, zones = { east = { id = "east-net" } } }
        }
        output "places" { value = local.places }
        output "drives" { value = local.drives }
        output "metadata" { value = local.metadata }
        "#,
    );
    let machine = |image, zone: Option<&str>| json!({"cluster": "c", "machine": "m", "pool": "p", "image": image, "zone": zone});
    let variables = json!({
        "machines": {"a": machine("ubuntu", Some("east")), "b": machine("flatcar", Some("west")), "c": machine("deleted", None)},
        "addresses": {"a": "192.0.2.11/24"}, "gateway": "192.0.2.1", "name_servers": ["192.0.2.53"],
        "user_data": {}, "flavors": {}, "datacenter": "", "resource_pool": "", "network": "",
    });
    site.write("terraform.tfvars.json", &variables.to_string());
    site.run("apply -auto-approve");
    let state: serde_json::Value = serde_json::from_str(&site.read("terraform.tfstate")).unwrap();
    let output = |name: &str| &state["outputs"][name]["value"];
    let place = |name: &str| {
        json!(
            ["resource_pool", "datastore", "datastore_cluster", "network"]
                .map(|part| &output("places")[name][part])
        )
    };
    assert_eq!(place("a"), json!(["east-pool", "east-store", null, "east-net"]));
    assert_eq!(place("b"), json!(["west-pool", null, "stores", "net"]));
    assert_eq!(place("c"), json!(["pool", null, "stores", "net"]));
    assert_eq!(output("drives"), &json!({"a": ["iso"], "b": [], "c": []}));
    let ethernet = json!({
        "match": {"name": "e*"},
        "addresses": ["192.0.2.11/24"],
        "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
        "nameservers": {"addresses": ["192.0.2.53"]},
    });
    assert_eq!(
        output("metadata")["a"]["network"],
        json!({"version": 2, "ethernets": {"first": ethernet}})
    );
    assert_eq!(output("metadata")["b"], json!({"instance-id": "m", "local-hostname": "b"}));
}
