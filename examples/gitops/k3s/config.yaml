# /etc/rancher/k3s/config.yaml on each server of a new cluster. An agent needs only kubelet-arg.
disable-cloud-controller: true
disable: [servicelb]
kubelet-arg: [cloud-provider=external]
