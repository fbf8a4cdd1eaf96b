FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package poolkeeper

# For Terraform or playbooks, build on this image and add tofu, or python3-venv and git.
FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 poolkeeper
COPY --from=build /source/target/release/poolkeeper /usr/local/bin/
USER 10001
# SSH leaves orphans, which the first process has to reap.
ENTRYPOINT ["tini", "--", "poolkeeper"]
