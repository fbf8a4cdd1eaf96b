//! Sizes, images, the VPC and SSH keys: from names to what a create request takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolkeeper_model::{Failure, Flavor, MachineShape, Resources, names};
use serde::Deserialize;

use super::DigitalOceanProvider;
use crate::obstacle::{Obstacle, named_or_default};

#[derive(Clone, Debug, Deserialize)]
pub struct Size {
    pub slug: String,
    vcpus: u32,
    /// In MiB.
    memory: u32,
    /// In GiB.
    pub disk: u32,
    price_monthly: f64,
    available: bool,
    regions: Vec<String>,
    gpu_info: Option<Gpus>,
}

#[derive(Clone, Debug, Deserialize)]
struct Gpus {
    count: Option<u32>,
}

impl Size {
    pub fn flavor(&self) -> Flavor {
        let resources = Resources {
            cpu_millis: u64::from(self.vcpus) * 1000,
            memory_bytes: u64::from(self.memory) << 20,
            gpus: self.gpu_info.as_ref().and_then(|gpus| gpus.count).unwrap_or(0).into(),
        };
        Flavor { resources, monthly_price: Some((self.price_monthly * 100.0).round() as u32) }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Image {
    pub id: u64,
    name: String,
    slug: Option<String>,
    status: Option<String>,
    regions: Vec<String>,
    min_disk_size: Option<u32>,
}

#[derive(Deserialize)]
struct Region {
    slug: String,
    available: bool,
}

#[derive(Deserialize)]
struct Vpc {
    id: String,
    name: String,
    region: String,
}

#[derive(Deserialize)]
struct Key {
    id: u64,
    name: String,
}

/// What every droplet of the provider gets.
pub struct Placement {
    pub vpc: Option<String>,
    pub ssh_keys: BTreeSet<u64>,
}

/// What a pool's droplets are made from.
#[derive(Clone)]
pub struct Recipe {
    pub size: Size,
    pub image: Image,
}

impl DigitalOceanProvider {
    pub(super) async fn sizes(&self) -> Result<Arc<BTreeMap<String, Size>>, Failure> {
        let read = async {
            let sizes: Vec<Size> = self.api.all(&["sizes"], &[], "sizes").await?;
            Ok(Arc::new(sizes.into_iter().map(|size| (size.slug.clone(), size)).collect()))
        };
        self.sizes.get("", read).await
    }

    pub(super) async fn placement(&self) -> Result<Arc<Placement>, Obstacle> {
        let read = async {
            self.check_region().await?;
            Ok(Placement { vpc: self.vpc().await?, ssh_keys: self.ssh_keys().await? }.into())
        };
        self.placement.get("", read).await
    }

    pub(super) async fn recipe(&self, shape: &MachineShape) -> Result<Recipe, Obstacle> {
        let config = &self.config;
        let size = self.size(named_or_default("flavor", &shape.flavor, &config.flavor)?).await?;
        let image = self.image(named_or_default("image", &shape.image, &config.image)?).await?;
        let Size { slug, disk, .. } = &size;
        if let Some(least) = image.min_disk_size.filter(|least| least > disk) {
            return Err(Obstacle::Unfit(format!(
                "the image {:?} needs a disk of {least} GiB, and {slug} has {disk}; choose a larger \
                 flavor",
                image.name
            )));
        } else if let Some(wanted) = shape.boot_volume_gib.filter(|wanted| wanted > disk) {
            return Err(Obstacle::Unfit(format!(
                "bootVolumeGiB asks for {wanted} GiB, but a droplet's disk comes with its size, and \
                 {slug} has {disk}; choose a larger flavor, and leave bootVolumeGiB out"
            )));
        }
        Ok(Recipe { size, image })
    }

    pub(super) async fn size(&self, slug: &str) -> Result<Size, Obstacle> {
        let sizes = self.sizes().await?;
        let region = &self.config.region;
        let is_here = |size: &Size| size.available && size.regions.contains(region);
        let here = sizes.values().filter(|size| is_here(size)).map(|size| size.slug.as_str());
        Err(Obstacle::Unfit(match sizes.get(slug) {
            Some(size) if is_here(size) => return Ok(size.clone()),
            Some(size) if size.available && !size.regions.is_empty() => format!(
                "the size {slug} is not available in {region}, only in {}; choose another flavor",
                names::some_of(&size.regions, 16)
            ),
            Some(_) => {
                format!("the size {slug} is not available at present; choose another flavor")
            }
            None => format!("DigitalOcean has no size {slug:?}; {}", names::suggest(slug, here)),
        }))
    }

    /// Not cached, as a snapshot's name may pass to a newer one.
    pub(super) async fn image(&self, wanted: &str) -> Result<Image, Obstacle> {
        let by_slug_or_id =
            if is_word(wanted) { self.api.find(&["images", wanted], "image").await? } else { None };
        let image: Image = match by_slug_or_id {
            Some(image) => image,
            None => self.own_image(wanted).await?,
        };
        let region = &self.config.region;
        match image.status.as_deref() {
            Some(status @ ("NEW" | "pending" | "deleted")) => Err(Obstacle::Unfit(format!(
                "the image {wanted:?} cannot be used, as its status is {status}; wait for it, or \
                 choose another"
            ))),
            _ if !image.regions.contains(region) => Err(Obstacle::Unfit(format!(
                "the image {wanted:?} is not in {region}; choose another, or run: doctl compute \
                 image-action transfer {} --region {region}",
                image.id
            ))),
            _ => Ok(image),
        }
    }

    async fn own_image(&self, name: &str) -> Result<Image, Obstacle> {
        let list = |query| self.api.all::<Image>(&["images"], query, "images");
        let own = list(&[("private", "true")]).await?;
        let named: Vec<&Image> = own.iter().filter(|image| image.name == name).collect();
        Err(Obstacle::Unfit(match named[..] {
            [only] => return Ok(only.clone()),
            [] => {
                let public = list(&[("type", "distribution")]).await?;
                let slugs = public.iter().filter_map(|image| image.slug.as_deref());
                let known = own.iter().map(|image| image.name.as_str()).chain(slugs).collect();
                format!("DigitalOcean has no image {name:?}; {}", suggest_image(name, known))
            }
            _ => ambiguous("images", name, named.iter().map(|image| image.id)),
        }))
    }

    async fn check_region(&self) -> Result<(), Obstacle> {
        let regions: Vec<Region> = self.api.all(&["regions"], &[], "regions").await?;
        let open =
            regions.iter().filter(|region| region.available).map(|region| region.slug.as_str());
        let wanted = &self.config.region;
        if open.clone().any(|slug| slug == wanted) {
            return Ok(());
        }
        let advice = names::suggest(wanted, open);
        Err(Obstacle::Unfit(format!("no region {wanted:?} takes new droplets; {advice}")))
    }

    async fn vpc(&self) -> Result<Option<String>, Obstacle> {
        let (Some(wanted), region) = (&self.config.vpc, &self.config.region) else {
            return Ok(None);
        };
        let vpcs: Vec<Vpc> = self.api.all(&["vpcs"], &[], "vpcs").await?;
        let here = vpcs.iter().filter(|vpc| vpc.region == *region).map(|vpc| vpc.name.as_str());
        let named = vpcs.iter().find(|vpc| vpc.id == *wanted || vpc.name == *wanted);
        Err(Obstacle::Unfit(match named {
            Some(vpc) if vpc.region == *region => return Ok(Some(vpc.id.clone())),
            Some(vpc) => format!(
                "the VPC {wanted:?} is in {}, not {region}; change vpc or region in the site file",
                vpc.region
            ),
            None => format!("{region} has no VPC {wanted:?}; {}", names::suggest(wanted, here)),
        }))
    }

    /// Keys may be listed only ten times a minute, so that is done only for a name, and once.
    async fn ssh_keys(&self) -> Result<BTreeSet<u64>, Obstacle> {
        let (mut ids, mut listed) = (BTreeSet::new(), None);
        for wanted in &self.config.ssh_keys {
            if is_id_or_fingerprint(wanted)
                && let Some(Key { id, .. }) =
                    self.api.find(&["account", "keys", wanted], "ssh_key").await?
            {
                ids.insert(id);
                continue;
            }
            let keys: &Vec<Key> = match &mut listed {
                Some(keys) => keys,
                none => none.insert(self.api.all(&["account", "keys"], &[], "ssh_keys").await?),
            };
            let named: Vec<u64> =
                keys.iter().filter(|key| key.name == *wanted).map(|key| key.id).collect();
            match named[..] {
                [only] => _ = ids.insert(only),
                [] => {
                    let advice = names::suggest(wanted, keys.iter().map(|key| key.name.as_str()));
                    let text = format!("the team has no SSH key {wanted:?}; {advice}");
                    return Err(Obstacle::Unfit(text));
                }
                _ => return Err(Obstacle::Unfit(ambiguous("SSH keys", wanted, named.into_iter()))),
            }
        }
        Ok(ids)
    }
}

/// Other clouds' "ubuntu-24.04" is too far from "ubuntu-24-04-x64" to count as a typing mistake.
fn suggest_image(name: &str, known: BTreeSet<&str>) -> String {
    let bare = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    match known.iter().find(|image| bare(image).starts_with(&bare(name))) {
        Some(likely) => format!("did you mean {likely:?}?"),
        None => names::suggest(name, known),
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn is_id_or_fingerprint(text: &str) -> bool {
    let is_byte = |part: &str| part.len() == 2 && part.chars().all(|c| c.is_ascii_hexdigit());
    text.parse::<u64>().is_ok() || (text.len() == 47 && text.split(':').all(is_byte))
}

fn ambiguous(things: &str, name: &str, ids: impl Iterator<Item = u64>) -> String {
    let ids: Vec<String> = ids.map(|id| id.to_string()).collect();
    format!("several {things} are named {name:?}; use one of the IDs {}", names::some_of(&ids, 8))
}
