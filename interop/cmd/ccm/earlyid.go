package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"metes.dev/interop/internal/cloudapi"
	"metes.dev/interop/internal/loop"
)

// runEarlyProviderID gives its machines' Nodes their providerID, and does nothing else of an initialisation.
func (p *provider) runEarlyProviderID(ctx context.Context) {
	factory := informers.NewSharedInformerFactory(p.kube, 0)
	nodes := loop.New[*v1.Node]("early providerID", factory.Core().V1().Nodes().Informer())
	factory.Start(ctx.Done())

	nodes.Run(ctx, func(ctx context.Context, node *v1.Node) error {
		if node.Spec.ProviderID != "" {
			return nil
		}
		var machine *cloudapi.Machine
		if err := p.cloud.Call(ctx, "FindMachine", nodeRef(node), &machine); err != nil || machine == nil {
			return err
		}
		node = node.DeepCopy()
		node.Spec.ProviderID = machine.ProviderID
		_, err := p.kube.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}
