// govmomi's vCenter simulator, on loopback. It prints its address, then answers each line of JSON
// on its input with another, and ends with its input.
//
// Arguments: certificate file, key file, user, password.
package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/types"
)

// The simulator has races, so it does one thing at a time.
var turn sync.Mutex

var (
	client *vim25.Client
	folder *object.Folder
	image  *template
)

func main() {
	model := simulator.VPX()
	model.Host, model.ClusterHost, model.Pool, model.Machine, model.Autostart = 0, 1, 1, 1, false
	must(model.Create())
	defer model.Remove()
	service := model.Service
	service.Listen = &url.URL{User: url.UserPassword(os.Args[3], os.Args[4])}
	service.RegisterSDK(simulator.Map)
	seed(service)

	certificate, err := tls.LoadX509KeyPair(os.Args[1], os.Args[2])
	must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	secured := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	routes := http.NewServeMux()
	routes.HandleFunc("/sdk", func(w http.ResponseWriter, r *http.Request) { serve(service, w, r) })
	go func() { must(http.Serve(secured, routes)) }()

	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	must(output.Encode("https://" + listener.Addr().String()))
	for {
		var next command
		if input.Decode(&next) != nil {
			return
		}
		turn.Lock()
		answer := next.run()
		turn.Unlock()
		must(output.Encode(answer))
	}
}

// Adds the folder k8s, and turns the model's one VM into the template ubuntu.
func seed(service *simulator.Service) {
	var err error
	client, err = vim25.NewClient(context.Background(), service)
	must(err)
	datacenter := simulator.Map.Any("Datacenter").(*simulator.Datacenter)
	folder, err = object.NewFolder(client, datacenter.VmFolder).CreateFolder(context.Background(), "k8s")
	must(err)

	image = &template{*simulator.Map.Any("VirtualMachine").(*simulator.VirtualMachine)}
	image.Name, image.Config.Name, image.Config.Template = "ubuntu", "ubuntu", true
	for _, disk := range disks(&image.VirtualMachine) {
		disk.CapacityInKB, disk.CapacityInBytes = 10<<20, 10<<30
	}
	simulator.Map.Put(image)

	paging := &collector{}
	paging.Self = client.ServiceContent.PropertyCollector
	simulator.Map.Put(paging)
	datastore().Summary.Capacity, datastore().Summary.FreeSpace = 4<<40, 4<<40
}

func datastore() *simulator.Datastore {
	return simulator.Map.Any("Datastore").(*simulator.Datastore)
}

func disks(vm *simulator.VirtualMachine) (found []*types.VirtualDisk) {
	for _, device := range vm.Config.Hardware.Device {
		if disk, ok := device.(*types.VirtualDisk); ok {
			found = append(found, disk)
		}
	}
	return found
}

// All but the template.
func machines() (found []*simulator.VirtualMachine) {
	for _, entity := range simulator.Map.All("VirtualMachine") {
		if vm, ok := entity.(*simulator.VirtualMachine); ok {
			found = append(found, vm)
		}
	}
	return found
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
