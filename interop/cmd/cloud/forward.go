package main

import (
	"io"
	"net"
	"strconv"
	"sync/atomic"

	"metes.dev/interop/internal/cloudapi"
)

// frontend forwards one port of a load balancer to its backends in turn. It has no health checks and no retries, so
// that a client notices every wrong or missing backend.
type frontend struct {
	listener net.Listener
	targets  atomic.Pointer[[]string]
}

// frontends are those of one load balancer, by port.
type frontends map[int32]*frontend

// configure makes the load balancer listen on exactly these ports. An empty host is a backend that the account lacks.
func (all frontends) configure(address string, ports []cloudapi.Port, hosts []string) error {
	wanted := map[int32]bool{}
	for _, port := range ports {
		wanted[port.Port] = true
		targets := make([]string, len(hosts))
		for i, host := range hosts {
			if host != "" {
				targets[i] = hostPort(host, port.NodePort)
			}
		}
		if known := all[port.Port]; known != nil {
			known.targets.Store(&targets)
			continue
		}
		listener, err := net.Listen("tcp", hostPort(address, port.Port))
		if err != nil {
			return err
		}
		made := &frontend{listener: listener}
		made.targets.Store(&targets)
		all[port.Port] = made
		go made.serve()
	}
	for port, known := range all {
		if !wanted[port] {
			known.listener.Close()
			delete(all, port)
		}
	}
	return nil
}

func hostPort(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func (f *frontend) serve() {
	for turn := 0; ; turn++ {
		client, err := f.listener.Accept()
		if err != nil {
			return
		}
		if targets := *f.targets.Load(); len(targets) > 0 {
			go relay(client, targets[turn%len(targets)])
		} else {
			client.Close()
		}
	}
}

func relay(client net.Conn, target string) {
	defer client.Close()
	backend, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer backend.Close()
	go io.Copy(backend, client)
	io.Copy(client, backend)
}
