# Run .ci/static first. Nothing runs during this build, so one machine can build the image for every architecture.
FROM scratch
ARG TARGETARCH
# Without this file, some versions of glibc ask DNS before /etc/hosts.
COPY <<EOF /etc/nsswitch.conf
hosts: files dns
EOF
COPY --chmod=755 dist/metes-linux-${TARGETARCH} /usr/local/bin/metes
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["metes"]
