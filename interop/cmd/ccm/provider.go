package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	cloudprovider "k8s.io/cloud-provider"
)

type provider struct {
	vendor string
	cloud  *client
}

func newProvider(vendor string, config io.Reader) (cloudprovider.Interface, error) {
	if config == nil {
		return nil, errors.New("--cloud-config is required")
	}
	var parsed struct {
		Endpoint string `json:"endpoint"`
	}
	if err := json.NewDecoder(config).Decode(&parsed); err != nil {
		return nil, fmt.Errorf("reading --cloud-config: %w", err)
	}
	if parsed.Endpoint == "" {
		return nil, errors.New("--cloud-config has no endpoint")
	}
	return &provider{vendor, newClient(parsed.Endpoint)}, nil
}

func (p *provider) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (p *provider) ProviderName() string { return p.vendor }
func (p *provider) HasClusterID() bool   { return true }

func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool)   { return instances{p.cloud}, true }
func (p *provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return balancers{p.cloud}, true }
func (p *provider) Routes() (cloudprovider.Routes, bool)             { return routes{p.cloud}, true }

func (p *provider) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (p *provider) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (p *provider) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }
