FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin syncline && strip target/release/syncline

# glibc and root certificates, with no shell or package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/syncline /usr/local/bin/syncline
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/syncline"]
