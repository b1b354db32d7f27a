# Amazon Linux 2023 in the layout of Vercel's runtimes, for programs that call `dnf`.
# Untested: it has never been built. docs/images.md says how to use it.

FROM docker.io/library/amazonlinux:2023

RUN dnf install --assumeyes --setopt=install_weak_deps=False \
      bzip2 findutils git gzip openssl procps-ng shadow-utils sudo tar unzip which zstd \
      nodejs22 nodejs22-npm nodejs24 nodejs24-npm python3.13 python3.13-pip \
    && dnf clean all

RUN useradd --uid 1000 --user-group --create-home vercel-sandbox \
    && printf '%s\n' 'Defaults !env_reset, !secure_path, !fqdn, always_set_home' \
      'vercel-sandbox ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/sandbox \
    && chmod 440 /etc/sudoers.d/sandbox

# The build fails here if a runtime does not have the version in its name.
RUN set -eu; \
    mkdir -p /vercel/bin /vercel/sandbox /vercel/runtimes/node22/bin /vercel/runtimes/node24/bin \
      /vercel/runtimes/python/bin; \
    for major in 22 24; do \
      for program in node npm npx; do ln -s "/usr/bin/$program-$major" "/vercel/runtimes/node$major/bin/$program"; done; \
      "/vercel/runtimes/node$major/bin/node" --version | grep "^v$major\."; \
    done; \
    for program in python python3; do ln -s /usr/bin/python3.13 "/vercel/runtimes/python/bin/$program"; done; \
    for program in pip pip3; do ln -s /usr/bin/pip3.13 "/vercel/runtimes/python/bin/$program"; done; \
    /vercel/runtimes/python/bin/python --version | grep '^Python 3\.13\.'; \
    chown --recursive --no-dereference vercel-sandbox: /vercel

# The agent adds the gateway's authority to the bundle at Debian's path, so dnf must read that one.
RUN cp --dereference --remove-destination /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/certs/ca-certificates.crt \
    && ln --symbolic --force /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt

ENV LANG=C.UTF-8 \
    NPM_CONFIG_PREFIX=/home/vercel-sandbox/.local \
    PATH=/home/vercel-sandbox/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER vercel-sandbox
WORKDIR /vercel/sandbox
