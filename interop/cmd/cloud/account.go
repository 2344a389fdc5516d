package main

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"metes.dev/interop/internal/cloudapi"
)

// Each account has a /16 of 10.0.0.0/10 for machines and one of 100.64.0.0/10 for load balancers.
const maxAccounts = 64

// behaviour is how the cloud misbehaves, and which vendors' quirks it has.
type behaviour struct {
	LatencyMicros   int64 `json:"latencyMicros"`
	Failing         bool  `json:"failing"`
	Amnesia         bool  `json:"amnesia"`
	StrictBackends  bool  `json:"strictBackends"`
	SkipAddressless bool  `json:"skipAddressless"`
	Records         bool  `json:"records"`
}

type counts struct {
	Created int `json:"created"`
	Deleted int `json:"deleted"`
}

// change is a call that took effect on a load balancer: "Created", "Updated" or "Deleted".
type change struct {
	At     time.Time `json:"at"`
	Effect string    `json:"effect"`
	cloudapi.LoadBalancerRequest
}

// account is the state of the cloud. The server's lock guards it.
type account struct {
	vendor, name string
	index        byte
	behaviour    behaviour
	counts       counts
	changes      []change
	machinesMade int
	byName       map[string]*cloudapi.Machine
	byProviderID map[string]*cloudapi.Machine
	balancers    map[string]*cloudapi.LoadBalancer
	routes       map[string]cloudapi.Route
	// Set if the account is in a network with real machines. Its load balancers then carry traffic.
	site      netip.Addr
	frontends map[string]frontends
}

func newAccount(vendor, name string, index byte, site netip.Addr) *account {
	return &account{
		vendor:       vendor,
		name:         name,
		index:        index,
		site:         site,
		frontends:    map[string]frontends{},
		byName:       map[string]*cloudapi.Machine{},
		byProviderID: map[string]*cloudapi.Machine{},
		balancers:    map[string]*cloudapi.LoadBalancer{},
		routes:       map[string]cloudapi.Route{},
	}
}

func address(first, second byte, serial int) (string, error) {
	if serial > 0xffff {
		return "", errors.New("the account has run out of addresses")
	}
	return netip.AddrFrom4([4]byte{first, second, byte(serial >> 8), byte(serial)}).String(), nil
}

func (a *account) addMachine(name string) (*cloudapi.Machine, error) {
	if a.byName[name] != nil {
		return nil, fmt.Errorf("machine %q exists", name)
	}
	a.machinesMade++
	ip, err := address(10, a.index, a.machinesMade)
	if err != nil {
		return nil, err
	}
	if a.site.Is6() {
		ip = netip.MustParseAddr(fmt.Sprintf("fd00:10::%x:%x", a.index, a.machinesMade)).String()
	}
	machine := &cloudapi.Machine{
		ProviderID:   fmt.Sprintf("%s://m-%02x%04x", a.vendor, a.index, a.machinesMade),
		Address:      ip,
		InstanceType: a.vendor + "-small",
		Region:       a.name,
		Zone:         a.name + "-a",
	}
	a.byName[name], a.byProviderID[machine.ProviderID] = machine, machine
	return machine, nil
}

func (a *account) removeMachine(name string) error {
	machine := a.byName[name]
	if machine == nil {
		return fmt.Errorf("no machine %q", name)
	}
	delete(a.byName, name)
	delete(a.byProviderID, machine.ProviderID)
	return nil
}

func (a *account) setStopped(name string, stopped bool) error {
	machine := a.byName[name]
	if machine == nil {
		return fmt.Errorf("no machine %q", name)
	}
	machine.Stopped = stopped
	return nil
}

func (a *account) machineOf(node cloudapi.NodeRef) *cloudapi.Machine {
	switch {
	case a.behaviour.Amnesia:
		return nil
	case node.ProviderID != "":
		return a.byProviderID[node.ProviderID]
	}
	return a.byName[node.Name]
}

func (a *account) backends(request cloudapi.LoadBalancerRequest) ([]string, error) {
	names := []string{}
	for _, node := range request.Nodes {
		unknown := a.machineOf(node) == nil || request.ByProviderID && node.ProviderID == ""
		if a.behaviour.StrictBackends && unknown {
			return nil, fmt.Errorf("backend %q is not a machine of this account", node.Name)
		}
		if node.HasAddress || !a.behaviour.SkipAddressless {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

func (a *account) ensureBalancer(request cloudapi.LoadBalancerRequest) (*cloudapi.LoadBalancer, error) {
	backends, err := a.backends(request)
	if err != nil {
		return nil, err
	}
	balancer, effect := a.balancers[request.Name], "Updated"
	if balancer == nil {
		effect = "Created"
		// Addresses are never reused, so a load balancer that was made anew shows.
		ip, err := address(100, 64+a.index, a.counts.Created+1)
		if err != nil {
			return nil, err
		}
		a.counts.Created++
		balancer = &cloudapi.LoadBalancer{Service: request.Service, Address: ip}
		a.balancers[request.Name] = balancer
	}
	balancer.Backends = backends
	a.record(effect, request)
	return balancer, a.forward(balancer.Address, request)
}

func (a *account) forward(address string, request cloudapi.LoadBalancerRequest) error {
	if !a.site.IsValid() {
		return nil
	}
	hosts := make([]string, len(request.Nodes))
	for i, node := range request.Nodes {
		if machine := a.machineOf(node); machine != nil {
			hosts[i] = machine.Address
		}
	}
	if a.frontends[request.Name] == nil {
		a.frontends[request.Name] = frontends{}
	}
	return a.frontends[request.Name].configure(address, request.Ports, hosts)
}

func (a *account) updateBalancer(request cloudapi.LoadBalancerRequest) (*cloudapi.LoadBalancer, error) {
	if a.balancers[request.Name] == nil {
		return nil, fmt.Errorf("no load balancer %q", request.Name)
	}
	return a.ensureBalancer(request)
}

func (a *account) deleteBalancer(request cloudapi.LoadBalancerRequest) {
	if a.balancers[request.Name] != nil {
		delete(a.balancers, request.Name)
		a.frontends[request.Name].configure("", nil, nil)
		a.counts.Deleted++
		a.record("Deleted", request)
	}
}

func (a *account) record(effect string, request cloudapi.LoadBalancerRequest) {
	if !a.behaviour.Records {
		return
	}
	// Never nil, which JSON would make null.
	request.Nodes = append([]cloudapi.NodeRef{}, request.Nodes...)
	a.changes = append(a.changes, change{time.Now(), effect, request})
}

// values returns a map's values in the order of their keys, and never nil, which JSON would make null.
func values[V any](m map[string]V) []V {
	sorted := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		sorted = append(sorted, m[key])
	}
	return sorted
}
