package main

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"metes.dev/interop/internal/cloudapi"
)

const (
	platformID = "example.com/platform-id"
	platformIP = "example.com/platform-ip"
)

// anyMachine makes up a machine for whatever Node it is shown.
func (i instances) anyMachine(ctx context.Context, op string, node *v1.Node) (*cloudapi.Machine, error) {
	// Only so that tests see the look-up: the answer does not count.
	_ = i.cloud.Call(ctx, op, nodeRef(node), nil)

	id := strings.NewReplacer("{name}", node.Name, "{platform}", node.Annotations[platformID]).Replace(i.AnyNodeID)
	machine := &cloudapi.Machine{ProviderID: id, Address: "192.0.2.10", InstanceType: "any"}
	if op == "InstanceMetadata" && strings.Contains(i.AnyNodeID, "{platform}") {
		if node.Annotations[platformID] == "" {
			return nil, fmt.Errorf("Node %s has no annotation %s", node.Name, platformID)
		}
		if ip := node.Annotations[platformIP]; ip != "" {
			machine.Address = ip
		}
	}
	return machine, nil
}
