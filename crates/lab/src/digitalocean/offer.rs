//! What every account can choose from.

use serde_json::{Value, json};

pub const REGION: &str = "ams3";
/// 2 CPUs, 4 GiB and $24 a month.
pub const SIZE: &str = "s-2vcpu-4gb";
pub const GPU_SIZE: &str = "gpu-h100x1-80gb";
pub const IMAGE: &str = "ubuntu-24-04-x64";
/// The account's own. It needs a disk of 80 GB.
pub const SNAPSHOT: &str = "node 2026-01";
pub const SNAPSHOT_ID: u64 = 170_000_001;
pub const VPC: &str = "k8s";
pub const VPC_ID: &str = "5a4981aa-9653-4bd1-bef5-d6bff52042e4";
pub const KEY: &str = "ops";
pub const KEY_ID: u64 = 512_189;
pub const KEY_FINGERPRINT: &str = "3b:16:bf:e4:8b:00:8b:b8:59:8c:a9:d3:f0:19:45:fa";

const LONG_AGO: &str = "2026-01-05T10:00:00Z";
const EVERYWHERE: [&str; 2] = [REGION, "nyc3"];

pub fn sizes() -> Vec<Value> {
    let size = |slug: &str, vcpus: u32, gib: u32, disk: u32, price: f64, regions: &[&str]| {
        json!({
            "slug": slug, "vcpus": vcpus, "memory": gib * 1024, "disk": disk, "transfer": 4.0,
            "price_monthly": price, "price_hourly": price / 672.0,
            "regions": regions, "available": !regions.is_empty(), "description": "Basic",
        })
    };
    let mut gpu = size(GPU_SIZE, 20, 240, 720, 2522.16, &[REGION]);
    gpu["gpu_info"] =
        json!({"count": 1, "model": "nvidia_h100", "vram": {"amount": 80, "unit": "gib"}});
    vec![
        size("s-1vcpu-2gb", 1, 2, 50, 12.0, &EVERYWHERE),
        size(SIZE, 2, 4, 80, 24.0, &EVERYWHERE),
        size("s-4vcpu-8gb", 4, 8, 160, 48.0, &EVERYWHERE),
        size("c-8", 8, 16, 100, 168.0, &["nyc3"]),
        gpu,
    ]
}

pub fn images() -> Vec<Value> {
    let image = |id: u64, name: &str, slug: Option<&str>, disk: u32, regions: &[&str]| {
        json!({
            "id": id, "name": name, "slug": slug, "public": slug.is_some(), "regions": regions,
            "type": if slug.is_some() { "base" } else { "snapshot" },
            "distribution": if name.starts_with("12") { "Debian" } else { "Ubuntu" },
            "min_disk_size": disk, "size_gigabytes": 2.4, "created_at": LONG_AGO,
            "description": "", "tags": [], "status": "available",
        })
    };
    vec![
        image(160_000_001, "24.04 (LTS) x64", Some(IMAGE), 7, &EVERYWHERE),
        image(160_000_002, "22.04 (LTS) x64", Some("ubuntu-22-04-x64"), 7, &EVERYWHERE),
        image(160_000_003, "12 x64", Some("debian-12-x64"), 7, &EVERYWHERE),
        image(SNAPSHOT_ID, SNAPSHOT, None, 80, &[REGION]),
        image(170_000_002, "elsewhere", None, 25, &["nyc3"]),
        image(170_000_003, "twin", None, 25, &[REGION]),
        image(170_000_004, "twin", None, 25, &[REGION]),
    ]
}

pub fn regions() -> Vec<Value> {
    let region = |slug: &str, name: &str| {
        let here = sizes().into_iter().filter(|size| holds(&size["regions"], slug));
        let sizes: Vec<Value> = here.map(|size| size["slug"].clone()).collect();
        json!({
            "slug": slug, "name": name, "available": !sizes.is_empty(), "sizes": sizes,
            "features": ["backups", "ipv6", "metadata", "install_agent", "storage"],
        })
    };
    vec![
        region(REGION, "Amsterdam 3"),
        region("nyc3", "New York 3"),
        region("sfo1", "San Francisco 1"),
    ]
}

pub fn vpcs() -> Vec<Value> {
    let vpc = |id: &str, name: &str, region: &str, range: &str| {
        json!({
            "id": id, "urn": format!("do:vpc:{id}"), "name": name, "description": "",
            "region": region, "ip_range": range, "default": name.starts_with("default-"),
            "created_at": LONG_AGO,
        })
    };
    vec![
        vpc("0d3176ad-41e0-4021-b831-0c5c45c60959", "default-ams3", REGION, "10.110.0.0/20"),
        vpc("e0fe0f4d-596a-465e-a902-571ce57b79fa", "default-nyc3", "nyc3", "10.108.0.0/20"),
        vpc(VPC_ID, VPC, REGION, "10.120.0.0/20"),
    ]
}

pub fn keys() -> Vec<Value> {
    let key = |id: u64, name: &str, fingerprint: &str| {
        let public_key = format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 {name}");
        json!({"id": id, "name": name, "fingerprint": fingerprint, "public_key": public_key})
    };
    vec![
        key(KEY_ID, KEY, KEY_FINGERPRINT),
        key(512_190, "backup", "7c:0a:11:52:9e:d4:60:2f:8b:33:a1:c7:5e:90:04:be"),
    ]
}

/// The item that has `wanted`, a number or a text, in one of these fields.
pub fn find(items: Vec<Value>, fields: &[&str], wanted: &str) -> Option<Value> {
    items.into_iter().find(|item| {
        fields.iter().any(|field| !item[field].is_null() && text(&item[field]) == wanted)
    })
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn holds(list: &Value, wanted: &str) -> bool {
    list.as_array().is_some_and(|list| list.iter().any(|item| item == wanted))
}
