//! A root that does not keep the contract gets one clear message, before anything is made.

use poolkeeper_lab::tofu::{PLAIN_POOL, Tool};
use poolkeeper_model::CreateRequest;
use poolkeeper_model::FailureKind::Refused;
use poolkeeper_providers::terraform::scaffold;
use serde_json::json;

use super::{Site, assert_fails};

#[tokio::test]
async fn each_breach_is_named_and_nothing_is_made() {
    let Some(site) = Site::empty(Tool::Tofu) else { return };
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
    let Some(mut site) = Site::plain(Tool::Tofu) else { return };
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
    let Some(site) = Site::empty(Tool::Tofu) else { return };
    for (index, module) in
        [scaffold::OPENSTACK, scaffold::DIGITALOCEAN, scaffold::VSPHERE].iter().enumerate()
    {
        module.files().iter().for_each(|(path, text)| site.write(&format!("{index}/{path}"), text));
    }
    site.run("fmt -check -recursive");
}
