//! Reading a ref and committing to a new branch, with an index and a folder of our own, so that the
//! operator's work tree, index and HEAD are never touched.

use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use poolkeeper_ansible::Change;
use poolkeeper_exec::{Output, Program};
use poolkeeper_model::Failure;
use tempfile::TempDir;

const LIMIT: Duration = Duration::from_mins(5);

pub(super) struct Repository {
    top: PathBuf,
    /// The ref as the site file has it.
    name: String,
    /// Its remote, if it has one.
    remote: Option<String>,
    branch: String,
}

/// A ref's files in a temporary folder.
pub(super) struct Export {
    repository: Repository,
    pub commit: String,
    pub root: PathBuf,
    folder: TempDir,
}

fn git(folder: &Path) -> Program {
    Program::new("git").env("GIT_TERMINAL_PROMPT", "0").arg("-C").arg(folder)
}

async fn attempt(program: Program, input: &[u8]) -> Result<Output, Failure> {
    program.run(input, LIMIT).await.map_err(|error| Failure::refused(error.to_string()))
}

/// Returns its standard output. `doing` completes "git cannot", and may add what to do.
async fn run(program: Program, doing: &str) -> Result<String, Failure> {
    run_with_input(program, b"", doing).await
}

async fn run_with_input(program: Program, input: &[u8], doing: &str) -> Result<String, Failure> {
    let output = attempt(program, input).await?.or_fail(6, |said| {
        Failure::refused(format!("git cannot {doing}:\n{}", without_credentials(&said)))
    })?;
    Ok(output.stdout)
}

/// A remote's address may have a token in it.
fn without_credentials(text: &str) -> String {
    let mask = |word: &str| match (word.split_once("://"), word.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => word.to_owned(),
    };
    text.split(' ').map(mask).collect::<Vec<_>>().join(" ")
}

impl Repository {
    /// The repository that has this path, and the path within it.
    pub async fn around(path: &Path, name: &str) -> Result<(Self, PathBuf), Failure> {
        let (folder, file) = match path.is_dir() {
            true => (path, OsStr::new("")),
            false => (path.parent().unwrap_or(path), path.file_name().unwrap_or_default()),
        };
        let doing = format!(
            "find a repository around {}, which inventoryChanges: review needs",
            path.display()
        );
        let find = git(folder).args(["rev-parse", "--show-toplevel", "--show-prefix"]);
        let found = run(find, &doing).await?;
        let (top, prefix) = found.split_once('\n').unwrap_or((&found, ""));
        let remotes = run(git(folder).arg("remote"), "list the remotes").await?;
        let split = name
            .split_once('/')
            .filter(|(remote, _)| remotes.lines().any(|known| known == *remote));
        let (remote, branch) =
            split.map_or((None, name), |(remote, branch)| (Some(remote.to_owned()), branch));
        let repository = Self { top: top.into(), name: name.into(), remote, branch: branch.into() };
        Ok((repository, Path::new(prefix).join(file)))
    }

    pub async fn fetch(&self) -> Result<(), Failure> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let mapping = format!("+refs/heads/{}:refs/remotes/{}", self.branch, self.name);
        let fetch =
            git(&self.top).args(["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]);
        let fetch = fetch.args(["--", remote, &mapping]);
        let doing = format!(
            "fetch {}; check review.ref in the site file, and that `git fetch` needs no prompt",
            self.name
        );
        run(fetch, &doing).await.map(drop)
    }

    pub async fn export(self) -> Result<Export, Failure> {
        let find = git(&self.top)
            .args(["rev-parse", "--verify", "--end-of-options"])
            .arg(format!("{}^{{commit}}", self.name));
        let doing = format!("find {}; fetch it, or correct review.ref in the site file", self.name);
        let commit = run(find, &doing).await?;
        let no_folder =
            |cause| Failure::refused(format!("no temporary folder ({cause}); check $TMPDIR"));
        let folder = TempDir::with_prefix("poolkeeper-").map_err(no_folder)?;
        let root = folder.path().canonicalize().map_err(no_folder)?.join("tree");
        let export = Export { repository: self, commit, root, folder };
        let doing = format!("read the files of {}", export.name());
        run(export.git().args(["read-tree", &export.commit]), &doing).await?;
        let prefix = format!("--prefix={}/", export.root.display());
        run(export.git().args(["checkout-index", "--all", &prefix]), &doing).await?;
        export.lend_submodules().await;
        Ok(export)
    }
}

impl Export {
    pub fn name(&self) -> &str {
        &self.repository.name
    }

    fn git(&self) -> Program {
        git(&self.repository.top).env("GIT_INDEX_FILE", self.folder.path().join("index"))
    }

    /// group_vars is often a link into a submodule with Kubespray.
    async fn lend_submodules(&self) {
        let list =
            git(&self.root).args(["config", "--file", ".gitmodules", "--get-regexp", r"\.path$"]);
        let listed = attempt(list, b"").await.unwrap_or_default().stdout;
        for (_, path) in listed.lines().filter_map(|line| line.split_once(".path ")) {
            let plain =
                Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
            if plain && std::fs::remove_dir(self.root.join(path)).is_ok() {
                _ = symlink(self.repository.top.join(path), self.root.join(path));
            }
        }
    }

    /// Commits the changes to the branch and pushes it. False where the branch exists already.
    pub async fn propose(
        &self,
        branch: &str,
        title: &str,
        changes: &[Change],
    ) -> Result<bool, Failure> {
        let full = format!("refs/heads/{branch}");
        let exists = match &self.repository.remote {
            Some(remote) => self.git().args(["ls-remote", "--exit-code", "--", remote, &full]),
            None => self.git().args(["show-ref", "--verify", &full]),
        };
        if attempt(exists, b"").await?.succeeded() {
            return Ok(false);
        }
        for change in changes {
            self.stage(change).await?;
        }
        let tree = run(self.git().arg("write-tree"), "write the change").await?;
        let message = format!(
            "{title}\n\nProposed by poolkeeper, which goes on once this is on {}.\n",
            self.name()
        );
        let commit = self.git().args(["commit-tree", &tree, "-p", &self.commit]);
        let doing = "commit the change; check user.name and user.email";
        let commit = run_with_input(commit, message.as_bytes(), doing).await?;
        if let Some(remote) = &self.repository.remote {
            let mapping = format!("{commit}:{full}");
            let push = git(&self.repository.top).args(["push", "--quiet", "--", remote, &mapping]);
            run(push, &format!("push {branch} to {remote}")).await?;
        }
        let make = self.git().args(["branch", "--force", branch, &commit]);
        run(make, &format!("make the branch {branch}")).await?;
        Ok(true)
    }

    async fn stage(&self, change: &Change) -> Result<(), Failure> {
        // A file that is yet to be made has no real path, but some folder above it has.
        let real = change.path.ancestors().find_map(|above| {
            let rest = change.path.strip_prefix(above).ok()?;
            let above = above.canonicalize().ok()?;
            Some(above.components().chain(rest.components()).collect::<PathBuf>())
        });
        let Some(inside) = real.as_deref().and_then(|real| real.strip_prefix(&self.root).ok())
        else {
            let name = change.path.strip_prefix(&self.root).unwrap_or(&change.path).display();
            return Err(Failure::refused(format!(
                "{name} is behind a link that leaves the repository, so no branch can change it; \
                 move it in"
            )));
        };
        let doing = format!("stage {}", inside.display());
        let Some(content) = &change.after else {
            let remove = self.git().args(["update-index", "--force-remove", "--"]).arg(inside);
            return run(remove, &doing).await.map(drop);
        };
        let store = self.git().args(["hash-object", "-w", "--stdin", "--path"]).arg(inside);
        let blob = run_with_input(store, content, &doing).await?;
        let executable =
            change.path.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
        let mode = if executable { "100755" } else { "100644" };
        let add = self.git().args(["update-index", "--add", "--cacheinfo", mode, &blob]);
        run(add.arg(inside), &doing).await.map(drop)
    }

    /// Runs the site's command, and returns what to tell the operator of it, starting with a
    /// newline.
    pub async fn open_request(&self, command: &[String], branch: &str, title: &str) -> String {
        let fill = |word: &String| {
            word.replace("{branch}", branch)
                .replace("{base}", &self.repository.branch)
                .replace("{title}", title)
        };
        let Some((program, arguments)) = command.split_first() else { return String::new() };
        let top = &self.repository.top;
        let program = if program.contains('/') { top.join(program) } else { program.into() };
        let program = Program::new(program).args(arguments.iter().map(fill)).in_folder(top);
        let cause = match attempt(program, b"").await {
            Ok(output) if output.succeeded() => {
                let last = output.stdout.lines().last();
                return last.map(|line| format!("\n{line}")).unwrap_or_default();
            }
            Ok(output) => without_credentials(&output.last_words(3)),
            Err(failure) => failure.message,
        };
        format!("\nreview.command failed, so open the pull request yourself: {cause}")
    }
}
