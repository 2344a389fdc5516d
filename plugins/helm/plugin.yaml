# A post-renderer for Helm 4. It runs the metes command on your PATH, with the flags of --post-renderer-args.
apiVersion: v1
type: postrenderer/v1
name: metes
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: metes
      args: [inject, --in-place]
