package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"metes.dev/interop/internal/cloudapi"
)

type instances struct{ *provider }

func nodeRef(node *v1.Node) cloudapi.NodeRef {
	return cloudapi.NodeRef{Name: node.Name, ProviderID: node.Spec.ProviderID, HasAddress: len(node.Status.Addresses) > 0}
}

// find returns nil if the account has no such machine. Even a foreign
// providerID goes to the cloud, so that tests see every look-up.
func (i instances) find(ctx context.Context, op string, node *v1.Node) (machine *cloudapi.Machine, err error) {
	if i.AnyNodeID != "" {
		return i.anyMachine(ctx, op, node)
	}
	err = i.cloud.Call(ctx, op, nodeRef(node), &machine)
	return machine, err
}

func (i instances) get(ctx context.Context, op string, node *v1.Node) (*cloudapi.Machine, error) {
	machine, err := i.find(ctx, op, node)
	if err == nil && machine == nil {
		return nil, cloudprovider.InstanceNotFound
	}
	return machine, err
}

// InstanceExists cannot tell "not mine" from "gone", like most vendors'.
func (i instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	machine, err := i.find(ctx, "InstanceExists", node)
	return machine != nil, err
}

func (i instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	machine, err := i.get(ctx, "InstanceShutdown", node)
	return err == nil && machine.Stopped, err
}

func (i instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	machine, err := i.get(ctx, "InstanceMetadata", node)
	if err != nil {
		return nil, err
	}
	if len(i.EarlyLabels) > 0 {
		if err := patch(ctx, i.kube.CoreV1().Nodes(), node.Name, object{"metadata": object{"labels": i.EarlyLabels}}); err != nil {
			return nil, err
		}
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:    machine.ProviderID,
		InstanceType:  machine.InstanceType,
		Zone:          machine.Zone,
		Region:        machine.Region,
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: machine.Address}},
	}, nil
}
