package main

import (
	"errors"
	"time"

	"metes.dev/interop/internal/cloudapi"
)

// operation serves a call of the CCM: recorded on arrival, then delayed or failed as the test has asked.
func operation[R any](s *server, op string, subject func(R) string, act func(R) (any, error)) {
	admit := func(request R) error {
		s.lock.Lock()
		s.calls = append(s.calls, call{op, subject(request)})
		behaviour := s.account.behaviour
		s.lock.Unlock()

		time.Sleep(time.Duration(behaviour.LatencyMicros) * time.Microsecond)
		if behaviour.Failing {
			return errors.New("the cloud is failing")
		}
		return nil
	}
	handle(s, "/api/"+op, admit, act)
}

func (s *server) serveAPI() {
	a := s.account

	node := func(n cloudapi.NodeRef) string { return n.Name }
	for _, op := range []string{"InstanceExists", "InstanceShutdown", "InstanceMetadata", "FindMachine"} {
		operation(s, op, node, func(n cloudapi.NodeRef) (any, error) { return a.machineOf(n), nil })
	}

	type request = cloudapi.LoadBalancerRequest
	service := func(r request) string { return r.Service }
	operation(s, "ListLoadBalancers", service, func(request) (any, error) { return a.balancers, nil })
	operation(s, "GetLoadBalancer", service, func(r request) (any, error) { return a.balancers[r.Name], nil })
	operation(s, "EnsureLoadBalancer", service, func(r request) (any, error) { return a.ensureBalancer(r) })
	operation(s, "UpdateLoadBalancer", service, func(r request) (any, error) { return a.updateBalancer(r) })
	operation(s, "EnsureLoadBalancerDeleted", service, func(r request) (any, error) {
		a.deleteBalancer(r)
		return nil, nil
	})

	destination := func(r cloudapi.Route) string { return r.CIDR }
	operation(s, "ListRoutes", destination, func(cloudapi.Route) (any, error) { return values(a.routes), nil })
	operation(s, "CreateRoute", destination, func(r cloudapi.Route) (any, error) {
		a.routes[r.CIDR] = r
		return nil, nil
	})
	operation(s, "DeleteRoute", destination, func(r cloudapi.Route) (any, error) {
		delete(a.routes, r.CIDR)
		return nil, nil
	})
}
