// What a real vCenter does and this version of the simulator does not.
package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vim25/xml"
)

const pageSize = 3

var (
	// By cookie: whether the session has expired.
	sessions     = map[string]bool{}
	unreadPages  = map[string][]types.ObjectContent{}
	holdsClones  bool
	heldClones   []*simulator.Task
	silentGuests bool
	serial       int
)

func serve(service *simulator.Service, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	turn.Lock()
	defer turn.Unlock()
	if err := checkOrder(body); err != nil {
		http.Error(w, `<Envelope><Body><Fault><faultstring>`+err.Error()+
			`</faultstring><detail><InvalidRequestFault/></detail></Fault></Body></Envelope>`, 500)
		return
	}
	cookie := r.Header.Get("Cookie")
	if sessions[cookie] {
		r.Header.Del("Cookie")
	} else {
		sessions[cookie] = false
	}
	runGuests()
	r.Body = io.NopCloser(bytes.NewReader(body))
	service.ServeSDK(w, r)
}

// A request must have the elements that govmomi, whose types come from the WSDL, would write for
// it, and in that order.
func checkOrder(body []byte) error {
	method, err := simulator.UnmarshalBody(types.TypeFunc(), body)
	if err != nil {
		return fmt.Errorf("the request cannot be decoded")
	}
	written, err := xml.Marshal(method.Body)
	must(err)
	if sent, wanted := elements(body, 3), elements(written, 1); sent != wanted {
		return fmt.Errorf("sent %s; wanted %s", sent, wanted)
	}
	return nil
}

func elements(document []byte, skipped int) string {
	var names []string
	decoder := xml.NewDecoder(bytes.NewReader(document))
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if start, ok := token.(xml.StartElement); ok {
			names = append(names, start.Name.Local)
		}
	}
	return strings.Join(names[skipped:], " ")
}

// Gives each running guest an address, after some that are of no use.
func runGuests() {
	for _, vm := range machines() {
		if vm.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOn || vm.Guest.IpAddress != "" {
			continue
		}
		own := []string{"fe80::250:56ff:fe00:1", "169.254.10.20"}
		if !silentGuests {
			serial++
			vm.Guest.IpAddress = fmt.Sprintf("198.19.%d.%d", serial/250, serial%250+2)
			own = append(own, vm.Guest.IpAddress)
		}
		vm.Guest.Net = []types.GuestNicInfo{
			{IpAddress: []string{"172.17.0.1"}, Connected: true, DeviceConfigId: -1},
			{IpAddress: own, Connected: true, DeviceConfigId: 4000},
		}
	}
}

// Answers in pages.
type collector struct {
	simulator.PropertyCollector
}

func (c *collector) RetrievePropertiesEx(ctx *simulator.Context, request *types.RetrievePropertiesEx) soap.HasFault {
	body := c.PropertyCollector.RetrievePropertiesEx(ctx, request).(*methods.RetrievePropertiesExBody)
	if body.Res != nil {
		*body.Res.Returnval = page(body.Res.Returnval.Objects)
	}
	return body
}

func (c *collector) ContinueRetrievePropertiesEx(request *types.ContinueRetrievePropertiesEx) soap.HasFault {
	rest, ok := unreadPages[request.Token]
	if !ok {
		fault := simulator.Fault("", &types.InvalidArgument{InvalidProperty: "token"})
		return &methods.ContinueRetrievePropertiesExBody{Fault_: fault}
	}
	delete(unreadPages, request.Token)
	response := types.ContinueRetrievePropertiesExResponse{Returnval: page(rest)}
	return &methods.ContinueRetrievePropertiesExBody{Res: &response}
}

func page(objects []types.ObjectContent) types.RetrieveResult {
	if len(objects) <= pageSize {
		return types.RetrieveResult{Objects: objects}
	}
	serial++
	token := fmt.Sprint(serial)
	unreadPages[token] = objects[pageSize:]
	return types.RetrieveResult{Token: token, Objects: objects[:pageSize]}
}

// Its clones can take their time, have devices and vApp options of their own, and need a free
// name and free space.
type template struct {
	simulator.VirtualMachine
}

func (t *template) CloneVMTask(ctx *simulator.Context, request *types.CloneVM_Task) soap.HasFault {
	task := simulator.CreateTask(t, "clone", func(*simulator.Task) (types.AnyType, types.BaseMethodFault) {
		return t.clone(ctx, request)
	})
	task.Info.Reason = &types.TaskReasonUser{UserName: ctx.Session.UserName}
	if holdsClones {
		task.Info.State, task.Info.Progress = types.TaskInfoStateRunning, 42
		heldClones = append(heldClones, task)
	} else {
		task.Run()
	}
	return &methods.CloneVM_TaskBody{Res: &types.CloneVM_TaskResponse{Returnval: task.Self}}
}

func (t *template) clone(ctx *simulator.Context, request *types.CloneVM_Task) (types.AnyType, types.BaseMethodFault) {
	siblings := simulator.Map.Get(request.Folder).(*simulator.Folder).ChildEntity
	if taken := simulator.Map.FindByName(request.Name, siblings); taken != nil {
		return nil, &types.DuplicateName{Name: request.Name, Object: taken.Reference()}
	} else if datastore().Summary.FreeSpace <= 0 {
		return nil, &types.NoDiskSpace{Datastore: datastore().Name}
	}
	own := t.Config.Hardware.Device
	defer func() { t.Config.Hardware.Device = own }()
	t.Config.Hardware.Device = copyDevices(own)

	body := t.VirtualMachine.CloneVMTask(ctx, request).(*methods.CloneVM_TaskBody)
	info := simulator.Map.Get(body.Res.Returnval).(*simulator.Task).Info
	if info.Error != nil {
		return nil, info.Error.Fault
	}
	vm := simulator.Map.Get(info.Result.(types.ManagedObjectReference)).(*simulator.VirtualMachine)
	vm.Config.VAppConfig = &types.VmConfigInfo{OvfEnvironmentTransport: []string{"iso"}}
	return info.Result, nil
}

func copyDevices(devices []types.BaseVirtualDevice) []types.BaseVirtualDevice {
	written, err := xml.Marshal(types.ArrayOfVirtualDevice{VirtualDevice: devices})
	must(err)
	var copied types.ArrayOfVirtualDevice
	decoder := xml.NewDecoder(bytes.NewReader(written))
	decoder.TypeFunc = types.TypeFunc()
	must(decoder.Decode(&copied))
	return copied.VirtualDevice
}
