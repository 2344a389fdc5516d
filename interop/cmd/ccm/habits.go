package main

// habits are what real vendors' CCMs do beyond the library. The cloud config switches each on.
type habits struct {
	// AnyNodeID is the providerID for any Node at all, with {name} or {platform} in it (k3s, Talos).
	AnyNodeID string `json:"anyNodeID"`
	// EarlyLabels are patched onto a Node before it has its providerID (Talos, Proxmox).
	EarlyLabels map[string]string `json:"earlyLabels"`
	// EarlyProviderID has a second controller set the providerID and leave the taint on (Linode).
	EarlyProviderID bool `json:"earlyProviderID"`
	// OwnService names a LoadBalancer Service that the CCM makes for itself (Equinix).
	OwnService string `json:"ownService"`
	// BGPAnnotations has backends annotated, and known by providerID alone (Equinix).
	BGPAnnotations bool `json:"bgpAnnotations"`
	// LoadBalancerClass is served by a Service controller of the vendor's own, under Finalizer (GCP, Alibaba).
	LoadBalancerClass string `json:"loadBalancerClass"`
	Finalizer         string `json:"finalizer"`
	// NameAnnotation is the annotation by which a user names the load balancer (Hetzner, DigitalOcean).
	NameAnnotation string `json:"nameAnnotation"`
	// IDAnnotation is where the CCM notes its load balancer's ID. An ID that it cannot find is an error (OpenStack).
	IDAnnotation string `json:"idAnnotation"`
	// LeavesExternal leaves Services with the annotation cloudapi.ExternalAnnotation to the command companion (AWS).
	LeavesExternal bool `json:"leavesExternal"`
	// Sweeps deletes each load balancer of the account that has no LoadBalancer Service.
	Sweeps bool `json:"sweeps"`
	// DeletesOnEvent deletes the load balancer of each LoadBalancer Service that leaves the informer (Linode).
	DeletesOnEvent bool `json:"deletesOnEvent"`
}
