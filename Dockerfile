FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Without the default feature: the lab has no place in a cluster.
RUN cargo build --release --locked --no-default-features

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/driftlog /usr/local/bin/driftlog
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/driftlog"]
