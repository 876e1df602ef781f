# From the root of the repository:
#
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 -t REPOSITORY:TAG .
#
# The other architecture is cross-compiled, so nothing runs under emulation.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN case "$TARGETARCH" in \
        amd64) arch=x86_64 ;; \
        arm64) arch=aarch64 ;; \
        *) echo "the profiler runs only on amd64 and arm64, not on $TARGETARCH" >&2; exit 1 ;; \
    esac \
    && cargo xtask package --arch "$arch" \
    && dpkg-deb --extract target/packages/profiler_*_"$TARGETARCH".deb /package

FROM scratch
LABEL org.opencontainers.image.title="profiler" \
      org.opencontainers.image.description="An always-on, system-wide eBPF profiler" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
# For debuginfod and export over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /package/usr/share/doc /usr/share/doc
COPY --from=build /package/usr/bin/profiler /usr/bin/
EXPOSE 4747 4748
ENTRYPOINT ["/usr/bin/profiler"]
CMD ["agent"]
