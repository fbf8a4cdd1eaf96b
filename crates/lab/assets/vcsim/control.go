// What a test can ask and change behind the API's back.
package main

import (
	"context"
	"log"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

type command struct {
	Do, Name, Source, File string
	On                     bool
	Bytes                  int64
}

func (c command) run() any {
	switch c.Do {
	case "list":
		runGuests()
		all := []any{}
		for _, vm := range machines() {
			all = append(all, describe(vm))
		}
		return all
	case "add":
		add(c.Name, c.Source)
	case "attach":
		attach(named(c.Name), c.File, c.On)
	case "detach":
		hardware := &named(c.Name).Config.Hardware
		hardware.Device = object.VirtualDeviceList(hardware.Device).Select(
			func(device types.BaseVirtualDevice) bool { return device.GetVirtualDevice().Key != attachedKey })
	case "hold":
		if holdsClones = c.On; !holdsClones {
			for _, task := range heldClones {
				task.Run()
			}
			heldClones = nil
		}
	case "held":
		return len(heldClones)
	case "silence":
		silentGuests = c.On
	case "space":
		datastore().Summary.FreeSpace = c.Bytes
	case "expire":
		for cookie := range sessions {
			sessions[cookie] = true
		}
	default:
		log.Fatalf("there is no command %q", c.Do)
	}
	return nil
}

func named(name string) *simulator.VirtualMachine {
	for _, vm := range machines() {
		if vm.Name == name {
			return vm
		}
	}
	log.Fatalf("there is no VM %q", name)
	return nil
}

// A running VM in the folder k8s, with the extraConfig and notes of the source if there is one.
func add(name, source string) {
	pool := simulator.Map.Any("ClusterComputeResource").(*simulator.ClusterComputeResource).ResourcePool
	spec := types.VirtualMachineCloneSpec{Location: types.VirtualMachineRelocateSpec{Pool: pool}}
	_, err := object.NewVirtualMachine(client, image.Self).Clone(context.Background(), folder, name, spec)
	must(err)
	vm := named(name)
	vm.Runtime.PowerState = types.VirtualMachinePowerStatePoweredOn
	vm.Config.Hardware.NumCPU, vm.Config.Hardware.MemoryMB, vm.Config.Annotation = 4, 8192, "ask <ops> & co"
	if source != "" {
		vm.Config.ExtraConfig = append(vm.Config.ExtraConfig, named(source).Config.ExtraConfig...)
		vm.Config.Annotation = named(source).Config.Annotation
	}
}

const attachedKey = 2999

func attach(vm *simulator.VirtualMachine, file string, isFirstClass bool) {
	backing := &types.VirtualDiskFlatVer2BackingInfo{DiskMode: "persistent"}
	backing.FileName = file
	disk := &types.VirtualDisk{CapacityInKB: 1 << 20}
	disk.Key, disk.Backing = attachedKey, backing
	if isFirstClass {
		disk.VDiskId = &types.ID{Id: "a-volume"}
	}
	vm.Config.Hardware.Device = append(vm.Config.Hardware.Device, disk)
}

func describe(vm *simulator.VirtualMachine) any {
	options, sizes, networks := map[string]any{}, []int64{}, []string{}
	for _, option := range vm.Config.ExtraConfig {
		options[option.GetOptionValue().Key] = option.GetOptionValue().Value
	}
	for _, disk := range disks(vm) {
		sizes = append(sizes, disk.CapacityInKB>>20)
	}
	for _, device := range vm.Config.Hardware.Device {
		switch backing := device.GetVirtualDevice().Backing.(type) {
		case *types.VirtualEthernetCardNetworkBackingInfo:
			networks = append(networks, backing.DeviceName)
		case *types.VirtualEthernetCardDistributedVirtualPortBackingInfo:
			group := types.ManagedObjectReference{Type: "DistributedVirtualPortgroup", Value: backing.Port.PortgroupKey}
			networks = append(networks, nameOf(group))
		}
	}
	return map[string]any{
		"name": vm.Name, "instance_uuid": vm.Config.InstanceUuid, "bios_uuid": vm.Config.Uuid,
		"folder": nameOf(*vm.Parent), "pool": nameOf(*vm.ResourcePool), "networks": networks,
		"cpu": vm.Config.Hardware.NumCPU, "memory_mib": vm.Config.Hardware.MemoryMB, "disks_gib": sizes,
		"is_on":   vm.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn,
		"address": vm.Guest.IpAddress, "options": options, "notes": vm.Config.Annotation,
	}
}

func nameOf(reference types.ManagedObjectReference) string {
	if group, ok := simulator.Map.Get(reference).(*simulator.DistributedVirtualPortgroup); ok {
		return group.Name
	}
	return simulator.Map.Get(reference).(mo.Entity).Entity().Name
}
