ARG DEBIAN_IMAGE=debian:trixie-slim
FROM ${DEBIAN_IMAGE}
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates chromium-headless-shell fonts-dejavu-core \
  && rm -r /var/lib/apt/lists/*
# The pod is the sandbox, and the gateway reaches the loopback port that Chromium listens on.
CMD ["chromium-headless-shell", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", \
  "--disable-background-networking", "--remote-debugging-port=9222", "about:blank"]
