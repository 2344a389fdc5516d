# The image of metes, required unless `workloads` is false. None is published: docs/start/install.md says how to build one.
image: ""
# The API server's own address as HOST:PORT, for a cluster whose Service network does not work yet.
apiServer: ""
# How many controllers to run, each on a Node of its own.
replicas: 2
# If false, there is no Deployment: you run `metes controller` yourself.
workloads: true
