# Targets: `sandbar` for the services, and one for each template. See docs/images.md.

# Debian, with Node 24 and npm.
ARG NODE_IMAGE=node:24-trixie-slim
# The Debian packages that the `-full` targets add to `base`: mostly headers, for building from source.
ARG FULL_PACKAGES="autoconf automake default-libmysqlclient-dev imagemagick iptables \
  libbluetooth-dev libbz2-dev libcurl4-openssl-dev libdb-dev libevent-dev libgdbm-dev \
  libglib2.0-dev libgmp-dev libjpeg-dev libkrb5-dev liblzma-dev libmagickwand-dev libmaxminddb-dev \
  libncurses-dev libpng-dev libpq-dev libreadline-dev libsqlite3-dev libtool libwebp-dev \
  libxml2-dev libxslt1-dev libyaml-dev mercurial nftables python3-tk subversion tk-dev uuid-dev"

FROM ${NODE_IMAGE} AS packages
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund --cache /tmp/npm && rm -r /tmp/npm

FROM packages AS bundles
COPY . .
RUN npm run build -- controller manager gateway egress node-agent store-relay volume-server \
  runtime runtime/builder probe interpreter mcp-gateway profile controller/store-tool console \
  && node --import tsx scripts/build-pages.ts

# Node, with the loader and every library that it needs, so that it runs in an
# image with another libc or none. Symbolic links are resolved: the node agent hard-links files.
FROM ${NODE_IMAGE} AS portable-node
WORKDIR /runtime
RUN mkdir lib \
  && node=$(readlink -f "$(command -v node)") \
  && cp "$node" node \
  && ldd "$node" >/tmp/libraries \
  && ! grep 'not found' /tmp/libraries \
  && awk '$2 == "=>" && !seen[$1]++ { print $3, "lib/" $1 }' /tmp/libraries | xargs -L1 cp \
  && cp "$(grep -om1 '/\S*/ld-linux\S*' /tmp/libraries)" lib/ld.so \
  && chmod -R a+rX . \
  && lib/ld.so --library-path lib ./node --version

FROM ${NODE_IMAGE} AS c-programs
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /src
COPY services/runtime/launcher launcher
COPY services/node-agent/tool tool
COPY services/node-agent/memory/c memory
RUN gcc -static -Os -s -Wall -o /launcher launcher/*.c \
  && gcc -static -Os -s -Wall -o /node-tool tool/*.c \
  && mkdir /criu \
  && sh memory/build.sh /criu

# CRIU, with its loader and libraries. It comes from Debian's next release, since the stable one's
# cannot dump TCP sockets on newer kernels.
FROM ${NODE_IMAGE} AS criu
WORKDIR /criu
RUN find /etc/apt -path '*/sources.list*' -type f -exec sed -i s/trixie/forky/g {} + \
  && apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends criu \
  && dpkg --compare-versions "$(dpkg-query --show --showformat='${Version}' criu)" ge 4.2 \
  && mkdir lib \
  && cp /usr/sbin/criu . \
  && ldd criu >/tmp/libraries \
  && awk '$2 == "=>" { print $3, "lib/" $1 }' /tmp/libraries | xargs -L1 cp \
  && cp "$(grep -om1 '/\S*/ld-linux\S*' /tmp/libraries)" lib/ld.so \
  && lib/ld.so --library-path lib ./criu --version
# The preloaded library does not stand in for these, so a release that calls one would get past it.
RUN ! tr '\0' '\n' <criu | grep -axE 'exec(l|le|v|ve|vpe)|fexecve|posix_spawnp?|popen|__openat(64)?_2'

FROM ${NODE_IMAGE} AS sandbar
# The node agent runs `nft` through `nsenter`, which every Debian has.
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends nftables \
  && rm -r /var/lib/apt/lists/*
COPY --from=portable-node /runtime /opt/sandbar/runtime
COPY --from=c-programs /launcher /opt/sandbar/runtime/
# Outside `runtime`, since all that is in there goes into every sandbox.
COPY --from=c-programs /node-tool /opt/sandbar/
COPY --from=criu /criu /opt/sandbar/criu
COPY --from=c-programs /criu /opt/sandbar/criu
COPY --from=bundles /src/build/runtime.mjs /src/build/runtime/builder.mjs /src/build/probe.mjs \
  /opt/sandbar/runtime/
COPY --from=bundles /src/build/controller.mjs /src/build/manager.mjs /src/build/gateway.mjs \
  /src/build/egress.mjs /src/build/node-agent.mjs /src/build/store-relay.mjs \
  /src/build/volume-server.mjs /src/build/profile.mjs /src/build/otlp.mjs \
  /src/build/controller/store-tool.mjs /src/build/console.mjs /opt/sandbar/
COPY --from=bundles /src/build/console /opt/sandbar/console
USER 65532:65532
ENTRYPOINT []

FROM ${NODE_IMAGE} AS base
# A virtual environment at /usr/local, whose folders are the user's, lets `pip install` and
# `npm install -g` work without sudo and without touching Debian's own packages.
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    build-essential bzip2 ca-certificates curl file fuse3 gh git gnupg iproute2 iputils-ping jq \
    less libffi-dev libssl-dev media-types netbase openssh-client patch pkgconf procps python3 \
    python3-dev python3-setuptools python3-venv python3-wheel socat sudo tzdata unzip wget \
    xz-utils zip zlib1g-dev \
  && rm -r /var/lib/apt/lists/* \
  && { command -v yarn || npm install --global --cache /tmp/npm yarn@1.22.22; } \
  && rm -rf /tmp/npm /tmp/node-compile-cache \
  && ln -sf node /usr/local/bin/nodejs \
  && python3 -m venv --system-site-packages /usr/local \
  && if id node >/dev/null 2>&1; then userdel --remove node; fi \
  && useradd --create-home --uid 1000 --shell /bin/bash --groups sudo user \
  && chmod 755 /home/user \
  && printf 'Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n' >/etc/sudoers.d/user \
  && chmod 440 /etc/sudoers.d/user \
  && find /usr/local -maxdepth 4 -type d -exec chown user:user {} +
ENV LANG=C.UTF-8
WORKDIR /home/user
ENTRYPOINT []
CMD ["sleep", "infinity"]

FROM base AS base-full
ARG FULL_PACKAGES
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $FULL_PACKAGES \
  && rm -r /var/lib/apt/lists/*

FROM base AS interpreter-libraries
COPY services/interpreter/image/libraries /tmp/install
RUN sh /tmp/install/install.sh && rm -r /tmp/install

FROM interpreter-libraries AS code-interpreter-full
ARG FULL_PACKAGES
COPY services/interpreter/image/libraries/pip-install.sh services/interpreter/image/full/libraries \
  /tmp/install/
RUN sh /tmp/install/install.sh $FULL_PACKAGES && rm -r /tmp/install
COPY services/interpreter/image/files services/interpreter/image/full/files /opt/sandbar/
COPY --from=bundles /src/build/interpreter.mjs /opt/sandbar/
ENV JAVA_HOME=/usr/lib/jvm/default
CMD ["node", "/opt/sandbar/interpreter.mjs"]

FROM interpreter-libraries AS code-interpreter
COPY services/interpreter/image/files /opt/sandbar/
COPY --from=bundles /src/build/interpreter.mjs /opt/sandbar/
CMD ["node", "/opt/sandbar/interpreter.mjs"]

FROM base AS mcp-gateway
# uv installs the catalog's Python servers, and many a repository's `runCmd` is `uvx` or `uv run`.
RUN pip install --quiet --no-cache-dir --root-user-action ignore uv==0.13.8 \
  && printf '#!/bin/sh\nexec node /opt/sandbar/mcp-gateway.mjs "$@"\n' >/usr/local/bin/mcp-gateway \
  && chmod 755 /usr/local/bin/mcp-gateway
COPY --from=bundles /src/build/mcp-gateway.mjs /opt/sandbar/

FROM base AS desktop
COPY services/desktop/install.sh /tmp/
RUN sh /tmp/install.sh && rm /tmp/install.sh
COPY services/desktop/files /
COPY services/desktop/startxfce4 /usr/local/bin/

FROM desktop AS desktop-full
COPY services/desktop/install-apps.sh /tmp/
RUN sh /tmp/install-apps.sh && rm /tmp/install-apps.sh
COPY services/desktop/app-files /
