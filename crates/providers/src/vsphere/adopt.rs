//! Taking over a VM that somebody else made.

use poolkeeper_model::{AdoptRequest, Adoption, Candidate, Failure, Instance, MachineShape, names};

use super::vm::Vm;
use super::xml::Ref;
use super::{VsphereProvider, spec};

impl VsphereProvider {
    pub(super) async fn find_adoption(&self, request: &AdoptRequest) -> Result<Adoption, Failure> {
        let vm = self.choose(request).await?;
        let (name, foreign) = (vm.name(), vm.foreign_disks());
        let own = names::count(vm.disks().len() - foreign.len(), "disk");
        let mut changes = vec![
            format!("add the mark to the extraConfig of the VM {name}, and a line to its notes"),
            format!(
                "when the node is removed, the VM is destroyed with its {own} and its snapshots"
            ),
        ];
        if !foreign.is_empty() {
            let files = names::some_of(&foreign, 5);
            changes.push(format!("never destroyed, and to be detached before then: {files}"));
        }
        let shape = MachineShape { flavor: self.flavor_of(&vm, request), ..request.shape.clone() };
        Ok(Adoption { instance: vm.instance(&self.config), shape, changes })
    }

    pub(super) async fn take_over(&self, request: &AdoptRequest) -> Result<Instance, Failure> {
        let vm = self.choose(request).await?;
        let marking = spec::adoption(&vm, &request.mark);
        self.vcenter.run("ReconfigVM_Task", &vm.this, vec![marking]).await?;
        let marked = self.vm(&vm.this).await?;
        marked.check_mark(&request.mark).map(|()| marked.instance(&self.config))
    }

    /// The pool's flavor if the VM has its size, or else another that it has the size of.
    fn flavor_of(&self, vm: &Vm, request: &AdoptRequest) -> Option<String> {
        let own = |path| vm.properties.value_of::<u64>(path);
        let fits = |name: &&String| {
            self.config.flavors.get(*name).is_some_and(|size| {
                own("config.hardware.numCPU") == Some(size.cpu.into())
                    && own("config.hardware.memoryMB") == Some(u64::from(size.memory_gib) << 10)
            })
        };
        request.shape.flavor.iter().chain(self.config.flavors.keys()).find(fits).cloned()
    }

    /// Chooses by a few properties of every VM, then again by all that is known of the likely ones.
    async fn choose(&self, request: &AdoptRequest) -> Result<Vm, Failure> {
        let paths = [
            "name",
            "config.instanceUuid",
            "config.uuid",
            "config.template",
            "runtime.powerState",
            "guest.net",
        ];
        let all = self.vcenter.view(&["VirtualMachine"], &paths).await?.into_iter().map(Vm);
        let all: Vec<Vm> = all.filter(|vm| !vm.is_template() && !vm.id().is_empty()).collect();
        let vm = self.vm(&self.choose_among(request, &all)?).await?;
        self.choose_among(request, std::slice::from_ref(&vm))?;
        Ok(vm)
    }

    fn choose_among(&self, request: &AdoptRequest, vms: &[Vm]) -> Result<Ref, Failure> {
        let candidate = |vm: &Vm| Candidate {
            instance: vm.instance(&self.config),
            addresses: vm.addresses().iter().map(ToString::to_string).collect(),
        };
        let candidates: Vec<Candidate> = vms.iter().map(candidate).collect();
        let id = &request.choose(&candidates)?.instance.id;
        match vms.iter().filter(|vm| vm.id() == id).collect::<Vec<_>>()[..] {
            [only] => Ok(only.this.clone()),
            _ => Err(Failure::refused(format!(
                "several VMs have the instance UUID {id}, so it cannot be this machine's ID; \
                 unregister the copy, or give it another"
            ))),
        }
    }
}
