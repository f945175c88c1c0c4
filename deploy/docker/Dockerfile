# From the repository's root: docker build -f deploy/docker/Dockerfile -t autometer .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY migrations migrations
COPY crates crates
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd -g 10001 autometer \
    && useradd -u 10001 -g autometer -d /var/lib/autometer -s /usr/sbin/nologin autometer \
    && install -d -o autometer -g autometer -m 0750 /var/lib/autometer
COPY LICENSE /usr/share/doc/autometer/copyright
COPY --from=build /source/target/release/autometer /usr/bin/autometer
# Numeric, so that Kubernetes can tell that it is not root.
USER 10001:10001
# Without AUTOMETER_DATABASE, the collector keeps a SQLite file below this folder: mount a volume on it.
WORKDIR /var/lib/autometer
EXPOSE 9480
ENTRYPOINT ["autometer"]
CMD ["collector", "--listen", "0.0.0.0:9480"]
