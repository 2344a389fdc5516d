// Package cloudapi is the wire format between the test CCM and the test cloud.
// A call is a POST of one JSON request to /api/<operation>.
package cloudapi

// ExternalAnnotation gives a Service to the command companion. Its value is the target type: "instance" or "ip".
const ExternalAnnotation = "example.com/external"

// NodeRef is what a CCM tells its cloud about a Node.
type NodeRef struct {
	Name       string `json:"name"`
	ProviderID string `json:"providerID"`
	HasAddress bool   `json:"hasAddress"`
}

// Machine is a virtual machine of one account.
type Machine struct {
	ProviderID   string `json:"providerID"`
	Address      string `json:"address"`
	InstanceType string `json:"instanceType"`
	Zone         string `json:"zone"`
	Region       string `json:"region"`
	Stopped      bool   `json:"stopped"`
}

// LoadBalancerRequest names a load balancer and, to ensure or update it, its backends.
type LoadBalancerRequest struct {
	Name    string    `json:"name"`
	Service string    `json:"service"`
	Nodes   []NodeRef `json:"nodes"`
	Ports   []Port    `json:"ports,omitempty"`
	// ByProviderID keeps a strict cloud from finding a backend by its name.
	ByProviderID bool `json:"byProviderID"`
}

// Port is a port of a load balancer, and the port of its backends that it forwards to.
type Port struct {
	Port     int32 `json:"port"`
	NodePort int32 `json:"nodePort"`
}

// LoadBalancer serves the Service "namespace/name" from the named Nodes.
type LoadBalancer struct {
	Service  string   `json:"service"`
	Address  string   `json:"address"`
	Backends []string `json:"backends"`
}

// Route sends a pod CIDR to a Node.
type Route struct {
	Node string `json:"node"`
	CIDR string `json:"cidr"`
}
