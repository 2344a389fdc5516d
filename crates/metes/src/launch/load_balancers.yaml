# Load balancer controllers that can write the address of a Service beside the CCM that owns it.
- name: MetalLB
  image: metallb/controller
  limitedBy: {flag: lb-class}
  manager: controller
  remedy: start MetalLB's controller and speaker with --lb-class
- name: kube-vip
  image: kube-vip
  enabledBy: {env: svc_enable}
  limitedBy: {env: lb_class_only}
  manager: kube-vip
  remedy: set lb_class_only=true on kube-vip
- name: Cilium
  manager: cilium-operator-lb-ipam
  remedy: set Cilium's defaultLBServiceIPAM to none
