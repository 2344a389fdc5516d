package main

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"metes.dev/interop/internal/cloudapi"
)

func (p *provider) runSweeps(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := p.sweep(ctx); err != nil {
			klog.Errorf("sweep: %v", err)
		}
	}, 250*time.Millisecond)
}

func (p *provider) sweep(ctx context.Context) error {
	// The cloud is asked first, so that a load balancer that is made meanwhile is not taken for an orphan.
	var orphans map[string]cloudapi.LoadBalancer
	if err := p.cloud.Call(ctx, "ListLoadBalancers", nil, &orphans); err != nil {
		return err
	}
	services, err := p.kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		if service.Spec.Type == v1.ServiceTypeLoadBalancer {
			delete(orphans, balancers{p}.GetLoadBalancerName(ctx, "", &service))
		}
	}
	for name, orphan := range orphans {
		request := cloudapi.LoadBalancerRequest{Name: name, Service: orphan.Service}
		if err := p.cloud.Call(ctx, "EnsureLoadBalancerDeleted", request, nil); err != nil {
			return err
		}
	}
	return nil
}

func (p *provider) deleteOnEvent(ctx context.Context) {
	factory := informers.NewSharedInformerFactory(p.kube, 0)
	_, err := factory.Core().V1().Services().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		DeleteFunc: func(gone any) {
			if service, ok := gone.(*v1.Service); ok && service.Spec.Type == v1.ServiceTypeLoadBalancer {
				if err := (balancers{p}).EnsureLoadBalancerDeleted(ctx, "", service); err != nil {
					klog.Errorf("deleting the load balancer of %s: %v", service.Name, err)
				}
			}
		},
	})
	if err != nil {
		klog.Fatalf("cannot watch: %v", err)
	}
	factory.Start(ctx.Done())
}
