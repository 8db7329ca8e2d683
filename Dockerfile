# Any Debian with Rust, gcc, libc6-dev and ca-certificates will do.
ARG BUILDER=docker.io/library/rust:1.95-slim-trixie

FROM $BUILDER AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
COPY packaging packaging
# Not built, but Cargo wants to see everything that the manifest names.
COPY benches benches
COPY tests/lab tests/lab
RUN packaging/build release /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
# The address is a variable and not a flag, so that the health check finds it too.
ENV PATH=/usr/local/bin NOMAD_ENRICH_LISTEN=0.0.0.0:4645
EXPOSE 4645
HEALTHCHECK --interval=10s --timeout=6s CMD ["/usr/local/bin/nomad-enrich", "health"]
ENTRYPOINT ["/usr/local/bin/nomad-enrich"]
