# What each vendor's CCM is called, and the providerIDs that it writes or accepts. The name is not always the scheme.
- provider: alibabacloud
  # REGION.INSTANCE has no scheme, so the patterns name the ways in which a region begins.
  providerIDs: ["alicloud://*", "ap-*.i-*", "cn-*.i-*", "eu-*.i-*", "me-*.i-*", "na-*.i-*", "us-*.i-*"]
- provider: aws
  providerIDs: ["aws://*", "i-*"]
- provider: azure
  providerIDs: ["azure://*"]
- provider: digitalocean
  providerIDs: ["digitalocean://*"]
- provider: equinixmetal
  providerIDs: ["equinixmetal://*", "packet://*"]
- provider: gce
  providerIDs: ["gce://*"]
- provider: hcloud
  providerIDs: ["hcloud://*", "hrobot://*"]
- provider: k3s
  providerIDs: ["k3s://*"]
  # It initialises any Node without asking a cloud.
  discovers: false
- provider: linode
  providerIDs: ["linode://*"]
- provider: oci
  providerIDs: ["oci://*", "ocid1.*"]
- provider: openstack
  providerIDs: ["openstack://*"]
- provider: proxmox
  providerIDs: ["proxmox://*"]
- provider: scaleway
  providerIDs: ["scaleway://*"]
- provider: talos
  # It writes the platform's own providerID, whichever that is.
  providerIDs: []
- provider: vsphere
  providerIDs: ["vsphere://*"]
- provider: vsphere-paravirtual
  providerIDs: ["vsphere://*"]
- provider: vultr
  providerIDs: ["vultr://*"]
