#!/bin/sh
# Runs the kit's buildah with storage and settings inside the kit. As root, buildah keeps a cache in /var/lib anyway, so
# it gets an empty /var/lib of its own.
kit=$(dirname "$(dirname "$0")")
HOME=$kit/etc/home TMPDIR=$kit exec unshare --mount sh -ec 'mount -t tmpfs tmpfs /var/lib; exec "$@"' sh \
  "$kit/usr/bin/buildah" --root "$kit/images" --runroot "$kit/images-run" --storage-driver vfs "$@"
