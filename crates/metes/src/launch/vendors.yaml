# The preset of each vendor's CCM. `presets.rs` describes the fields, and docs/reference/vendors.md is generated from them.
- provider: alibabacloud
  source: kubernetes/cloud-provider-alibaba-cloud
  images: [acs/cloud-controller-manager, alibaba]
  # REGION.INSTANCE has no scheme, so the patterns name the ways in which a region begins.
  providerIDs: ["alicloud://*", "ap-*.i-*", "cn-*.i-*", "eu-*.i-*", "me-*.i-*", "na-*.i-*", "us-*.i-*"]
  examples: [cn-hangzhou.i-bp1abc, "alicloud://cn-hangzhou.i-bp1abc"]
  lease: kube-system/ccm
  routes: true
  servers:
  - {setting: {flag: health-probe-bind-addr}, port: 10258, isAddress: true}
  - {setting: {flag: metrics-bind-addr}, port: 8080, isAddress: true}
  - {setting: {flag: pprof-bind-addr}, isAddress: true}
  finalizers: [service.k8s.alibaba/resources, service.k8s.alibaba/nlb]
  loadBalancerClasses: [alibabacloud.com/nlb]
  loadBalancerAnnotations:
  - service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id
  - service.beta.kubernetes.io/alibaba-cloud-loadbalancer-name
  - service.beta.kubernetes.io/alicloud-loadbalancer-id
  - service.beta.kubernetes.io/alicloud-loadbalancer-name
  caution: Newer builds also listen on port 6060. To run two on one host, set --pprof-bind-addr and inject again.
  manual:
  - Alibaba
  - read
  - The CCM is not built on `k8s.io/cloud-provider`.
- provider: anx
  source: anexia-it/k8s-anexia-ccm
  images: [anx-cloud-controller-manager]
  # It writes the machine's bare identifier. It also reads anexia://ID, if something else has written that.
  providerIDs: []
  bareIDs: true
  servers:
  - {setting: {flag: secure-port}, hostFlag: bind-address, port: 8080}
  - &webhook {setting: {flag: webhook-secure-port}, hostFlag: webhook-bind-address, possiblePort: 10260}
  caution: >-
    Leader election is off by default, and the Lease has no default name, namespace or timings. Do not let two pods of
    this CCM run at once unless you set all of those.
  manual: [Anexia, injected, The CCM writes providerIDs without a scheme.]
- provider: aws
  source: kubernetes/cloud-provider-aws
  addOns: [aws-ebs-csi-driver, aws-efs-csi-driver, amazon-k8s-cni, eks-pod-identity-agent]
  foreignLabels: {eks.amazonaws.com/compute-type: hybrid}
  images: [provider-aws]
  providerIDs: ["aws://*", "i-*"]
  examples: ["aws:///eu-west-1a/i-0abc", i-0abc]
  routes: true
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
  source: kubernetes-sigs/cloud-provider-azure
  addOns: [azuredisk-csi]
  foreignLabels: {kubernetes.azure.com/managed: "false"}
  images: [azure-cloud-controller-manager]
  providerIDs: ["azure://*"]
  examples: ["azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/vm"]
  routes: true
  ipam: true
  # Port 10267 is a flag in the vendor's manifests. The binary has no webhook server, and no flags for one.
  servers:
  - {setting: {flag: secure-port}, hostFlag: bind-address, port: 10258}
  # Only the service gateway mode adds this finalizer.
  finalizers: [servicegateway.azure.com/service-cleanup]
  caution: >-
    Azure's CCM does not initialize Nodes; cloud-node-manager does. Give cloud-node-manager's ServiceAccount a Direct
    class, and delegate Initialize to that class.
  manual: [Azure, injected, ""]
- provider: brightbox
  source: brightbox/brightbox-cloud-controller-manager
  providerIDs: ["brightbox://*"]
  examples: ["brightbox://srv-abc12"]
  manual: [Brightbox, read, ""]
- provider: cce
  source: kubernetes-sigs/cloud-provider-baiducloud
  images: [cce-cloud-controller-manager]
  providerIDs: ["cce://*"]
  examples: ["cce://i-AbCd1234"]
  # A copy of Kubernetes 1.16's command, older than the library. It accepts --kubeconfig, --leader-elect-resource-name,
  # --configure-cloud-routes and --controllers.
  routes: true
  servers:
  - {setting: {flag: secure-port}, hostFlag: bind-address, port: 10258}
  loadBalancerAnnotations:
  - service.beta.kubernetes.io/cce-load-balancer-id
  - service.beta.kubernetes.io/cce-load-balancer-cce-add-id
  - service.beta.kubernetes.io/cce-load-balancer-exist-id
  - service.beta.kubernetes.io/cce-load-balancer-lb-name
  manual: [Baidu, read, The public source dates from 2021.]
- provider: cherryservers
  source: cherryservers/cloud-provider-cherry
  images: [cloud-provider-cherry]
  providerIDs: ["cherryservers://*"]
  examples: ["cherryservers://123456"]
  caution: >-
    If the CCM manages the control plane's floating IP, it creates the Service
    kube-system/cloud-provider-cherry-kubernetes-external, which its own class must own.
  manual: [Cherry Servers, injected, ""]
- provider: civo
  source: civo/civo-cloud-controller-manager
  images: [civo-cloud-controller-manager]
  providerIDs: ["civo://*"]
  examples: ["civo://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  loadBalancerAnnotations: [kubernetes.civo.com/loadbalancer-id, kubernetes.civo.com/loadbalancer-name]
  manual: [Civo, injected, ""]
- provider: cloudscale
  source: cloudscale-ch/cloudscale-cloud-controller-manager
  images: [cloudscale-cloud-controller-manager]
  providerIDs: ["cloudscale://*"]
  examples: ["cloudscale://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  loadBalancerAnnotations: [k8s.cloudscale.ch/loadbalancer-uuid, k8s.cloudscale.ch/loadbalancer-name]
  manual: [cloudscale.ch, injected, ""]
- provider: crusoe
  source: crusoecloud/crusoe-cloud-controller-manager
  images: [crusoe-cloud-controller-manager]
  providerIDs: ["crusoe://*"]
  examples: ["crusoe://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [Crusoe, injected, "The CCM serves no load balancers, and has its own Node lifecycle controller."]
- provider: digitalocean
  source: digitalocean/digitalocean-cloud-controller-manager
  addOns: [do-csi-plugin]
  images: [digitalocean-cloud-controller-manager]
  providerIDs: ["digitalocean://*"]
  examples: ["digitalocean://123456"]
  servers:
  - &secure {setting: {flag: secure-port}, hostFlag: bind-address, port: 10258}
  - *webhook
  - {setting: {env: METRICS_ADDR}, isAddress: true}
  - {setting: {env: DEBUG_ADDR}, isAddress: true}
  loadBalancerAnnotations:
  - kubernetes.digitalocean.com/load-balancer-id
  - service.beta.kubernetes.io/do-loadbalancer-name
  manual: [DigitalOcean, injected, ""]
- provider: equinixmetal
  source: kubernetes-sigs/cloud-provider-equinix-metal
  images: [equinix]
  providerIDs: ["equinixmetal://*", "packet://*"]
  examples: ["equinixmetal://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab", "packet://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [Equinix, injected, Add a pattern if your providerIDs are bare UUIDs.]
- provider: exoscale
  source: exoscale/exoscale-cloud-controller-manager
  images: [exoscale/cloud-controller-manager]
  providerIDs: ["exoscale://*"]
  examples: ["exoscale://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  loadBalancerAnnotations:
  - service.beta.kubernetes.io/exoscale-loadbalancer-id
  - service.beta.kubernetes.io/exoscale-loadbalancer-name
  caution: >-
    The CCM initializes a Node that matches an external instance override in its configuration without asking Exoscale.
    Make sure that no such override matches another class's Nodes.
  manual: [Exoscale, injected, ""]
- provider: external-cloudstack
  source: apache/cloudstack-kubernetes-provider
  images: [cloudstack-kubernetes-provider]
  providerIDs: ["external-cloudstack://*"]
  examples: ["external-cloudstack://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [CloudStack, injected, ""]
- provider: gce
  source: kubernetes/cloud-provider-gcp
  addOns: [gcp-compute-persistent-disk-csi-driver]
  images: [cloud-provider-gcp]
  providerIDs: ["gce://*"]
  examples: ["gce://project/us-east1-b/node-1"]
  routes: true
  ipam: true
  finalizers: [gke.networking.io/l4-ilb-v1, gke.networking.io/l4-netlb-v1]
  loadBalancerClasses:
  - networking.gke.io/l4-regional-internal-legacy
  - networking.gke.io/l4-regional-external-legacy
  manual: [GCP, injected, ""]
- provider: harvester
  source: harvester/cloud-provider-harvester
  images: [harvester-cloud-provider]
  providerIDs: ["harvester://*"]
  examples: ["harvester://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  caution: >-
    The file in --cloud-config is a kubeconfig for the Harvester cluster, and must stay as it is.
  manual: [Harvester, injected, ""]
- provider: hcloud
  source: hetznercloud/hcloud-cloud-controller-manager
  addOns: [hcloud-csi-driver]
  foreignLabels: {instance.hetzner.cloud/is-root-server: "true"}
  images: [hcloud-cloud-controller-manager]
  providerIDs: ["hcloud://*", "hrobot://*"]
  examples: ["hcloud://123456", "hcloud://bm-123456", "hrobot://123456"]
  routes: true
  servers:
  - *secure
  - *webhook
  - {setting: {env: HCLOUD_METRICS_ADDRESS}, port: 8233, isAddress: true}
  loadBalancerAnnotations: [load-balancer.hetzner.cloud/id, load-balancer.hetzner.cloud/name]
  manual: [Hetzner, injected, ""]
- provider: huaweicloud
  source: kubernetes-sigs/cloud-provider-huaweicloud
  images: [huawei-cloud-controller-manager]
  # It writes the server's bare UUID. It also reads huaweicloud://UUID, if something else has written that.
  providerIDs: []
  bareIDs: true
  loadBalancerClasses: [huaweicloud.com/elb]
  loadBalancerAnnotations: [kubernetes.io/elb.id]
  caution: >-
    A second client updates and deletes load balancers on its own. It leads through the Lease
    kube-system/endpoint-slice-listener, which no flag renames, so two installs compete for that Lease.
  manual: [Huawei, injected, The CCM writes bare UUIDs as providerIDs.]
- provider: ibm
  source: IBM-Cloud/cloud-provider-ibm
  images: [ibm-cloud-controller-manager]
  providerIDs: ["ibm://*"]
  examples: ["ibm://account///cluster/worker-1"]
  # It takes a Node's details from the Node's own labels when they are all there.
  discovers: false
  sweeps: true
  loadBalancerAnnotations: [service.kubernetes.io/ibm-load-balancer-cloud-provider-vpc-lb-name]
  caution: >-
    A second client takes its kubeconfig from the cloud configuration file, and ignores --kubeconfig. Every five minutes
    the CCM deletes each VPC load balancer of its cluster ID whose Service that client does not see.
  manual: [IBM, read, "Discovery is off, because this CCM trusts a Node's labels. The source that was read dates from 2024."]
- provider: ionos
  # IONOS publishes only a chart, in ionos-cloud/cloud-provider-ionoscloud. The first image and the provider name come
  # from that chart. Everything else describes G DATA's CCM, which has the same provider name.
  source: GDATASoftwareAG/cloud-provider-ionoscloud
  images: [ionoscloud-cloud-controller-manager, cloud-provider-ionoscloud]
  providerIDs: ["ionos://*"]
  examples: ["ionos://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [IONOS, injected, "The preset comes from G DATA's CCM. IONOS's own has no public source."]
- provider: k3s
  source: k3s-io/k3s
  # It runs inside `k3s server`, and has no image of its own.
  images: []
  providerIDs: ["k3s://*"]
  examples: ["k3s://node-1"]
  identity: k3s-cloud-controller-manager
  lease: kube-system/k3s-cloud-controller-manager
  discovers: false
  manual: [k3s, read, "Use a `Direct` class. Discovery is off, because this CCM initializes any Node without asking a cloud."]
- provider: kce
  source: krystal/kce-ccm
  images: [kce-ccm]
  providerIDs: []
  instances: false
  manual: [Katapult, read, The CCM serves only load balancers. The public source dates from 2021.]
- provider: kubevip
  source: kube-vip/kube-vip-cloud-provider
  images: [kube-vip-cloud-provider]
  providerIDs: []
  instances: false
  # It serves this class only if KUBEVIP_ENABLE_LOADBALANCERCLASS is true, and then serves no other Service.
  # KUBEVIP_CUSTOM_LOADBALANCERCLASS_NAME renames the class.
  loadBalancerClasses: [kube-vip.io/kube-vip-class]
  caution: >-
    The CCM only chooses addresses, so you must also limit kube-vip itself, which announces them, to the same Services.
  manual: [kube-vip, injected, The CCM serves only load balancers.]
- provider: kubevirt
  source: kubevirt/cloud-provider-kubevirt
  images: [kubevirt-cloud-controller-manager]
  providerIDs: ["kubevirt://*"]
  examples: ["kubevirt://node-1"]
  caution: >-
    The CCM talks to two clusters: --kubeconfig names the tenant cluster, and the cloud configuration names the cluster
    that runs the machines. If that configuration has no kubeconfig, the pod's own credentials are for the second
    cluster and must not be redirected.
  manual: [KubeVirt, read, ""]
- provider: linode
  source: linode/linode-cloud-controller-manager
  addOns: [linode-blockstorage-csi-driver]
  images: [linode-cloud-controller-manager]
  providerIDs: ["linode://*"]
  examples: ["linode://123456"]
  # It has the library's ports. Port 10253 is a flag in the vendor's manifests.
  routes: true
  ipam: true
  loadBalancerAnnotations: [service.beta.kubernetes.io/linode-loadbalancer-nodebalancer-id]
  manual: [Linode, injected, ""]
- provider: metal
  source: metal-stack/metal-ccm
  images: [metal-ccm]
  providerIDs: ["metal://*"]
  examples: ["metal://partition-1/4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  caution: >-
    The CCM writes the configuration of MetalLB or Cilium from the Nodes that it sees. Do not let two installs configure
    the same MetalLB or Cilium.
  manual: [metal-stack, injected, ""]
- provider: nutanix
  source: nutanix-cloud-native/cloud-provider-nutanix
  images: [cloud-provider-nutanix]
  providerIDs: ["nutanix://*"]
  examples: ["nutanix://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [Nutanix, injected, The CCM serves no load balancers.]
- provider: oci
  source: oracle/oci-cloud-controller-manager
  images: [cloud-provider-oci]
  providerIDs: ["oci://*", "ocid1.*"]
  examples: ["oci://ocid1.instance.oc1.iad.abc", ocid1.instance.oc1.iad.abc]
  ipam: true
  manual: [OCI, injected, ""]
- provider: opennebula
  source: OpenNebula/cloud-provider-opennebula
  images: [cloud-provider-opennebula]
  providerIDs: ["one://*"]
  examples: ["one://42"]
  manual: [OpenNebula, injected, ""]
- provider: openstack
  source: kubernetes/cloud-provider-openstack
  addOns: [cinder-csi-plugin]
  images: [openstack-cloud-controller-manager]
  providerIDs: ["openstack://*"]
  examples: ["openstack:///4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab", "openstack://region/4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  routes: true
  loadBalancerAnnotations: [loadbalancer.openstack.org/load-balancer-id]
  manual: [OpenStack, injected, Discovery tells the Nodes of two regions apart.]
- provider: osc
  source: outscale/cloud-provider-osc
  images: [cloud-provider-osc]
  # The form is AWS's. This entry must come after `aws`, so that such a providerID suggests AWS first.
  providerIDs: ["aws://*"]
  examples: ["aws:///eu-west-2a/i-0abc1234"]
  loadBalancerAnnotations: [service.beta.kubernetes.io/osc-load-balancer-name]
  caution: >-
    Outscale's providerIDs have the same form as AWS's. If the cluster has Nodes in both clouds, the default patterns
    cannot tell them apart, so narrow both classes.
  manual: [Outscale, injected, "The CCM writes `aws://` providerIDs."]
- provider: oxide
  source: oxidecomputer/oxide-cloud-controller-manager
  images: [oxide-cloud-controller-manager]
  providerIDs: ["oxide://*"]
  examples: ["oxide://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [Oxide, injected, A load balancer is a floating IP.]
- provider: proxmox
  source: sergelogvinov/proxmox-cloud-controller-manager
  addOns: [proxmox-csi-node]
  images: [proxmox-cloud-controller-manager]
  providerIDs: ["proxmox://*"]
  examples: ["proxmox://lab/100", "proxmox://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [Proxmox, injected, ""]
- provider: rke2
  source: rancher/image-build-rke2-cloud-provider
  images: [rke2-cloud-provider]
  providerIDs: ["rke2://*"]
  examples: ["rke2://node-1"]
  identity: rke2-cloud-controller-manager
  lease: kube-system/rke2-cloud-controller-manager
  discovers: false
  manual: [RKE2, read, "Use a `Direct` class. The CCM is a static pod with the code of k3s's, so discovery is off."]
- provider: scaleway
  source: scaleway/scaleway-cloud-controller-manager
  images: [scaleway-cloud-controller-manager]
  providerIDs: ["scaleway://*"]
  examples:
  - scaleway://instance/fr-par-1/4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab
  - scaleway://baremetal/fr-par-2/4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab
  loadBalancerAnnotations: [service.beta.kubernetes.io/scw-loadbalancer-id]
  manual: [Scaleway, injected, ""]
- provider: stackit
  source: stackitcloud/cloud-provider-stackit
  images: [cloud-provider-stackit/cloud-controller-manager]
  providerIDs: ["stackit://*"]
  examples: ["stackit://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  servers:
  - *secure
  - *webhook
  - {setting: {flag: metrics-address}, port: 9090, isAddress: true}
  manual: [STACKIT, injected, "Add a pattern if older Nodes have `openstack://` providerIDs, which the CCM also reads."]
- provider: talos
  source: siderolabs/talos-cloud-controller-manager
  images: [talos-cloud-controller-manager]
  # It copies the platform's providerID, and writes talos://PLATFORM/IP only where the platform has none.
  providerIDs: []
  discovers: false
  ipam: true
  caution: >-
    Its class matches no Node by itself. Let the vendors' classes delegate Initialize to this class, or select this
    class's Nodes with nodes.match.
  manual:
  - Talos
  - injected
  - >-
    The CCM writes the platform's own providerID. Discovery is off, because it initializes any Talos machine that it can
    reach. See [Split duties](../guides/split-duties.md).
- provider: tencentcloud
  source: TencentCloud/tencentcloud-cloud-controller-manager
  images: [tencentcloud-cloud-controller-manager]
  providerIDs: ["tencentcloud://*"]
  examples: ["tencentcloud:///ap-guangzhou-3/ins-abcd1234"]
  # It is older than the library. It accepts --kubeconfig and --configure-cloud-routes, but neither
  # --leader-elect-resource-name nor --controllers.
  takesFlags: false
  routes: true
  servers:
  - {setting: {flag: port}, hostFlag: address, port: 10253}
  caution: >-
    No flag renames this CCM's leader lock, kube-system/cloud-controller-manager. Give every other CCM in the cluster a
    different one.
  manual: [Tencent, injected, The public source dates from 2020.]
- provider: upcloud
  source: UpCloudLtd/upcloud-cloud-controller-manager
  images: [upcloudltd/cloud-controller-manager]
  providerIDs: ["upcloud://*"]
  examples: ["upcloud:////4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  loadBalancerAnnotations:
  - service.beta.kubernetes.io/upcloud-load-balancer-id
  - service.beta.kubernetes.io/upcloud-load-balancer-name
  manual: [UpCloud, read, ""]
- provider: vmware-cloud-director
  source: vmware/cloud-provider-for-cloud-director
  images: [cloud-provider-for-cloud-director]
  providerIDs: ["vmware-cloud-director://*"]
  examples: ["vmware-cloud-director://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [VMware Cloud Director, injected, ""]
- provider: vsphere
  source: kubernetes/cloud-provider-vsphere
  addOns: [csi-vsphere/driver]
  images: [cloud-provider-vsphere]
  providerIDs: ["vsphere://*"]
  examples: ["vsphere://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  routes: true
  sweeps: true
  manual: [vSphere, injected, ""]
- provider: vsphere-paravirtual
  source: kubernetes/cloud-provider-vsphere
  # The image is vSphere's, and only --cloud-provider selects this mode.
  images: []
  providerIDs: ["vsphere://*"]
  examples: ["vsphere://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  routes: true
  caution: The CCM has a second client for the supervisor cluster, whose credentials must stay as they are.
  manual: [vSphere, injected, ""]
- provider: vultr
  source: vultr/vultr-cloud-controller-manager
  addOns: [vultr-csi]
  images: [vultr-cloud-controller-manager]
  providerIDs: ["vultr://*"]
  examples: ["vultr://4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  loadBalancerAnnotations:
  - service.beta.kubernetes.io/vultr-loadbalancer-id
  - service.beta.kubernetes.io/vultr-loadbalancer-label
  manual: [Vultr, injected, ""]
- provider: xenorchestra
  source: vatesfr/xenorchestra-cloud-controller-manager
  images: [xenorchestra-cloud-controller-manager]
  providerIDs: ["xenorchestra://*"]
  examples: ["xenorchestra://9a1b2c3d-1111-4222-8333-0123456789ab/4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab"]
  manual: [Xen Orchestra, injected, The CCM serves no load balancers.]
- provider: yandex
  source: deckhouse/yandex-cloud-controller-manager
  images: [yandex-cloud-controller-manager]
  providerIDs: ["yandex://*"]
  examples: ["yandex://fhm0abc123", "yandex://folder/ru-central1-a/node-1"]
  routes: true
  caution: >-
    When the CCM removes the last load balancer that it sees, it deletes every target group in the folder whose name
    contains its cluster name. Give each install its own route table, and a cluster name that is not part of another's.
  manual: [Yandex, injected, The preset describes Deckhouse's CCM.]
