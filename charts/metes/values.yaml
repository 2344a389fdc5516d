# The metes image, required unless `workloads` is false. No image is published; see docs/start/install.md to build one.
image: ""
# The API server's own address as HOST:PORT, for a cluster whose Service network does not work yet.
apiServer: ""
# The number of controller replicas. Each needs its own Node.
replicas: 2
# If false, the chart installs no Deployment, and you run `metes controller` yourself.
workloads: true
