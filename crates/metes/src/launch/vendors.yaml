# What each vendor's CCM is called, and the providerIDs that it writes or accepts. The name is not always the scheme.
- provider: alibabacloud
  image: alibaba
  servers:
  - {flag: health-probe-bind-addr, port: 10258, isAddress: true}
  - {flag: metrics-bind-addr, port: 8080, isAddress: true}
  - {flag: pprof-bind-addr, isAddress: true}
  caution: newer builds also listen on port 6060; to run two on one host, set --pprof-bind-addr and inject again
  # REGION.INSTANCE has no scheme, so the patterns name the ways in which a region begins.
  providerIDs: ["alicloud://*", "ap-*.i-*", "cn-*.i-*", "eu-*.i-*", "me-*.i-*", "na-*.i-*", "us-*.i-*"]
- provider: aws
  image: provider-aws
  providerIDs: ["aws://*", "i-*"]
- provider: azure
  ipam: true
  servers: [{flag: secure-port, port: 10267}, {flag: webhook-secure-port}]
  caution: >-
    cloud-node-manager initialises Nodes apart from the CCM; give its ServiceAccount a Direct class, and delegate
    Initialize to that
  providerIDs: ["azure://*"]
- provider: digitalocean
  providerIDs: ["digitalocean://*"]
- provider: equinixmetal
  image: equinix
  providerIDs: ["equinixmetal://*", "packet://*"]
- provider: gce
  image: gcp
  ipam: true
  providerIDs: ["gce://*"]
- provider: hcloud
  servers:
  - {flag: secure-port, port: 10258}
  - {flag: webhook-secure-port}
  - {env: HCLOUD_METRICS_ADDRESS, port: 8233, isAddress: true}
  providerIDs: ["hcloud://*", "hrobot://*"]
- provider: k3s
  providerIDs: ["k3s://*"]
  # It initialises any Node without asking a cloud.
  discovers: false
- provider: linode
  ipam: true
  servers: [{flag: secure-port, port: 10253}, {flag: webhook-secure-port}]
  providerIDs: ["linode://*"]
- provider: oci
  image: cloud-provider-oci
  ipam: true
  providerIDs: ["oci://*", "ocid1.*"]
- provider: openstack
  providerIDs: ["openstack://*"]
- provider: proxmox
  providerIDs: ["proxmox://*"]
- provider: scaleway
  providerIDs: ["scaleway://*"]
- provider: talos
  ipam: true
  # It writes the platform's own providerID, whichever that is.
  providerIDs: []
- provider: vsphere
  sweeps: true
  providerIDs: ["vsphere://*"]
- provider: vsphere-paravirtual
  providerIDs: ["vsphere://*"]
- provider: vultr
  caution: its Secret watcher may bypass the gateway; the guard still holds it, since it runs as the same identity
  providerIDs: ["vultr://*"]
