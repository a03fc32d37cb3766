#!/bin/sh
# Usage: pip-install.sh REQUIREMENTS
# Installs exactly those packages into /usr/local with uv, which is several times as quick as pip.
set -eu
scratch=$(mktemp --directory)
trap 'rm -r "$scratch"' EXIT
pip install --quiet --no-cache-dir --root-user-action ignore --target "$scratch" uv==0.12.21

# uv does not read pip's settings, where an image names its mirror. Those of the environment come last.
eval "$(pip config list | LC_ALL=C sort --reverse | sed -nE '
  s/^(global|:env:)\.index-url=/export UV_DEFAULT_INDEX=/p
  s/^(global|:env:)\.extra-index-url=/export UV_EXTRA_INDEX_URL=/p
  s/^(global|:env:)\.trusted-host=/export UV_INSECURE_HOST=/p
  s/^(global|:env:)\.proxy=/export ALL_PROXY=/p
  s/^(global|:env:)\.cert=/export SSL_CERT_FILE=/p')"
UV_HTTP_TIMEOUT=300 "$scratch/bin/uv" pip install --quiet --cache-dir "$scratch/cache" \
  --python /usr/local/bin/python3 --no-deps --only-binary :all: --requirement "$1"
