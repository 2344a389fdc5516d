package main

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"metes.dev/interop/internal/loop"
)

// runClassedServices serves the vendor's own loadBalancerClass, which the library skips.
func (p *provider) runClassedServices(ctx context.Context) {
	factory := informers.NewSharedInformerFactory(p.kube, 0)
	services := loop.New[*v1.Service]("classed Services", factory.Core().V1().Services().Informer())
	nodes := factory.Core().V1().Nodes()
	loop.OnChange(nodes.Informer(), func(any) { services.SyncAll() })
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	services.Run(ctx, func(ctx context.Context, service *v1.Service) error {
		class := service.Spec.LoadBalancerClass
		ours := service.Spec.Type == v1.ServiceTypeLoadBalancer && class != nil && *class == p.LoadBalancerClass
		if !ours || service.DeletionTimestamp != nil {
			return p.releaseClassed(ctx, service)
		}
		visible, err := nodes.Lister().List(labels.Everything())
		if err != nil {
			return err
		}
		return p.ensureClassed(ctx, service, slices.DeleteFunc(visible, isExcluded))
	})
}

func isExcluded(node *v1.Node) bool {
	_, excluded := node.Labels[v1.LabelNodeExcludeBalancers]
	return excluded
}

func (p *provider) ensureClassed(ctx context.Context, service *v1.Service, backends []*v1.Node) error {
	api := p.kube.CoreV1().Services(service.Namespace)
	if !slices.Contains(service.Finalizers, p.Finalizer) {
		if err := patch(ctx, api, service.Name, object{"metadata": object{"finalizers": []string{p.Finalizer}}}); err != nil {
			return err
		}
	}
	status, err := balancers{p}.EnsureLoadBalancer(ctx, "", service, backends)
	if err != nil {
		return err
	}
	// The API server fills this in, so without it the status would never compare equal.
	status.Ingress[0].IPMode = new(v1.LoadBalancerIPModeVIP)
	if servicehelpers.LoadBalancerStatusEqual(status, &service.Status.LoadBalancer) {
		return nil
	}
	return patch(ctx, api, service.Name, object{"status": object{"loadBalancer": status}}, "status")
}

func (p *provider) releaseClassed(ctx context.Context, service *v1.Service) error {
	if !slices.Contains(service.Finalizers, p.Finalizer) {
		return nil
	}
	if err := (balancers{p}).EnsureLoadBalancerDeleted(ctx, "", service); err != nil {
		return err
	}
	removal := object{"metadata": object{"$deleteFromPrimitiveList/finalizers": []string{p.Finalizer}}}
	return patch(ctx, p.kube.CoreV1().Services(service.Namespace), service.Name, removal)
}
