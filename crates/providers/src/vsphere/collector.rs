//! Reading properties, page by page.

use poolkeeper_model::Failure;

use super::fault::Error;
use super::soap::Vcenter;
use super::xml::{Element, Ref, branch, leaf};
use crate::http::Sending;

const PAGE: u32 = 500;

pub struct Object {
    pub this: Ref,
    /// A child for each property that has a value, named by its path.
    pub properties: Element,
}

impl Vcenter {
    /// Objects of one type. Those that have ceased to exist are left out.
    pub async fn read(&self, objects: &[Ref], paths: &[&str]) -> Result<Vec<Object>, Error> {
        let mut left = objects.to_vec();
        while let Some(first) = left.first() {
            let starts =
                left.iter().map(|object| branch("objectSet", [object.named("obj")])).collect();
            let error = match self.retrieve(&first.kind, paths, starts).await {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            let gone = match &error {
                Error::Fault(fault) if error.is("ManagedObjectNotFound") => {
                    left.iter().position(|object| Some(object) == fault.object.as_ref())
                }
                _ => None,
            };
            left.remove(gone.ok_or(error)?);
        }
        Ok(Vec::new())
    }

    /// The properties of an object that is expected to exist.
    pub async fn read_one(&self, object: &Ref, paths: &[&str]) -> Result<Element, Error> {
        let found = self.read(std::slice::from_ref(object), paths).await?.pop();
        let Ref { kind, value } = object;
        let gone = || Failure::try_later(format!("vCenter no longer has the {kind} {value}"));
        Ok(found.ok_or_else(gone)?.properties)
    }

    /// The objects of type `kind` that one object's property refers to.
    pub async fn follow(
        &self,
        from: &Ref,
        property: &str,
        kind: &str,
        paths: &[&str],
    ) -> Result<Vec<Object>, Error> {
        let step = [leaf("type", &from.kind), leaf("path", property), leaf("skip", false)];
        let step = branch("selectSet", step).of_kind("TraversalSpec");
        let start = branch("objectSet", [from.named("obj"), leaf("skip", true), step]);
        self.retrieve(kind, paths, vec![start]).await
    }

    /// Everything of these types in the whole inventory.
    pub async fn view(&self, kinds: &[&str], paths: &[&str]) -> Result<Vec<Object>, Error> {
        match self.view_once(kinds, paths).await {
            // A view ends with the session in which it was made.
            Err(error) if error.is("ManagedObjectNotFound") => self.view_once(kinds, paths).await,
            result => result,
        }
    }

    async fn view_once(&self, kinds: &[&str], paths: &[&str]) -> Result<Vec<Object>, Error> {
        let mut arguments = vec![self.service("rootFolder").await?.named("container")];
        arguments.extend(kinds.iter().map(|kind| leaf("type", kind)));
        arguments.push(leaf("recursive", true));
        let manager = self.service("viewManager").await?;
        let made = self.call("CreateContainerView", &manager, arguments, Sending::Repeatable).await;
        let view = made?.reference().ok_or_else(|| Failure::try_later("vCenter made no view"))?;
        let kind = if let [only] = kinds { only } else { "ManagedEntity" };
        let found = self.follow(&view, "view", kind, paths).await;
        // If this fails, the view goes with the session.
        let _ = self.call("DestroyView", &view, Vec::new(), Sending::Repeatable).await;
        found
    }

    async fn retrieve(
        &self,
        kind: &str,
        paths: &[&str],
        starts: Vec<Element>,
    ) -> Result<Vec<Object>, Error> {
        let collector = self.service("propertyCollector").await?;
        let wanted =
            [leaf("type", kind)].into_iter().chain(paths.iter().map(|path| leaf("pathSet", path)));
        let filter = branch("specSet", [branch("propSet", wanted)].into_iter().chain(starts));
        let arguments = vec![filter, branch("options", [leaf("maxObjects", PAGE)])];
        let mut page =
            self.call("RetrievePropertiesEx", &collector, arguments, Sending::Repeatable).await?;
        let mut found = Vec::new();
        loop {
            let token = page.text_of("token").to_owned();
            found.extend(page.children.into_iter().filter_map(object));
            if token.is_empty() {
                return Ok(found);
            }
            // A token is good for one page in one session: sent twice, it could skip a page.
            let next = vec![leaf("token", token)];
            let next = self.call("ContinueRetrievePropertiesEx", &collector, next, Sending::Once);
            page = next.await.map_err(|error| Failure::try_later(Failure::from(error).message))?;
        }
    }
}

fn object(content: Element) -> Option<Object> {
    let this = content.reference_of("obj")?;
    let properties = content.children.into_iter().filter_map(|property| {
        let path = property.text_of("name").to_owned();
        let mut value = property.children.into_iter().find(|child| child.name == "val")?;
        value.name = path;
        Some(value)
    });
    Some(Object { this, properties: branch("properties", properties) })
}
