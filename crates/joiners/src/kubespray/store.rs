//! Where the inventory is read from and written to: its own place, or a Git ref under review.

use std::path::PathBuf;

use itertools::Itertools;
use poolkeeper_ansible::{Dialect, Editor, Inventory, without_secrets};
use poolkeeper_model::{Failure, Finding, FindingKind};
use sha2::{Digest, Sha256};

use super::git::{Export, Repository};
use super::{Review, refusal};

/// Enough to review by; the branch has all of it.
const LONGEST_DIFF: usize = 8000;

pub(super) struct Store {
    pub path: PathBuf,
    pub review: Option<Review>,
}

/// The inventory that runs use, on this machine's disk: the operator's own, or an export of the
/// reviewed ref.
pub(super) struct InventoryCopy {
    pub path: PathBuf,
    export: Option<Export>,
}

impl InventoryCopy {
    pub fn read(&self) -> Result<Inventory, Failure> {
        Inventory::load(&self.path, Dialect::Kubespray).map_err(|error| self.explain(error))
    }

    pub fn edit(&self) -> Result<Editor, Failure> {
        Editor::open(&self.path, Dialect::Kubespray).map_err(|error| self.explain(error))
    }

    /// Names a file by its ref, and not by the temporary folder that it was read from.
    fn explain(&self, error: poolkeeper_ansible::Error) -> Failure {
        let mut failure = refusal(error);
        if let Some(export) = &self.export {
            let folder = format!("{}/", export.root.display());
            failure.message = failure.message.replace(&folder, &format!("{}:", export.name()));
        }
        failure
    }
}

impl Store {
    /// Under review this is the ref's inventory, however far behind the operator's work tree is.
    pub async fn newest(&self) -> Result<InventoryCopy, Failure> {
        self.copy(true).await
    }

    /// Writes nothing to the repository.
    pub async fn as_last_fetched(&self) -> Result<InventoryCopy, Failure> {
        self.copy(false).await
    }

    async fn copy(&self, fetch: bool) -> Result<InventoryCopy, Failure> {
        let Some(review) = &self.review else {
            return Ok(InventoryCopy { path: self.path.clone(), export: None });
        };
        let (repository, inside) = Repository::around(&self.path, &review.r#ref).await?;
        if fetch {
            repository.fetch().await?;
        }
        let export = repository.export().await?;
        Ok(InventoryCopy { path: export.root.join(inside), export: Some(export) })
    }

    /// Saves the change. Under review it is proposed on a branch instead, and this fails as
    /// blocked. The same title and `subject` give the same branch, so that asking again proposes
    /// nothing twice.
    pub async fn save(
        &self,
        copy: &InventoryCopy,
        editor: Editor,
        title: &str,
        subject: Option<&str>,
    ) -> Result<(), Failure> {
        let changes = editor.changes();
        let (Some(review), Some(export), false) = (&self.review, &copy.export, changes.is_empty())
        else {
            return editor.save().map_err(refusal);
        };
        let diff = without_secrets(&editor.diff(&export.root, 0));
        let subject = subject.map_or_else(|| format!("{} {diff}", export.commit), str::to_owned);
        let words = title.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let slug = words.filter(|word| !word.is_empty()).take(2).join("-").to_ascii_lowercase();
        let digest = hex::encode(Sha256::digest(title.to_owned() + &subject));
        let branch = format!("poolkeeper/{slug}-{}", &digest[..8]);

        let mut news = String::new();
        if export.propose(&branch, title, &changes).await? {
            news = export.open_request(&review.command, &branch, title).await;
        }
        let diff = diff[..diff.floor_char_boundary(LONGEST_DIFF)].trim_end();
        let text = format!("once this is on {}, run: poolkeeper apply{news}\n{diff}", review.r#ref);
        let findings = vec![Finding::blocker(FindingKind::AwaitingReview, &branch, text)];
        Err(Failure {
            findings,
            ..Failure::blocked(format!("its inventory change awaits review on the branch {branch}"))
        })
    }
}
