package main

import (
	"context"
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"metes.dev/interop/internal/cloudapi"
)

const (
	ownClass  = "service.k8s.aws/nlb"
	finalizer = "service.k8s.aws/resources"
)

type object = map[string]any

// serves lets a loadBalancerClass decide. Without one, the annotation counts on a Service of any type.
func (c *controller) serves(service *v1.Service) bool {
	switch {
	case service.DeletionTimestamp != nil, c.loadBalancersOnly && service.Spec.Type != v1.ServiceTypeLoadBalancer:
		return false
	case service.Spec.LoadBalancerClass != nil:
		return *service.Spec.LoadBalancerClass == ownClass
	}
	return service.Annotations[cloudapi.ExternalAnnotation] != ""
}

// patch sends a JSON merge patch, as controller-runtime does.
func (c *controller) patch(ctx context.Context, service *v1.Service, change object, subresource ...string) error {
	api := c.kube.CoreV1().Services(service.Namespace)
	_, err := api.Patch(ctx, service.Name, types.MergePatchType, must(json.Marshal(change)), metav1.PatchOptions{}, subresource...)
	return err
}

func (c *controller) setAddress(ctx context.Context, service *v1.Service, ingress []v1.LoadBalancerIngress) error {
	if slices.EqualFunc(ingress, service.Status.LoadBalancer.Ingress, func(a, b v1.LoadBalancerIngress) bool { return a.IP == b.IP }) {
		return nil
	}
	return c.patch(ctx, service, object{"status": object{"loadBalancer": object{"ingress": ingress}}}, "status")
}

// setFinalizer reads the Service again, and replaces its whole list of finalizers.
func (c *controller) setFinalizer(ctx context.Context, service *v1.Service, wanted bool) error {
	service, err := c.services.Services(service.Namespace).Get(service.Name)
	if err != nil || slices.Contains(service.Finalizers, finalizer) == wanted {
		return err
	}
	all := slices.DeleteFunc(slices.Clone(service.Finalizers), func(name string) bool { return name == finalizer })
	if wanted {
		all = append(all, finalizer)
	}
	return c.patch(ctx, service, object{"metadata": object{"finalizers": all, "resourceVersion": service.ResourceVersion}})
}

func (c *controller) syncService(ctx context.Context, service *v1.Service) (err error) {
	request := cloudapi.LoadBalancerRequest{Name: "k8s-" + string(service.UID), Service: service.Namespace + "/" + service.Name}
	if !c.serves(service) {
		// Its own finalizer on a Service that it does not serve is all that the controller needs to clean up.
		if !slices.Contains(service.Finalizers, finalizer) {
			return nil
		}
		if err := c.cloud.Call(ctx, "EnsureLoadBalancerDeleted", request, nil); err != nil {
			return err
		}
		if err := c.setAddress(ctx, service, nil); err != nil {
			return err
		}
		return c.setFinalizer(ctx, service, false)
	}
	if err := c.setFinalizer(ctx, service, true); err != nil {
		return err
	}
	if service.Annotations[cloudapi.ExternalAnnotation] == "ip" {
		request.Nodes, err = c.podTargets(service)
	} else {
		request.Nodes, err = c.instanceTargets()
	}
	if err != nil {
		return err
	}
	var balancer cloudapi.LoadBalancer
	if err := c.cloud.Call(ctx, "EnsureLoadBalancer", request, &balancer); err != nil {
		return err
	}
	return c.setAddress(ctx, service, []v1.LoadBalancerIngress{{IP: balancer.Address}})
}
