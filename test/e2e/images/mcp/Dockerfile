# The mcp-gateway image with what a sandbox that is offline cannot download: an npm server, a PyPI
# server, and a repository that git takes for one on GitHub.
ARG GATEWAY_IMAGE
FROM ${GATEWAY_IMAGE}
# uv does not read pip's settings.
RUN setting() { pip config list | sed -n "s/^global.$1='\(.*\)'/\1/p"; } \
  && UV_DEFAULT_INDEX=$(setting index-url) SSL_CERT_FILE=$(setting cert) mcp-gateway pull filesystem time
COPY notes.mjs /srv/git/acme/notes/
RUN cd /srv/git/acme/notes \
  && git init --quiet && git add . \
  && git -c user.name=Test -c user.email=test@example.com commit --quiet --message Notes \
  && git config --system url.file:///srv/git/.insteadOf https://github.com/
