// Command companion is a load balancer controller that runs beside a CCM. It has the habits of the AWS Load Balancer
// Controller, and knows nothing of metes. Like that controller, it exits on any flag of a CCM's.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"os"

	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"metes.dev/interop/internal/cloudapi"
	"metes.dev/interop/internal/loop"
)

type controller struct {
	vendor            string
	loadBalancersOnly bool
	cloud             *cloudapi.Client
	kube              kubernetes.Interface
	nodes             corelisters.NodeLister
	services          corelisters.ServiceLister
	slices            discoverylisters.EndpointSliceLister
}

func must[T any](value T, err error) T {
	if err != nil {
		klog.Fatal(err)
	}
	return value
}

func main() {
	var c controller
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig")
	cloudConfig := flag.String("cloud-config", "", "the account's file, which the CCM reads too")
	flag.StringVar(&c.vendor, "vendor", "alpha", "the scheme of the providerIDs that the controller can parse")
	flag.BoolVar(&c.loadBalancersOnly, "load-balancers-only", false, "ignore the annotation on Services of other types")
	flag.Parse()

	var account struct{ Endpoint string }
	must(0, json.Unmarshal(must(os.ReadFile(*cloudConfig)), &account))
	config := must(clientcmd.BuildConfigFromFlags("", *kubeconfig))
	config.QPS, config.ContentType = -1, "application/vnd.kubernetes.protobuf"
	c.cloud, c.kube = cloudapi.NewClient(account.Endpoint), kubernetes.NewForConfigOrDie(config)

	factory := informers.NewSharedInformerFactory(c.kube, 0)
	nodes, services, slices := factory.Core().V1().Nodes(), factory.Core().V1().Services(), factory.Discovery().V1().EndpointSlices()
	c.nodes, c.services, c.slices = nodes.Lister(), services.Lister(), slices.Lister()
	serviceLoop := loop.New[*v1.Service]("Services", services.Informer())
	ingressLoop := loop.New[*networking.Ingress]("Ingresses", factory.Networking().V1().Ingresses().Informer())
	loop.OnChange(nodes.Informer(), func(any) { serviceLoop.SyncAll(); ingressLoop.SyncAll() })
	loop.OnChange(services.Informer(), func(any) { ingressLoop.SyncAll() })
	loop.OnChange(slices.Informer(), func(any) { serviceLoop.SyncAll() })

	ctx := context.Background()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	go ingressLoop.Run(ctx, c.syncIngress)
	serviceLoop.Run(ctx, c.syncService)
}
