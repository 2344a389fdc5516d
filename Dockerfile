# Run .ci/static first, or use .ci/image. Nothing runs during this build, so one machine can build every architecture.
FROM scratch
ARG TARGETARCH
COPY image/nsswitch.conf /etc/nsswitch.conf
COPY dist/metes-linux-${TARGETARCH} /usr/local/bin/metes
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["metes"]
