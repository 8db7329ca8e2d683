FROM docker.io/library/rust:1.95-slim-trixie AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
# Not built, but Cargo wants to see everything that the manifest names.
COPY benches benches
COPY tests/lab tests/lab
RUN cargo build --locked --release --bin nomad-enrich

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /src/target/release/nomad-enrich /usr/local/bin/nomad-enrich
USER 65532:65532
# A variable and not a flag, so that the health check finds the same address.
ENV NOMAD_ENRICH_LISTEN=0.0.0.0:4645
EXPOSE 4645
HEALTHCHECK --interval=10s --timeout=6s CMD ["/usr/local/bin/nomad-enrich", "health"]
ENTRYPOINT ["/usr/local/bin/nomad-enrich"]
