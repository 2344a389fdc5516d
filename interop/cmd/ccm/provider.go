package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"

	"metes.dev/interop/internal/cloudapi"
)

type provider struct {
	vendor string
	cloud  *cloudapi.Client
	kube   kubernetes.Interface
	habits
}

func newProvider(vendor string, config io.Reader) (cloudprovider.Interface, error) {
	if config == nil {
		return nil, errors.New("--cloud-config is required")
	}
	var parsed struct {
		Endpoint string `json:"endpoint"`
		habits
	}
	decoder := json.NewDecoder(config)
	// A misspelt habit would make a test pass for the wrong reason.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&parsed); err != nil {
		return nil, fmt.Errorf("reading --cloud-config: %w", err)
	}
	if parsed.Endpoint == "" {
		return nil, errors.New("--cloud-config has no endpoint")
	}
	if (parsed.Finalizer == "") != (parsed.LoadBalancerClass == "") {
		return nil, errors.New("--cloud-config needs both finalizer and loadBalancerClass, or neither")
	}
	return &provider{vendor: vendor, cloud: cloudapi.NewClient(parsed.Endpoint), habits: parsed.habits}, nil
}

// Initialize starts the vendor's own controllers, which --controllers therefore does not stop.
func (p *provider) Initialize(clients cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	p.kube = clients.ClientOrDie(p.vendor + "-cloud-provider")
	ctx := wait.ContextForChannel(stop)
	if p.EarlyProviderID {
		go p.runEarlyProviderID(ctx)
	}
	if p.OwnService != "" {
		go p.runOwnService(ctx)
	}
	if p.LoadBalancerClass != "" {
		go p.runClassedServices(ctx)
	}
	if p.Sweeps {
		go p.runSweeps(ctx)
	}
	if p.DeletesOnEvent {
		p.deleteOnEvent(ctx)
	}
}

func (p *provider) ProviderName() string { return p.vendor }
func (p *provider) HasClusterID() bool   { return true }

func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool)   { return instances{p}, true }
func (p *provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return balancers{p}, true }
func (p *provider) Routes() (cloudprovider.Routes, bool)             { return routes{p.cloud}, true }

func (p *provider) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (p *provider) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (p *provider) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }
