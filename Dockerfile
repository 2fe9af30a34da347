FROM rust:1.95.0-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path replayer --root /usr/local

FROM debian:12.11-slim
# curl serves health checks on `replayer.http`.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/replay /usr/local/bin/replay
# A new volume that is mounted here gets this owner, so `replay contents` can write to it.
RUN install -d -o 10001 -g 10001 /srv/objects
USER 10001:10001
ENV SWH_CONFIG_FILENAME=/etc/replay/config.yml
ENTRYPOINT ["replay"]
