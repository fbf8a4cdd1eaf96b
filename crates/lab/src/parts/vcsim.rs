//! govmomi's vCenter simulator. Debian has its library but no program, so one is built around it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::apt::{Deb, Mirror};
use super::cache::{Build, Cache};
use crate::prerequisites::KEYRING;
use crate::step::{Log, tool, write};

const SOURCES: [(&str, &str); 3] = [
    ("main.go", include_str!("../../assets/vcsim/main.go")),
    ("control.go", include_str!("../../assets/vcsim/control.go")),
    ("vcenter.go", include_str!("../../assets/vcsim/vcenter.go")),
];

const fn bookworm(name: &'static str, version: &'static str, sha256: &'static str) -> Deb {
    Deb { suite: "bookworm", name, version, sha256 }
}

const PACKAGES: [Deb; 4] = [
    bookworm(
        "golang-1.19-go",
        "1.19.8-2",
        "545123039b6c79e75cf2d86528781a825424cf33ce9d3f4513d772d7144cd531",
    ),
    bookworm(
        "golang-1.19-src",
        "1.19.8-2",
        "2dfa82fe4f08f4e0193c532e561af4c91871f5235608f04f2bb8d57bb288df5a",
    ),
    bookworm(
        "golang-github-google-uuid-dev",
        "1.3.0-1",
        "f79ead959ee04842fcb410347e7023a3c4c357c17f77b9bb13cff30ef4353351",
    ),
    bookworm(
        "golang-github-vmware-govmomi-dev",
        "0.24.2-3",
        "3bd031a0f9578fc777a687c607be83c1f99882b9823c1aff0a335f84c0913390",
    ),
];

pub fn program() -> Result<PathBuf> {
    ensure!(crate::IS_LINUX_64, "vcsim needs Linux on x86-64");
    ensure!(Path::new(KEYRING).exists(), "vcsim needs apt, and the package debian-archive-keyring");
    let cache = Cache::open()?;
    let recipe =
        [&SOURCES.map(|(_, text)| text)[..], &PACKAGES.map(|package| package.sha256)].concat();
    Ok(cache.part("vcsim", &recipe, compile)?.join("vcsim"))
}

fn compile(build: &Build) -> Result<()> {
    let (tools, sources) = (build.scratch.join("tools"), build.scratch.join("sources"));
    let unpacking = Build {
        target: tools.clone(),
        finished: tools.clone(),
        scratch: build.scratch.clone(),
        log: Log::new(build.scratch.join("apt.log")),
    };
    Mirror::of_this_machine()?.unpack(&PACKAGES, &unpacking)?;
    SOURCES.iter().try_for_each(|(name, text)| write(&sources.join(name), text))?;
    let root = tools.join("usr/lib/go-1.19");
    let mut go = tool(root.join("bin/go"));
    go.current_dir(sources).envs([("GO111MODULE", "off"), ("GOENV", "off"), ("CGO_ENABLED", "0")]);
    go.env("GOROOT", root).env("GOPATH", tools.join("usr/share/gocode"));
    go.env("GOCACHE", build.scratch.join("go-cache")).env_remove("GOFLAGS");
    // Unoptimised, to build sooner.
    go.args(["build", "-gcflags=github.com/...=-N -l -dwarf=false", "-ldflags=-s -w", "-o"]);
    build.log.run(go.arg(build.target.join("vcsim")))
}
