use clap::Args;
use poolkeeper_engine::Diagnostics;
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::Role;
use poolkeeper_ops::rejoin::{InPlace, Request};
use poolkeeper_ops::{Change, Roster, Session};
use serde_json::json;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out_in, confirm};
use crate::error::{Error, Exit, Result};
use crate::output::{self, Stream, table};

/// Find out why a node is out, make the least repair that will do, and prove that it is back
///
/// A healthy node is left as it is. While the API server is down, repairs that need only SSH are
/// still made.
#[derive(Args)]
pub struct Rejoin {
    /// The node
    node: String,
    /// Trust this new SSH host key, as `ssh-keygen -l` shows it on the host's console
    #[arg(long, value_name = "FINGERPRINT", value_parser = parse_fingerprint)]
    host_key: Option<String>,
    /// Where an imported node's host is now
    #[arg(long, value_name = "ADDRESS", value_parser = super::parse_address)]
    address: Option<String>,
    /// Drain it, reset it and join it afresh, whatever is found
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

fn parse_fingerprint(text: &str) -> Result<String, &'static str> {
    let digest = text.strip_prefix("SHA256:").unwrap_or(text).trim_end_matches('=');
    let is_base64 = digest.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c));
    let advice = "give it as SHA256:..., from: ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub";
    if is_base64 && digest.len() == 43 { Ok(format!("SHA256:{digest}")) } else { Err(advice) }
}

/// What came of offering the repairs that need only SSH.
enum Offered {
    Repaired,
    OnlyShown,
    NothingToOffer,
}

impl Rejoin {
    pub async fn run(self, global: &Global) -> Result {
        let site = global.site()?;
        let session = match Session::open(site.clone()).await {
            Err(outage) if outage.is_outage() => {
                return self.without_the_api(global, &site, outage).await;
            }
            opened => opened?,
        };
        if !session.snapshot.machines.contains_key(&self.node)
            && !session.snapshot.nodes.contains_key(&self.node)
        {
            let diagnostics = session.diagnostics().await?;
            if diagnostics.find(&self.node).is_some() {
                return self.bare_etcd_host(global, diagnostics).await;
            }
        }
        self.through_the_api(global, session, self.request()).await
    }

    fn request(&self) -> Request {
        Request {
            node: self.node.clone(),
            host_key: self.host_key.clone(),
            address: self.address.clone(),
            rebuild: self.rebuild,
            was_repaired: false,
        }
    }

    async fn through_the_api(
        &self,
        global: &Global,
        mut session: Session,
        request: Request,
    ) -> Result {
        let intent = self.losses.given_to(Change::Rejoin(request).intent(&mut session).await?);
        carry_out_in(session, intent, &self.flags, global.output).await
    }

    async fn without_the_api(&self, global: &Global, site: &SiteFile, outage: Error) -> Result {
        let name = self.node.as_str();
        let hosts = Roster::read(site).hosts(site).await;
        let diagnostics = Diagnostics::new(&site.backends, None, hosts)?;
        let known = diagnostics.find(name).map(|known| known.role);
        let Some(role) = known.or(self.address.as_ref().map(|_| Role::ControlPlane)) else {
            return Err(outage.and(format!("to repair {name} over SSH alone, give its --address")));
        };
        output::tell(
            "The API server does not answer, so the host is examined and repaired by SSH alone.",
        );
        let repairs = InPlace::plan(&self.request(), diagnostics, role).await?;
        match self.offer(global, &repairs).await? {
            Offered::OnlyShown => Ok(Exit::Done),
            Offered::NothingToOffer => Err(outage.and(format!(
                "nothing can be repaired on {name} without it; run: poolkeeper doctor"
            ))),
            Offered::Repaired => match repairs.await_api(site).await {
                Some(session) if session.snapshot.machines.contains_key(name) => {
                    let request = Request { was_repaired: true, ..self.request() };
                    self.through_the_api(global, session, request).await
                }
                Some(_) => self.done(global, "is repaired, and the API server is back"),
                None => Err(Error::blocked(format!(
                    "{name} is repaired, and the API server is still down; run: poolkeeper doctor"
                ))),
            },
        }
    }

    async fn bare_etcd_host(&self, global: &Global, diagnostics: Diagnostics<'_>) -> Result {
        let name = self.node.as_str();
        let repairs = InPlace::plan(&self.request(), diagnostics, Role::Etcd).await?;
        match self.offer(global, &repairs).await? {
            Offered::OnlyShown => Ok(Exit::Done),
            Offered::NothingToOffer if repairs.is_ailing => Err(Error::blocked(format!(
                "{name} needs a rebuild, and is no Node and in no pool; use Kubespray's \
                 recover-control-plane.yml"
            ))),
            Offered::NothingToOffer => self.done(global, "has nothing wrong with it"),
            Offered::Repaired if repairs.await_member().await => {
                self.done(global, "is repaired, and its etcd member is healthy")
            }
            Offered::Repaired => Err(Error::failed(format!(
                "the etcd member of {name} is not healthy; run: poolkeeper doctor"
            ))),
        }
    }

    fn done(&self, global: &Global, words: &str) -> Result {
        let result = json!({"steps": [], "findings": []});
        global.output.print(&result, || format!("{} {words}.", self.node))
    }

    async fn offer(&self, global: &Global, in_place: &InPlace<'_>) -> Result<Offered> {
        let (causes, repairs) = (&in_place.diagnosis().causes, &in_place.diagnosis().repairs);
        let describe = |stream: Stream| {
            let heading = (!repairs.is_empty()).then(|| format!("\nRepair of {}:", self.node));
            let repairs = repairs.iter().map(|repair| format!("  {}", repair.in_words()));
            table::lines(stream.findings(causes).into_iter().chain(heading).chain(repairs))
        };
        if self.flags.consent.dry_run && !repairs.is_empty() {
            let plan = json!({"steps": [], "findings": causes, "repairs": repairs});
            global.output.print(&plan, || describe(Stream::Results))?;
            return Ok(Offered::OnlyShown);
        } else if in_place.is_ailing {
            output::tell(describe(Stream::Progress));
        }
        if repairs.is_empty() {
            return Ok(Offered::NothingToOffer);
        }
        confirm(self.flags.consent)?;
        in_place.perform().await?;
        Ok(Offered::Repaired)
    }
}
