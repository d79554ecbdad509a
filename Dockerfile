ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# The binary takes the few libraries that it links along, so the final image needs nothing else.
RUN cargo build --release --locked --package weir \
    && install -D -s target/release/weir /out/usr/local/bin/weir \
    && ldd target/release/weir | grep -o '/[^ ]*' | xargs -I {} install -D {} /out/{}

FROM ${RUN_IMAGE}
COPY --from=build /out/ /
USER 65532:65532
EXPOSE 9347
ENTRYPOINT ["/usr/local/bin/weir"]
CMD ["run", "--listen=:9347"]
