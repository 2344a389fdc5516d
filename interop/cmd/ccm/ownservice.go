package main

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/klog/v2"
)

func (p *provider) isOwnService(service *v1.Service) bool {
	return service.Namespace == metav1.NamespaceDefault && service.Name == p.OwnService
}

func (p *provider) runOwnService(ctx context.Context) {
	err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := p.applyOwnService(ctx)
		if err != nil {
			klog.Errorf("own Service attempt failed: %v", err)
		}
		return err == nil, nil
	})
	if err == nil {
		klog.Info("own Service applied")
	}
}

func (p *provider) applyOwnService(ctx context.Context) error {
	services := p.kube.CoreV1().Services(metav1.NamespaceDefault)
	options := metav1.ApplyOptions{FieldManager: p.vendor, Force: true}

	spec := apply.ServiceSpec().WithType(v1.ServiceTypeLoadBalancer).WithPorts(apply.ServicePort().WithPort(443))
	if _, err := services.Apply(ctx, apply.Service(p.OwnService, metav1.NamespaceDefault).WithSpec(spec), options); err != nil {
		return err
	}
	ingress := apply.LoadBalancerIngress().WithIP("192.0.2.200")
	status := apply.ServiceStatus().WithLoadBalancer(apply.LoadBalancerStatus().WithIngress(ingress))
	_, err := services.ApplyStatus(ctx, apply.Service(p.OwnService, metav1.NamespaceDefault).WithStatus(status), options)
	return err
}
