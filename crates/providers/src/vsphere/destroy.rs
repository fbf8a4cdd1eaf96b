//! Powering a VM off and destroying it, with no disk but its own.

use std::sync::Arc;

use poolkeeper_model::{DestroyRequest, Failure, Mark, Reporter, names};

use super::VsphereProvider;
use super::vm::Vm;

impl VsphereProvider {
    pub(super) async fn destroy_one(
        &self,
        DestroyRequest { ref id, ref mark }: DestroyRequest,
        reporter: Arc<dyn Reporter>,
    ) -> Result<(), Failure> {
        let Some(vm) = self.find_settled(id, &*reporter).await? else { return Ok(()) };
        check(&vm, mark)?;
        if !vm.is_off() {
            reporter.progress("powering off");
            match self.vcenter.run("PowerOffVM_Task", &vm.this, Vec::new()).await {
                Err(error) if !error.is("InvalidPowerState") => return Err(error.into()),
                _ => check(&self.vm(&vm.this).await?, mark)?,
            }
        }
        reporter.progress("deleting the VM and its disks");
        let result = self.vcenter.run("Destroy_Task", &vm.this, Vec::new()).await;
        // A request that had to be repeated fails if the first did the work.
        if self.vms(std::slice::from_ref(&vm.this)).await?.is_empty() {
            return Ok(());
        }
        result?;
        Err(Failure::try_later(format!("vCenter still has {id} after destroying it")))
    }
}

fn check(vm: &Vm, mark: &Mark) -> Result<(), Failure> {
    vm.check_mark(mark)?;
    if vm.properties.child("config.hardware.device").is_none() {
        let text = format!("vCenter does not show which disks the VM {} has", vm.name());
        return Err(Failure::try_later(text));
    }
    let foreign = vm.foreign_disks();
    if foreign.is_empty() {
        return Ok(());
    }
    Err(Failure::blocked(format!(
        "destroying the VM {} would also delete {}, which it does not own; wait for the CSI driver \
         to detach that, or remove it from the VM without deleting its files, then run: poolkeeper \
         apply",
        vm.name(),
        names::some_of(&foreign, 5)
    )))
}
