# From the top of the checkout:
#
#   docker build -f config/Dockerfile --build-arg BUILD_COMMIT="$(git rev-parse --short=12 HEAD)" -t IMAGE .
#
# The image holds the binary, the C library that it was linked with, and the public CAs for wss:// parents. It has no
# shell, so for actions, copy the binary into an image that has their programs.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
ARG BUILD_COMMIT=unknown
RUN cargo install --locked --no-track --path . --root /image/usr/local
RUN ldd /image/usr/local/bin/clustercontroller | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /image \
 && cp --parents /etc/ssl/certs/ca-certificates.crt /image \
 && mkdir /data

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /data /var/lib/clustercontroller
ENV PATH=/usr/local/bin CLUSTERCONTROLLER_DATA_DIR=/var/lib/clustercontroller
USER 65532:65532
VOLUME /var/lib/clustercontroller
EXPOSE 8287
ENTRYPOINT ["clustercontroller"]
