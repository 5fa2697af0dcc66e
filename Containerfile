FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM docker.io/library/debian:bookworm-slim
# virsh and ssh are for libvirt zones.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates libvirt-clients openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /var/lib/nodeherd --create-home nodeherd
COPY --from=build /source/target/release/nodeherd /usr/local/bin/
USER 10001
VOLUME /var/lib/nodeherd
EXPOSE 8080
ENTRYPOINT ["nodeherd"]
CMD ["serve", "--config", "/etc/nodeherd/nodeherd.toml"]
