package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"metes.dev/interop/internal/cloudapi"
)

type balancers struct{ *provider }

// call returns a nil status if the load balancer does not exist afterwards.
func (b balancers) call(ctx context.Context, op string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	request := cloudapi.LoadBalancerRequest{
		Name:         b.GetLoadBalancerName(ctx, "", service),
		Service:      service.Namespace + "/" + service.Name,
		ByProviderID: b.BGPAnnotations,
	}
	for _, port := range service.Spec.Ports {
		request.Ports = append(request.Ports, cloudapi.Port{Port: port.Port, NodePort: port.NodePort})
	}
	for _, node := range nodes {
		if b.BGPAnnotations {
			peer := object{"metadata": object{"annotations": object{"metal.example.com/peer-ip": "169.254.0.1"}}}
			if err := patch(ctx, b.kube.CoreV1().Nodes(), node.Name, peer); err != nil {
				return nil, err
			}
		}
		request.Nodes = append(request.Nodes, nodeRef(node))
	}
	var balancer *cloudapi.LoadBalancer
	if err := b.cloud.Call(ctx, op, request, &balancer); err != nil || balancer == nil {
		return nil, err
	}
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: balancer.Address}}}, nil
}

func (b balancers) isElsewhere(service *v1.Service) bool {
	return b.isOwnService(service) || b.LeavesExternal && service.Annotations[cloudapi.ExternalAnnotation] != ""
}

func (b balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	for _, key := range []string{b.IDAnnotation, b.NameAnnotation} {
		if name := service.Annotations[key]; name != "" {
			return name
		}
	}
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (b balancers) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	status, err := b.call(ctx, "GetLoadBalancer", service, nil)
	return status, status != nil, err
}

func (b balancers) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if b.isElsewhere(service) {
		return nil, cloudprovider.ImplementedElsewhere
	}
	if service.Annotations[b.IDAnnotation] != "" {
		// Unlike an ensure, an update fails if there is no such load balancer.
		return b.call(ctx, "UpdateLoadBalancer", service, nodes)
	}
	status, err := b.call(ctx, "EnsureLoadBalancer", service, nodes)
	if err != nil || b.IDAnnotation == "" {
		return status, err
	}
	noted := object{"metadata": object{"annotations": object{b.IDAnnotation: b.GetLoadBalancerName(ctx, "", service)}}}
	return status, patch(ctx, b.kube.CoreV1().Services(service.Namespace), service.Name, noted)
}

func (b balancers) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	if b.isElsewhere(service) {
		return cloudprovider.ImplementedElsewhere
	}
	_, err := b.call(ctx, "UpdateLoadBalancer", service, nodes)
	return err
}

func (b balancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	_, err := b.call(ctx, "EnsureLoadBalancerDeleted", service, nil)
	return err
}
