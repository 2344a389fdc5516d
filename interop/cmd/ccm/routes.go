package main

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"metes.dev/interop/internal/cloudapi"
)

type routes struct{ cloud *cloudapi.Client }

func (r routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	var table []cloudapi.Route
	if err := r.cloud.Call(ctx, "ListRoutes", nil, &table); err != nil {
		return nil, err
	}
	var listed []*cloudprovider.Route
	for _, route := range table {
		listed = append(listed, &cloudprovider.Route{Name: route.CIDR, TargetNode: types.NodeName(route.Node), DestinationCIDR: route.CIDR})
	}
	return listed, nil
}

func (r routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	return r.cloud.Call(ctx, "CreateRoute", wireRoute(route), nil)
}

func (r routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	return r.cloud.Call(ctx, "DeleteRoute", wireRoute(route), nil)
}

func wireRoute(route *cloudprovider.Route) cloudapi.Route {
	return cloudapi.Route{Node: string(route.TargetNode), CIDR: route.DestinationCIDR}
}
