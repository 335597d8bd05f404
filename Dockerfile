# docker build --tag sanitizer .
# See docs/installing.md for what a container needs in order to filter.

FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN bash -ec 'source deploy/prerequisites.sh; need_build_tools' \
    && cargo build --locked --release \
        --package sanitizerd --package sanctl --package sansock --package sanitizer-exporter

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libelf1 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/sanitizerd /src/target/release/sanctl \
    /src/target/release/sansock /src/target/release/sanitizer-exporter /usr/bin/
HEALTHCHECK CMD ["sanctl", "status"]
ENTRYPOINT ["sanitizerd"]
CMD ["--help"]
