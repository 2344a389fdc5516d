# The preset of each vendor's CCM. `presets.rs` describes the fields, and docs/reference/vendors.md is generated from them.
- provider: alibabacloud
  image: alibaba
  # REGION.INSTANCE has no scheme, so the patterns name the ways in which a region begins.
  providerIDs: ["alicloud://*", "ap-*.i-*", "cn-*.i-*", "eu-*.i-*", "me-*.i-*", "na-*.i-*", "us-*.i-*"]
  servers:
  - {setting: {flag: health-probe-bind-addr}, port: 10258, isAddress: true}
  - {setting: {flag: metrics-bind-addr}, port: 8080, isAddress: true}
  - {setting: {flag: pprof-bind-addr}, isAddress: true}
  caution: Newer builds also listen on port 6060. To run two on one host, set --pprof-bind-addr and inject again.
  manual:
  - Alibaba
  - read
  - The CCM is not built on `k8s.io/cloud-provider`. List `alibabacloud.com/nlb` in `loadBalancerClasses`.
- provider: aws
  image: provider-aws
  providerIDs: ["aws://*", "i-*"]
  managedIdentities:
  - eks:cloud-controller-manager
  - system:serviceaccount:kube-system:node-controller
  - system:serviceaccount:kube-system:service-controller
  - system:serviceaccount:kube-system:route-controller
  manual:
  - AWS
  - run, injected
  - The tests run network load balancers against moto, which cannot serve classic ones. On EKS, use a `Direct` class.
- provider: azure
  providerIDs: ["azure://*"]
  ipam: true
  servers:
  - {setting: {flag: secure-port}, hostFlag: bind-address, port: 10267, possiblePort: 10258}
  - &webhook {setting: {flag: webhook-secure-port}, hostFlag: webhook-bind-address, possiblePort: 10260}
  caution: >-
    Azure's CCM does not initialize Nodes; cloud-node-manager does. Give cloud-node-manager's ServiceAccount a Direct
    class, and delegate Initialize to that class.
  manual: [Azure, read, ""]
- provider: digitalocean
  providerIDs: ["digitalocean://*"]
  manual: [DigitalOcean, injected, ""]
- provider: equinixmetal
  image: equinix
  providerIDs: ["equinixmetal://*", "packet://*"]
  manual: [Equinix, read, Add a pattern if your providerIDs are bare UUIDs.]
- provider: gce
  image: gcp
  providerIDs: ["gce://*"]
  ipam: true
  manual: [GCP, read, List the `networking.gke.io/…` classes in `loadBalancerClasses`.]
- provider: hcloud
  providerIDs: ["hcloud://*", "hrobot://*"]
  servers:
  - {setting: {flag: secure-port}, hostFlag: bind-address, port: 10258}
  - *webhook
  - {setting: {env: HCLOUD_METRICS_ADDRESS}, port: 8233, isAddress: true}
  manual: [Hetzner, injected, ""]
- provider: k3s
  providerIDs: ["k3s://*"]
  identity: k3s-cloud-controller-manager
  discovers: false
  manual: [k3s, read, "Use a `Direct` class. Discovery is off, because this CCM initializes any Node without asking a cloud."]
- provider: linode
  providerIDs: ["linode://*"]
  ipam: true
  servers:
  - {setting: {flag: secure-port}, hostFlag: bind-address, port: 10253, possiblePort: 10258}
  - *webhook
  manual: [Linode, read, ""]
- provider: oci
  image: cloud-provider-oci
  providerIDs: ["oci://*", "ocid1.*"]
  ipam: true
  manual: [OCI, read, ""]
- provider: openstack
  providerIDs: ["openstack://*"]
  manual: [OpenStack, injected, Discovery tells the Nodes of two regions apart.]
- provider: proxmox
  providerIDs: ["proxmox://*"]
  manual: [Proxmox, injected, ""]
- provider: rke2
  image: rke2-cloud-provider
  providerIDs: ["rke2://*"]
  identity: rke2-cloud-controller-manager
  discovers: false
  manual: [RKE2, read, "Use a `Direct` class. The CCM is a static pod with the code of k3s's, so discovery is off."]
- provider: scaleway
  providerIDs: ["scaleway://*"]
  manual: [Scaleway, read, ""]
- provider: talos
  providerIDs: []
  ipam: true
  manual: [Talos, injected, "The CCM writes the platform's own providerID. See [Split duties](../guides/split-duties.md)."]
- provider: vsphere
  providerIDs: ["vsphere://*"]
  sweeps: true
  manual: [vSphere, injected, ""]
- provider: vsphere-paravirtual
  providerIDs: ["vsphere://*"]
  manual: [vSphere, read, ""]
- provider: vultr
  providerIDs: ["vultr://*"]
  caution: >-
    The CCM's Secret watcher may bypass the gateway. The guard still applies to that watcher, because it runs as the
    same identity.
  manual: [Vultr, read, ""]
