package main

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"metes.dev/interop/internal/cloudapi"
)

func (c *controller) checkProviderID(node *v1.Node) error {
	if !strings.HasPrefix(node.Spec.ProviderID, c.vendor+"://") {
		return fmt.Errorf("providerID %q of Node %s is invalid", node.Spec.ProviderID, node.Name)
	}
	return nil
}

// instanceTargets fails as a whole if one Node is not the vendor's.
func (c *controller) instanceTargets() (targets []cloudapi.NodeRef, err error) {
	for _, node := range must(c.nodes.List(must(labels.Parse("!" + v1.LabelNodeExcludeBalancers)))) {
		if err := c.checkProviderID(node); err != nil {
			return nil, err
		}
		targets = append(targets, cloudapi.NodeRef{Name: node.Name, ProviderID: node.Spec.ProviderID})
	}
	return targets, nil
}

// podTargets names each target by its IP address. It fails as a whole if it cannot find one pod's machine.
func (c *controller) podTargets(service *v1.Service) (targets []cloudapi.NodeRef, err error) {
	own := labels.SelectorFromSet(labels.Set{discovery.LabelServiceName: service.Name})
	for _, slice := range must(c.slices.EndpointSlices(service.Namespace).List(own)) {
		for _, endpoint := range slice.Endpoints {
			node, err := c.nodes.Get(*endpoint.NodeName)
			if err == nil {
				err = c.checkProviderID(node)
			}
			if err != nil {
				return nil, err
			}
			targets = append(targets, cloudapi.NodeRef{Name: endpoint.Addresses[0]})
		}
	}
	return targets, nil
}
