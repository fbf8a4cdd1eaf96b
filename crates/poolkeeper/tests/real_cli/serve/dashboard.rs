//! The dashboard, in a real browser.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::json;

use super::browser::{Browser, ENTER, ESCAPE, TAB};
use crate::support::drain::{await_serving, bind_volume, create, deployment, local_to, template};
use crate::support::server::{Http, Server, TOKEN, account};
use crate::support::{Folder, Running, Sandbox, wait_until};

const MARKUP: &str = "<img src=x onerror=document.title='run'><b>bold</b>";

#[test]
fn a_pool_is_created_resized_rolled_and_deleted_in_a_browser() {
    let browser = Browser::start();
    let sandbox = Sandbox::up();
    let server = Server::start(&sandbox);
    browser.open(&server.url);
    browser.fill("token", &format!("wrong{ENTER}"));
    browser.await_text("the token is wrong");
    browser.open(&format!("{}/#token={TOKEN}", server.url));
    browser.await_text("default-worker");
    assert_eq!(browser.evaluate("location.hash"), "#/");

    create_a_pool(&browser, &sandbox, &server);
    resize_it_by_keyboard(&browser, &server);
    roll_it_back_and_then_through(&browser, &sandbox, &server);
    markup_shows_as_text(&browser, &sandbox);
    upgrade_a_pool_with_data(&browser, &sandbox, &server);

    browser.click("Doctor");
    browser.await_text("Nothing was found");
    sandbox.kubectl("delete deployment shop cart");
    browser.click("Pools");
    browser.click("web");
    browser.click("Delete");
    browser.fill("typed", "web");
    browser.click("Delete pool");
    server.await_gone("web");
    sandbox.assert_settled();

    browser.click("Sign out");
    browser
        .fill("token", &format!("{}{ENTER}", account(&sandbox, "viewer", &["poolkeeper-viewer"])));
    browser.await_text("(read-only)");
    assert!(!browser.text().contains("Resize"));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_demo_that_is_kept_has_a_dashboard_until_its_sandbox_is_down() {
    let browser = Browser::start();
    let folder = Folder::new();
    let mut demo = folder.command("demo --keep -o json");
    demo.env("TMPDIR", folder.dir());
    let kept = Running::start(demo).wait().exits(0).json();
    let address = kept["dashboard"].as_str().unwrap();
    // A kept sandbox outlives this process, so it is taken down even after a failure.
    let shown = catch_unwind(AssertUnwindSafe(|| {
        browser.open(address);
        browser.await_text("default-worker");
    }));
    folder.ok(&format!("sandbox down {}", kept["dir"].as_str().unwrap()));
    shown.unwrap();
    let http = Http::new();
    wait_until("the server has ended", || http.try_send(http.client.get(address)).is_err());
}

fn create_a_pool(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    browser.click("Create pool");
    browser.click("small");
    for (name, text) in
        [("name", "web"), ("size", "2"), ("maxSize", "6"), ("labels", "tier=<b>x</b>")]
    {
        browser.fill(name, text);
    }
    browser.click("Show plan");
    browser.await_text("\"<b>x</b>\" is not a valid value");
    browser.photograph("create");
    browser.fill("labels", "tier=web");
    browser.click("Show plan");
    browser.await_text("Add 2 nodes");
    assert_eq!(sandbox.machines_of("web"), [""; 0]);
    browser.click("Create pool");
    server.await_size("web", 2);
    assert_eq!(sandbox.labels_and_taints("web-02").0["tier"], "web");
}

fn resize_it_by_keyboard(browser: &Browser, server: &Server) {
    browser.await_text("2 / 2");
    let reach = |words: &str| {
        wait_until(&format!("the focus is on {words}"), || {
            browser.press(TAB);
            browser
                .evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")
                == words
        });
    };
    reach("Resize web");
    browser.press(&format!("{ENTER}{ESCAPE}"));
    wait_until("the dialog is closed", || !browser.text().contains("Show plan"));
    reach("Resize web");
    // The arrow key raises the number.
    browser.press(&format!("{ENTER}\u{e013}{ENTER}"));
    browser.await_text("Add 1 node");
    reach("Resize pool");
    browser.press(ENTER);
    server.await_size("web", 3);
}

fn roll_it_back_and_then_through(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    for (app, replicas) in [("shop", 9), ("cart", 5)] {
        let mut pod = template(app, "web");
        pod["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": "250m", "memory": "400Mi"}});
        create(sandbox, &[deployment(replicas, pod)]);
        await_serving(sandbox, app, replicas as usize);
    }
    browser.await_text("14 pods");
    browser.photograph("overview");
    browser.click("web");
    for (ending, flavor) in [("Roll back", "small"), ("Promote", "large")] {
        browser.click("Roll");
        browser.click("large");
        browser.fill("soak", "manual");
        browser.click("Show plan");
        browser.await_text("every pod has somewhere to go");
        browser.photograph("plan");
        browser.click("Begin roll");
        browser.await_text("Soak until promoted");
        wait_until("the pods are on green", || {
            browser.evaluate(
                "['.blue', '.green'].map(side => document.querySelectorAll(side + ' .pod').length)",
            ) == json!([0, 14])
        });
        browser.await_text("Waited for you");
        browser.photograph(&format!("soak-{flavor}"));
        browser.click("Switch between light and dark");
        browser.click(ending);
        browser.await_text("Remove 3 nodes");
        browser.click(ending);
        server.await_size("web", 3);
        assert!(
            sandbox
                .machines()
                .iter()
                .filter(|machine| machine["pool"] == "web")
                .all(|machine| machine["flavor"] == flavor)
        );
    }
}

fn upgrade_a_pool_with_data(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    sandbox.ok("pool create db --size 2 --version 1.33.4 --yes");
    bind_volume(sandbox, "rows", local_to("db-02"));
    browser.click("Pools");
    browser.click("Upgrade");
    browser.fill("version", "1.34.3");
    browser.click("Show plan");
    browser.await_text("cordon, drain, kubelet 1.34.3, prove");
    browser.fill("typed", "sandbox");
    browser.click("Begin upgrade");
    browser.await_no_dialog();
    server.await_pool("db", "upgraded", |pool| pool["version"] == "1.34.3" && pool["inPlace"] == 0);
    assert_eq!(server.get("nodes?pool=db")["nodes"][1]["version"], "1.34.3");

    // Work that nobody has approved stays on the page for as long as it is looked at.
    let ask = |work: &str| {
        sandbox.kubectl(&format!(
            r#"patch machines.poolkeeper.dev db-02 --type merge -p {{"spec":{{"maintenance":{work}}}}}"#
        ))
    };
    ask(r#"{"kubelet":["1.34.3"]}"#);
    browser.await_text("1 node to go");
    browser.await_text("kubelet 1.34.3");
    browser.photograph("upgrade");
    ask("null");
    wait_until("nothing is left", || !browser.text().contains("1 node to go"));
}

fn markup_shows_as_text(browser: &Browser, sandbox: &Sandbox) {
    let log =
        json!([{"number": 1, "at": "2026-01-01T00:00:00Z", "text": format!("said {MARKUP}")}]);
    let run = json!({
        "apiVersion": "poolkeeper.dev/v1",
        "kind": "Run",
        "metadata": {"name": "marked"},
        "spec": {"command": "marked", "caller": MARKUP, "startedAt": "2026-01-01T00:00:00Z"},
        "status": {"phase": "Failed", "log": log},
    });
    let spec = json!({"size": 0, "labels": {"tier": MARKUP}});
    let pool = json!({"apiVersion": "poolkeeper.dev/v1", "kind": "NodePool", "metadata": {"name": "odd"}, "spec": spec});
    create(sandbox, &[run, pool]);
    for (links, shown) in [(["Runs", "marked"], "said "), (["Pools", "odd"], "tier=")] {
        links.into_iter().for_each(|link| browser.click(link));
        browser.await_text(&format!("{shown}{MARKUP}"));
        assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    }
    sandbox.kubectl("delete nodepool odd");
}
