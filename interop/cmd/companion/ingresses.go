package main

import (
	"context"

	networking "k8s.io/api/networking/v1"

	"metes.dev/interop/internal/cloudapi"
)

// syncIngress serves the default backend. A Service that is missing, or has no node port, loses its targets.
func (c *controller) syncIngress(ctx context.Context, ingress *networking.Ingress) error {
	request := cloudapi.LoadBalancerRequest{Name: "k8s-" + string(ingress.UID), Service: ingress.Namespace + "/" + ingress.Name}
	backend, err := c.services.Services(ingress.Namespace).Get(ingress.Spec.DefaultBackend.Service.Name)
	if err == nil && backend.Spec.Ports[0].NodePort != 0 {
		if request.Nodes, err = c.instanceTargets(); err != nil {
			return err
		}
	}
	return c.cloud.Call(ctx, "EnsureLoadBalancer", request, nil)
}
